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


def no_better_than_chance(scores: Scores, decisions: np.ndarray, attributes: list[str]) -> list[str]:
    """Return the attributes whose answers are at chance, by validation's labels or else by test's."""
    labelled = [rows for rows in scores.splits().values() if (scores.labels[rows] >= 0).any()]
    found = attribute_scores(scores, decisions, labelled[0]) if labelled else []
    return [name for name, each in zip(attributes, found, strict=False) if each["verdict"] in AT_CHANCE]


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
        "verdict": _verdict(_auc(logits[is_positive], logits[is_negative], positives, negatives), bounds["mA"]),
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


def _auc(of_positives: np.ndarray, of_negatives: np.ndarray, positives: int, negatives: int) -> np.ndarray:
    """Return the interval of the chance that a positive outranks a negative (Mann and Whitney)."""
    ordered = np.sort(of_negatives)
    below = np.searchsorted(ordered, of_positives, "left") + np.searchsorted(ordered, of_positives, "right")
    reach = Z * math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
    return below.mean() / (2 * len(ordered)) + np.array([-reach, reach])


def _verdict(auc: np.ndarray, accuracy: np.ndarray) -> Verdict:
    """Judge the ranking by the interval of its AUC, and then the answers by that of their mA."""
    if auc[0] <= CHANCE:
        return "no better than chance" if auc[1] < USEFUL else "too few labels to tell"
    if accuracy[0] <= CHANCE:
        return "ranks well, but answers at chance" if accuracy[1] < USEFUL else "too few labels to tell"
    return "better than chance"
