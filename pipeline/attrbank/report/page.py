"""`report`: one self-contained HTML page about a head or a sweep."""

from pathlib import Path
from typing import Any, Unpack

import jinja2
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.commands.choose import bank_behind, choose_head
from attrbank.commands.request import Options, PathLike, Request
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import VAL, side_counts
from attrbank.core.version import VERSION
from attrbank.evaluation.calibration import calibration_on_validation
from attrbank.evaluation.metrics import HEAD_NAMES, METRICS, sigmoid
from attrbank.evaluation.scores import Scores, score, score_baselines
from attrbank.evaluation.seeds import with_spread
from attrbank.heads.head import Head
from attrbank.heads.refit.sweep import SUMMARY
from attrbank.report import charts, pictures
from attrbank.report.drawing import Chart
from attrbank.report.goat_diagnostics import diagnose
from attrbank.store.files import replacing
from attrbank.store.model_spec import HISTORY, Epoch
from attrbank.store.result import Result

DRAWN_HEADS = 32


def write_report(out: PathLike = "report.html", **options: Unpack[Options]) -> dict[str, Any]:
    """Write the report of the head or sweep that `from_key` names, or of the refit that the usual options describe."""
    request = Request.parse(options)
    key = options.get("from_key")
    named = request.cache.by_key(key) if key else None
    sweep = named.read_json(SUMMARY, dict[str, Any]) if named and named.manifest.kind == "sweep" else None
    labelled = _swept_heads(request, sweep["table"]) if sweep else [("", choose_head(request))]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = lambda value: "-" if value is None or np.isnan(value) else f"{value:.2f}"
    page = environment.get_template("page.html").render(
        _content(request, labelled), sweep=sweep, with_spread=with_spread
    )
    with replacing(Path(out)) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return {"path": str(out), "key": named.key if named and sweep else labelled[0][1].key}


def _swept_heads(request: Request, table: list[dict[str, Any]]) -> list[tuple[str, Result]]:
    """The first seed of each of the best points."""
    heads = {head.key: head for head in request.cache.results("head")}
    found = [
        (
            ", ".join(f"{name.removeprefix('refit.')}={value}" for name, value in row["settings"].items()),
            heads[row["keys"][0]],
        )
        for row in table
        if row["keys"] and row["keys"][0] in heads
    ]
    if not found:
        raise AttrbankError(f"None of this sweep's heads is in {request.cache.path}. Run the sweep again.")
    return found[:DRAWN_HEADS]


def _content(request: Request, labelled: list[tuple[str, Result]]) -> dict[str, Any]:
    result = labelled[0][1]
    heads = [Head.read(found) for _, found in labelled]
    head, scores, name = heads[0], heads[0].scores, heads[0].meta.name
    split = scores.headline_split()
    if split is None:
        raise AttrbankError("This head has no validation or test images, so there is nothing to report.")
    rows = scores.splits()[split]
    scored = score_baselines(scores) | {name: score(scores, scores.logits)}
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
        *_training_charts(request, head, shown),
    ]
    bank = bank_behind(request, result.manifest) if name == "refit" else None
    goat = diagnose(BankReader(bank)) if bank else None
    dataset, localisation = pictures.images_at_hand(request, result.manifest), head.meta.details.get("localisation")
    return {
        "version": VERSION,
        "manifest": result.manifest,
        "name": name,
        "label": labelled[0][0],
        "split": split,
        "sizes": {split: len(rows) for split, rows in scores.splits().items()},
        "metrics": METRICS,
        "heads": {HEAD_NAMES.get(key, key): figures.summary for key, figures in scored.items()},
        "left_out": scores.left_out(head.meta.attributes),
        "charts": drawn,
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
        "mistakes": pictures.worst_mistakes(head, rows, dataset) if dataset else None,
        "localisation": localisation,
        "localised": pictures.localised(localisation["examples"], dataset) if localisation and dataset else [],
    }


def _probabilities(scores: Scores, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
    probabilities = {"stage 1": sigmoid(scores.stage1[rows]), name: sigmoid(scores.logits[rows])}
    if (scores.split == VAL).any():
        slope, intercept, _ = calibration_on_validation(scores)
        probabilities["calibrated on val"] = sigmoid(slope * scores.logits[rows] + intercept)
    return probabilities


def _training_charts(request: Request, head: Head, shown: list[charts.Shown]) -> list[Chart]:
    model = request.cache.by_digest("model", head.meta.backbone)
    drawn = [charts.stage1_losses(model.read_json(HISTORY, list[Epoch]))] if model else []
    drawn += [charts.refit_losses(shown)] if head.meta.curve else []
    return drawn + ([charts.lambda_path(head.meta.details["lambdas"])] if "lambdas" in head.meta.details else [])
