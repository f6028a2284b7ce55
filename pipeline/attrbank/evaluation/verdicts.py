"""Each attribute's own scores with 95% intervals, and whether its labels can tell it from chance.

The intervals are Wilson's, which hold with the few positives of one attribute, where a bootstrap's are too narrow.
"""

import math
from typing import Literal, TypedDict

import numpy as np

from attrbank.core.labels import LEAST_TO_SCORE
from attrbank.evaluation.metrics import attribute_metrics
from attrbank.evaluation.scores import Scores

Z = 1.96
USEFUL_AUC = 0.75  # if the labels leave this much open, they cannot tell

Verdict = Literal["better than chance", "no better than chance", "too few labels to tell"]


class AttributeScores(TypedDict):
    positives: int
    negatives: int
    verdict: Verdict
    AP: float | None
    precision: float | None
    recall: float | None
    mA: float | None
    intervals: dict[str, list[float]]


def attribute_scores(scores: Scores, decisions: np.ndarray, rows: np.ndarray) -> list[AttributeScores]:
    """Score each attribute on these rows. One with too few labels has counts and no score."""
    logits, labels, decided = scores.logits[rows], scores.labels[rows], decisions[rows]
    people = rows if scores.identities is None else scores.identities[rows]
    metrics = attribute_metrics(logits, labels, decided)
    return [
        _scores_of(*columns, people, {name: float(values[index]) for name, values in metrics.items()})
        for index, columns in enumerate(zip(logits.T, labels.T, decided.T, strict=True))
    ]


def no_better_than_chance(scores: Scores, attributes: list[str]) -> list[str]:
    """Return the attributes that enough held-out labels show to be so: validation's, or else test's."""
    labelled = [rows for rows in scores.splits().values() if (scores.labels[rows] >= 0).any()]
    found = attribute_scores(scores, scores.logits > 0, labelled[0]) if labelled else []
    return [name for name, each in zip(attributes, found, strict=False) if each["verdict"] == "no better than chance"]


def _scores_of(
    logits: np.ndarray, labels: np.ndarray, said: np.ndarray, people: np.ndarray, metrics: dict[str, float]
) -> AttributeScores:
    is_positive, is_negative = labels == 1, labels == 0
    found: AttributeScores = {
        "positives": int(is_positive.sum()),
        "negatives": int(is_negative.sum()),
        "verdict": "too few labels to tell",
        "AP": None,
        "precision": None,
        "recall": None,
        "mA": None,
        "intervals": {},
    }
    if min(found["positives"], found["negatives"]) < LEAST_TO_SCORE:
        return found
    # A person's frames tell little more than one of them, so people are counted.
    positives, negatives, chosen = (len(set(people[mask])) for mask in (is_positive, is_negative, said & (labels >= 0)))
    recall, specificity = metrics["recall"] / 100, (2 * metrics["mA"] - metrics["recall"]) / 100
    of_recall, of_specificity = _wilson(recall, positives), _wilson(specificity, negatives)
    reach = np.hypot(of_recall - recall, of_specificity - specificity) / 2
    bounds = {
        "AP": _wilson(metrics["AP"] / 100, positives),
        "precision": _wilson(metrics["precision"] / 100, chosen),
        "recall": of_recall,
        "mA": metrics["mA"] / 100 + reach * [-1, 1],
    }
    return found | {
        "verdict": _verdict(logits[is_positive], logits[is_negative], positives, negatives),
        "AP": metrics["AP"],
        "precision": metrics["precision"],
        "recall": metrics["recall"],
        "mA": metrics["mA"],
        "intervals": {name: (100 * pair).tolist() for name, pair in bounds.items()},
    }


def _wilson(share: float, count: int) -> np.ndarray:
    share = min(max(share, 0), 1)
    reach = Z * math.sqrt(count * share * (1 - share) + Z**2 / 4)
    return (count * share + Z**2 / 2 + np.array([-reach, reach])) / (count + Z**2)


def _verdict(of_positives: np.ndarray, of_negatives: np.ndarray, positives: int, negatives: int) -> Verdict:
    """By the chance that a positive outranks a negative (Mann and Whitney), which no threshold has a part in."""
    ordered = np.sort(of_negatives)
    below = np.searchsorted(ordered, of_positives, "left") + np.searchsorted(ordered, of_positives, "right")
    auc = below.mean() / (2 * len(ordered))
    reach = Z * math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
    if auc - reach > 0.5:
        return "better than chance"
    return "no better than chance" if auc + reach < USEFUL_AUC else "too few labels to tell"
