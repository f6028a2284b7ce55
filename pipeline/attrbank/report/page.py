"""One self-contained HTML page about a head or a sweep."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import VAL, label_counts
from attrbank.core.messages import AttrbankError
from attrbank.core.version import VERSION
from attrbank.evaluation.comparison import Slices, attribute_table, slice_tables
from attrbank.evaluation.metrics import HEAD_NAMES, decide, repeats_of_test, sigmoid, with_spread
from attrbank.evaluation.operating import calibration_on_validation
from attrbank.evaluation.scores import Scores, score, score_baselines
from attrbank.evaluation.verdicts import attribute_scores
from attrbank.heads.head import Head
from attrbank.report import charts
from attrbank.report.pictures import Pictures, render_page
from attrbank.report.weaknesses import doubted_attributes, on_new_people, weakest_first, worst_mistakes
from attrbank.store.records import HISTORY, METRICS, Epoch, Sweep
from attrbank.store.result import Result

LOCALISED, HEATED = 60, 3


class Subject(NamedTuple):
    """What a report is about."""

    data: str
    model: str


def render_report(
    heads: list[tuple[str, Head]],
    subject: Subject,
    sweep: Sweep | None,
    bank: Result | None,
    model: Result | None,
    pictures: Pictures | None,
    slices: list[Slices],
) -> str:
    """Render heads, each with its label in a sweep, as HTML. The bank, model and pictures are the first one's."""
    label, head = heads[0]
    scores, name, attributes = head.scores, head.meta.name, head.meta.attributes
    split = scores.headline_split()
    if split is None or (scores.checked().labels < 0).all():
        raise AttrbankError("This head has too few validation or test labels, so there is nothing to report.")
    rows = scores.splits()[split]
    scored = score_baselines(scores) | {name: score(scores, scores.logits)}
    repeats = repeats_of_test(scored[name].summary)
    accuracy = {HEAD_NAMES.get(key, key): each.per_attribute[split]["mA"] for key, each in scored.items()}
    _, *others = scored[name].per_attribute[split].values()
    rates = scores.rates_in(rows)
    table = np.transpose([100 * rates, *accuracy.values(), accuracy[name] - accuracy["stage 1"], *others])

    shown = [(title or name, each) for title, each in heads]
    drawn = [
        charts.sliding(shown, scored, split),
        charts.by_rate(rates, accuracy),
        charts.gains(attributes, rates, accuracy),
        charts.calibration(_probabilities(scores, name, rows), scores.labels[rows], scores.weights_in(rows)),
    ]
    if model and (history := model.read_json(HISTORY, list[Epoch])):
        drawn.append(charts.stage1_losses(history))
    if head.meta.curve:
        drawn.append(charts.refit_losses(shown))
    if "lambdas" in head.meta.details:
        drawn.append(charts.lambda_path(head.meta.details["lambdas"]))
    goat = charts.diagnose(BankReader(bank)) if bank and name == "refit" else None
    goat_charts = (charts.feature_map, charts.posterior_change, charts.distances)
    verdicts = attribute_scores(scores, decide(scores.logits, 0.0, scores.exclusive), rows)
    weakest = weakest_first(attributes, verdicts)
    mistakes = worst_mistakes(head, rows, weakest, pictures, BankReader(bank) if bank else None) if pictures else None
    localisation = head.meta.details.get("localisation")
    return render_page(
        "page.html",
        version=VERSION,
        subject=subject,
        verdicts=attribute_table(dict(zip(attributes, verdicts, strict=True))),
        name=name,
        label=label,
        sweep=sweep,
        with_spread=with_spread,
        split=split,
        sizes={split: len(rows) for split, rows in scores.splits().items() if split not in repeats},
        remarks=[f"Every labelled test image is in {repeat}." for repeat in repeats] + head.meta.remarks,
        metrics=METRICS,
        heads={HEAD_NAMES.get(key, key): each.summary for key, each in scored.items()},
        left_out=scores.left_out(attributes),
        charts=drawn,
        slices={each.by: slice_tables(msgspec.to_builtins(each)) for each in slices},
        attributes=zip(attributes, label_counts(scores.labels[rows])[:, 1], table, strict=True),
        goat=goat,
        goat_charts=[draw(goat) for draw in goat_charts] if goat else [],
        heat_maps=list(_heat_maps(head, rows, pictures, BankReader(bank))) if pictures and bank else [],
        mistakes=mistakes,
        anchors={each.attribute: number for number, each in enumerate(mistakes or ())},
        weakest=[(each, verdicts[attributes.index(each)]) for each in weakest],
        doubted=doubted_attributes(attributes, verdicts),
        new_people=on_new_people(scored[name].summary),
        localisation=localisation,
        localised=_localisation_examples(localisation["examples"], pictures) if localisation and pictures else [],
    )


def _probabilities(scores: Scores, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    probabilities = {"stage 1": sigmoid(scores.stage1[rows]), name: sigmoid(scores.logits[rows])}
    if (scores.split == VAL).any():
        slope, intercept, _ = calibration_on_validation(scores)
        probabilities["calibrated on val"] = sigmoid(slope * scores.logits[rows] + intercept)
    return probabilities


def _heat_maps(head: Head, rows: np.ndarray, pictures: Pictures, bank: BankReader) -> Iterator[dict[str, Any]]:
    """Yield each attribute that has a query, with its highest-scoring images under their heat maps."""
    scores, shown = head.scores, set[int]()
    for attribute, logits in list(zip(head.meta.attributes, scores.logits[rows].T, strict=True))[:LOCALISED]:
        ranked = scores.images[rows[np.argsort(-logits, kind="stable")]].tolist()
        images = list(islice((image for image in ranked if image not in shown), HEATED))
        shown.update(images)
        maps = [head.heat_map(bank, image, attribute) for image in images]
        if maps and maps[0] is not None:
            sources = [pictures.source(image, heat_map=each) for image, each in zip(images, maps, strict=True)]
            yield {"attribute": attribute, "sources": sources, "names": [pictures.names[image] for image in images]}


def _localisation_examples(examples: dict[str, Any], pictures: Pictures) -> Iterator[dict[str, Any]]:
    """Yield each attribute's example picture, with its windows and their shares of the largest."""
    for name, example in list(examples.items())[:LOCALISED]:
        largest = max(*example["shares"], 1e-9)
        windows = [(*box, share / largest) for box, share in zip(example["boxes"], example["shares"], strict=True)]
        row = example["image"]
        yield {"source": pictures.source(row), "name": pictures.names[row], "attribute": name, "windows": windows}
