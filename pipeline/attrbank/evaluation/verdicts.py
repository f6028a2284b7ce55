"""Each attribute's own scores with 95% intervals, and whether its labels can tell it from chance."""

import math
from typing import Literal, TypedDict, cast

import numpy as np

from attrbank.core.labels import LEAST_TO_SCORE
from attrbank.evaluation.estimates import Estimates, Z, wilson
from attrbank.evaluation.metrics import average_precision
from attrbank.evaluation.scores import Scores

CHANCE = 0.5  # for the area under the ROC curve and for mA alike
USEFUL = 0.75  # an interval that reaches from chance up to this score tells nothing

Verdict = Literal[
    "better than chance", "ranks well, but answers at chance", "no better than chance", "too few labels to tell"
]
AT_CHANCE = ("ranks well, but answers at chance", "no better than chance")


class AttributeScores(TypedDict):
    positives: int
    negatives: int
    verdict: Verdict
    AP: float | None
    precision: float | None
    recall: float | None
    mA: float | None
    rate: float | None
    false_alarms: float | None  # the share of negatives that get a yes
    intervals: dict[str, list[float]]


def attribute_scores(scores: Scores, decisions: np.ndarray, rows: np.ndarray) -> list[AttributeScores]:
    """Score each attribute on these rows. A score that its labels are too few for is None."""
    columns = (each[rows].T for each in (scores.logits, scores.labels, decisions, scores.label_weights))
    return [
        scores_of(logits, labels, said, weights, scores.people[rows])
        for logits, labels, said, weights in zip(*columns, strict=True)
    ]


def no_better_than_chance(scores: Scores, decisions: np.ndarray, attributes: list[str]) -> list[str]:
    """Return the attributes whose answers are at chance, by validation's labels or else by test's."""
    labelled = [rows for rows in scores.splits().values() if (scores.labels[rows] >= 0).any()]
    found = attribute_scores(scores, decisions, labelled[0]) if labelled else []
    return [name for name, each in zip(attributes, found, strict=False) if each["verdict"] in AT_CHANCE]


def scores_of(
    logits: np.ndarray, labels: np.ndarray, said: np.ndarray, weights: np.ndarray, people: np.ndarray
) -> AttributeScores:
    positives, negatives = int((labels == 1).sum()), int((labels == 0).sum())
    found = Estimates.of(labels, said, weights, people)
    bounds, verdict = found.intervals(), "too few labels to tell"
    evidence = {
        "precision": max(positives, (said & (labels >= 0)).sum()),
        "recall": positives,
        "rate": positives + negatives,
        "false_alarms": negatives,
    }
    values = {name: getattr(found, name).value for name, count in evidence.items() if count >= LEAST_TO_SCORE}
    if min(positives, negatives) >= LEAST_TO_SCORE:
        recall, false_alarms = values["recall"], values["false_alarms"]
        values |= {"AP": average_precision(logits, labels, weights), "mA": (recall + 1 - false_alarms) / 2}
        reach = np.hypot(bounds["recall"] - recall, bounds["false_alarms"][::-1] - false_alarms) / 2
        bounds |= {"AP": wilson(values["AP"], found.recall.count), "mA": values["mA"] + reach * [-1, 1]}
        if found.is_weighted and recall:  # positives that hide at low ranks would lower AP as they would recall
            bounds["AP"][0] = min(bounds["AP"][0], values["AP"] * bounds["recall"][0] / recall)
        verdict = _verdict(_auc(logits, labels, weights, found), bounds["mA"])
    shown = {name: 100 * values[name] if name in values else None for name in ("AP", *evidence, "mA")}
    intervals = {name: (100 * bounds[name]).tolist() for name in values}
    counts = {"positives": positives, "negatives": negatives, "verdict": verdict}
    return cast(AttributeScores, counts | shown | {"intervals": intervals})


def _auc(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, found: Estimates) -> np.ndarray:
    """Return the interval of the chance that a positive outranks a negative (Mann and Whitney)."""
    is_positive, is_negative = labels == 1, labels == 0
    order = np.argsort(logits[is_negative])
    ordered, totals = logits[is_negative][order], np.append(0, weights[is_negative][order].cumsum(dtype=np.float64))
    below = sum(totals[np.searchsorted(ordered, logits[is_positive], side)] for side in ("left", "right"))
    positives, negatives = found.recall.count, found.false_alarms.count
    reach = Z * math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
    return np.average(below, weights=weights[is_positive]) / (2 * totals[-1]) + np.array([-reach, reach])


def _verdict(auc: np.ndarray, accuracy: np.ndarray) -> Verdict:
    """Judge the ranking by the interval of its AUC, and then the answers by that of their mA."""
    if auc[0] <= CHANCE:
        return "no better than chance" if auc[1] < USEFUL else "too few labels to tell"
    if accuracy[0] <= CHANCE:
        return "ranks well, but answers at chance" if accuracy[1] < USEFUL else "too few labels to tell"
    return "better than chance"
