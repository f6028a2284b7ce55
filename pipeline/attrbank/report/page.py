"""One self-contained HTML page about a head or a sweep."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import VAL, side_counts
from attrbank.core.version import VERSION
from attrbank.evaluation.calibration import calibration_on_validation
from attrbank.evaluation.metrics import HEAD_NAMES, repeats_of_test, sigmoid, with_spread
from attrbank.evaluation.scores import Scores, score, score_baselines
from attrbank.evaluation.slices import Slices, slice_tables
from attrbank.heads.head import Head
from attrbank.report import charts, pictures
from attrbank.report.charts import Chart
from attrbank.report.goat_diagnostics import diagnose
from attrbank.report.pictures import Pictures
from attrbank.report.templates import render_page
from attrbank.store.records import HISTORY, METRICS, Epoch
from attrbank.store.result import Result
from attrbank.store.sweep_table import Sweep


@dataclass(frozen=True)
class Subject:
    """The heads to draw, and what is at hand of the first one's lineage."""

    heads: list[tuple[str, Result]]  # each with its label in a sweep
    sweep: Sweep | None
    bank: Result | None
    model: Result | None
    pictures: Pictures | None
    slices: list[Slices]


def render_report(subject: Subject) -> str:
    return render_page("page.html", **_content(subject), sweep=subject.sweep, with_spread=with_spread)


def _content(subject: Subject) -> dict[str, Any]:
    labelled = subject.heads
    result = labelled[0][1]
    heads = [Head.read(found) for _, found in labelled]
    head, scores, name = heads[0], heads[0].scores, heads[0].meta.name
    split = scores.headline_split()
    if split is None:
        raise AttrbankError("This head has no validation or test images, so there is nothing to report.")
    rows = scores.splits()[split]
    scored = score_baselines(scores) | {name: score(scores, scores.logits)}
    repeats = repeats_of_test(scored[name].summary)
    shown = [
        charts.Shown(
            label or name,
            each.scores,
            score(each.scores, each.scores.logits, splits={split: rows}).summary[split],
            each.meta.curve,
        )
        for (label, _), each in zip(labelled, heads, strict=True)
    ]
    accuracy = {HEAD_NAMES.get(key, key): figures.per_attribute[split]["mA"] for key, figures in scored.items()}
    drawn = [
        charts.sliding(shown, scored, split),
        charts.by_rate(scores.rates, accuracy),
        charts.gains(head.meta.attributes, scores.rates, accuracy),
        charts.calibration(_probabilities(scores, name, rows), scores.labels[rows]),
        *_training_charts(subject.model, head, shown),
    ]
    goat = diagnose(BankReader(subject.bank)) if subject.bank and name == "refit" else None
    localisation = head.meta.details.get("localisation")
    return {
        "version": VERSION,
        "manifest": result.manifest,
        "name": name,
        "label": labelled[0][0],
        "split": split,
        "sizes": {split: len(rows) for split, rows in scores.splits().items() if split not in repeats},
        "remarks": [f"Every test image is in {repeat}." for repeat in repeats] + head.meta.remarks,
        "metrics": METRICS,
        "heads": {HEAD_NAMES.get(key, key): figures.summary for key, figures in scored.items()},
        "left_out": scores.left_out(head.meta.attributes),
        "charts": drawn,
        "slices": {each.by: slice_tables(msgspec.to_builtins(each)) for each in subject.slices},
        "attributes": zip(
            head.meta.attributes,
            side_counts(scores.labels[rows])[:, 1],
            np.transpose(
                [
                    100 * scores.rates,
                    *accuracy.values(),
                    accuracy[name] - accuracy["stage 1"],
                    *list(scored[name].per_attribute[split].values())[1:],
                ]
            ),
            strict=True,
        ),
        "goat": goat,
        "goat_charts": [draw(goat) for draw in (charts.feature_map, charts.posterior_change, charts.distances)]
        if goat
        else [],
        "mistakes": pictures.worst_mistakes(head, rows, subject.pictures, subject.bank) if subject.pictures else None,
        "localisation": localisation,
        "localised": pictures.localised(localisation["examples"], subject.pictures)
        if localisation and subject.pictures
        else [],
    }


def _probabilities(scores: Scores, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    probabilities = {"stage 1": sigmoid(scores.stage1[rows]), name: sigmoid(scores.logits[rows])}
    if (scores.split == VAL).any():
        slope, intercept, _ = calibration_on_validation(scores)
        probabilities["calibrated on val"] = sigmoid(slope * scores.logits[rows] + intercept)
    return probabilities


def _training_charts(model: Result | None, head: Head, shown: list[charts.Shown]) -> list[Chart]:
    history = model.read_json(HISTORY, list[Epoch]) if model else []
    drawn = [charts.stage1_losses(history)] if history else []
    drawn += [charts.refit_losses(shown)] if head.meta.curve else []
    return drawn + ([charts.lambda_path(head.meta.details["lambdas"])] if "lambdas" in head.meta.details else [])
