"""The figures of `evaluate`: one or two heads beside their baselines, with intervals."""

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.evaluation.bootstrap import interval, resampled_metrics
from attrbank.evaluation.calibration import calibration_error
from attrbank.evaluation.decisions import decide
from attrbank.evaluation.metrics import Figures, attribute_figures, mean_of_scored, sigmoid, summary
from attrbank.evaluation.operating import OperatingPoint, parse_point
from attrbank.evaluation.scores import Scores
from attrbank.store.figures import METRICS

AGAINST = "against"


@dataclass(frozen=True)
class Contender:
    name: str
    attributes: list[str]
    scores: Scores
    point: OperatingPoint
    unmatched: list[str] = field(default_factory=list)  # attributes that the data set lacks

    def outcome(self, names: list[str], baseline: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Logits and decisions for these attributes, of the head or of one of its baselines."""
        logits = self.scores.baselines()[baseline] if baseline else self.scores.logits
        exclusive = self.scores.exclusive
        decisions = decide(logits, 0.0, exclusive) if baseline else self.point.decisions(logits, exclusive)
        columns = self.columns(names)
        return logits[:, columns], decisions[:, columns]

    def columns(self, names: list[str]) -> list[int]:
        return [self.attributes.index(name) for name in names]


def on_common_images(first: Contender, second: Contender) -> list[Contender]:
    """For heads of a bank and of one derived from it, which may have more images or other labels."""
    ours, theirs = first.scores, second.scores
    count = min(len(ours.images), len(theirs.images))  # added images come last
    shared = [name for name in first.attributes if name in second.attributes]
    is_same = (ours.images[:count] == theirs.images[:count]) & (ours.split[:count] == theirs.split[:count])
    if ours.digests is not None and theirs.digests is not None:
        is_same &= ours.digests[:count] == theirs.digests[:count]
    kept = np.flatnonzero(is_same)
    if len(kept) < max(len(ours.images), len(theirs.images)):
        log.info(f"Comparing on the {len(kept):,} validation and test images that both have.")
    differing = (ours.labels[kept][:, first.columns(shared)] != theirs.labels[kept][:, second.columns(shared)]).sum()
    if differing:
        log.info(f"The two differ in {differing:,} of those labels. Both are scored on the first one's.")
    return [replace(contender, scores=contender.scores.rows(kept)) for contender in (first, second)]


class Comparison(msgspec.Struct, kw_only=True):
    attributes: list[str]
    unmatched: list[str]
    left_out: dict[str, list[str]]
    resampled_by: str
    operating_point: OperatingPoint
    metrics: dict[str, dict[str, Figures]] = {}  # by head and split, as the intervals are
    intervals: dict[str, dict[str, dict[str, list[float] | None]]] = {}
    difference: dict[str, dict[str, dict[str, Any]]] = {}  # by split, as the rest are
    calibration_error: dict[str, dict[str, float | None]] = {}
    achieved: dict[str, dict[str, Any] | None] = {}


def compare(contenders: list[Contender], splits: dict[str, np.ndarray], resamples: int) -> Comparison:
    """Score the contenders on the attributes that they all have."""
    first = contenders[0]
    names = [
        name for name in first.attributes if all(name in c.attributes and name not in c.unmatched for c in contenders)
    ]
    if not names:
        raise AttrbankError("These two have no attribute in common to compare them on.")
    scores = first.scores.columns(first.columns(names))
    outcomes = {baseline: first.outcome(names, baseline) for baseline in scores.baselines()}
    outcomes |= {name: c.outcome(names) for name, c in zip((first.name, AGAINST), contenders, strict=False)}
    probabilities = first.point.probabilities(first.scores.logits)[:, first.columns(names)]
    result = Comparison(
        attributes=names,
        unmatched=[name for name in first.attributes if name not in names],
        left_out=scores.left_out(names, splits),
        resampled_by="image" if scores.identities is None else "identity",
        operating_point=first.point,
        metrics={head: {} for head in outcomes},
        intervals={head: {} for head in outcomes},
    )
    for split, rows in splits.items():
        labels = scores.labels[rows]
        here = {head: (logits[rows], decisions[rows]) for head, (logits, decisions) in outcomes.items()}
        details = {head: attribute_figures(logits, labels, decisions) for head, (logits, decisions) in here.items()}
        figures = {head: summary(labels, here[head][1], details[head]) for head in here}
        samples = {head: {metric: np.empty(0) for metric in METRICS} for head in here}
        if resamples:
            samples = resampled_metrics(
                here, labels, None if scores.identities is None else scores.identities[rows], resamples
            )
        for head in here:
            result.metrics[head][split] = figures[head]
            result.intervals[head][split] = {metric: interval(values) for metric, values in samples[head].items()}
        if AGAINST in here:
            result.difference[split] = {
                metric: {
                    "value": None if value is None else value - (figures[AGAINST][metric] or 0.0),
                    "interval": interval(samples[first.name][metric] - samples[AGAINST][metric]),
                }
                for metric, value in figures[first.name].items()
            }
        result.calibration_error[split] = {
            "uncalibrated": calibration_error(sigmoid(here[first.name][0]), labels),
            "calibrated": calibration_error(probabilities[rows], labels) if first.point.calibrated else None,
        }
        result.achieved[split] = _achieved(first.point, names, figures[first.name], details[first.name])
    return result


def _achieved(
    point: OperatingPoint, names: list[str], figures: Figures, details: dict[str, np.ndarray]
) -> dict[str, Any] | None:
    """For a point with a target: what was asked for, and what came of it."""
    if " and " in point.asked:  # joined heads, each at a point of its own
        return None
    kind, target = parse_point(point.asked)
    if not target or kind == "ma-within-f1":  # whose target is relative to validation
        return None
    if kind == "ma-at-f1":
        return {"metric": "F1", "asked": 100 * target, "value": figures["F1"]}
    values = details[kind][[name not in point.too_few for name in names]]
    counts = {"attributes": int((~np.isnan(values)).sum()), "met": int((values >= 100 * target - 1e-9).sum())}
    return {"metric": kind, "asked": 100 * target, "value": mean_of_scored(values), **counts}
