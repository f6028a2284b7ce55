"""The field's metrics, in percent. Arrays have shape (images, attributes), and unknown labels take no part.

Optional `weights` say how many images each label stands for.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from attrbank.store.records import METRICS

HEAD_NAMES = {"stage1": "stage 1", "prior_shift": "prior shift"}
NEARLY_ALL = 0.9  # see `is_pooled`
Summary = dict[str, float | None]


def exclusive_numbers(
    attributes: Sequence[str], groups: Mapping[str, list[str]], exclusive: Sequence[str]
) -> np.ndarray:
    """Return the number of each attribute's exclusive group, or -1."""
    numbers = {name: number for number, group in enumerate(exclusive) for name in groups[group]}
    return np.array([numbers.get(name, -1) for name in attributes], np.int32)


def decide(
    logits: np.ndarray, thresholds: np.ndarray | float, exclusive: np.ndarray, ranks: np.ndarray | None = None
) -> np.ndarray:
    """Predict positive above the threshold, and in an exclusive group for the one member that ranks highest.

    Without `ranks`, that is the member furthest above its own threshold.
    """
    margins = logits - thresholds
    decisions = margins > 0
    ranks = margins if ranks is None else ranks
    for members in exclusive_members(exclusive):
        winners = members[ranks[:, members].argmax(axis=1)]
        decisions[:, members] = members == winners[:, None]
    return decisions


def exclusive_members(exclusive: np.ndarray) -> list[np.ndarray]:
    """Return the attributes of each exclusive group."""
    return [np.flatnonzero(exclusive == group) for group in sorted(set(exclusive.tolist()) - {-1})]


def average_precision(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return one attribute's mean, over its positives, of the precision at that positive's score."""
    if weights is not None:
        known = labels >= 0
        return float(summed_precisions(scores[known], labels[known], weights[known]) / weights[labels == 1].sum())
    every, positives = np.sort(scores[labels >= 0]), np.sort(scores[labels == 1])
    hits = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(hits / (len(every) - np.searchsorted(every, positives))))


def summed_precisions(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the precision at each positive, where images with known `labels` count `weights` (..., images) times."""
    order = np.argsort(-scores, kind="stable")
    last_tied = np.searchsorted(-scores[order], -scores[order], "right") - 1
    every = weights[..., order].astype(np.float64)
    positives = every * (labels[order] == 1)
    return (positives * ratio(positives.cumsum(-1)[..., last_tied], every.cumsum(-1)[..., last_tied])).sum(-1)


def weighted(cells: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return what each of these marked labels counts for."""
    return cells if weights is None else cells * weights.astype(np.float64)


def attribute_metrics(
    logits: np.ndarray | None, labels: np.ndarray, decisions: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Compute each attribute's metrics; NaN for one that lacks positives or negatives here."""
    positive, negative = labels == 1, labels == 0
    cells = positive, negative, decisions & positive, decisions & negative
    positives, negatives, hits, false_alarms = (weighted(each, weights).sum(axis=0) for each in cells)
    scored = (positives > 0) & (negatives > 0)
    precisions = np.zeros(len(scored))
    if logits is not None:
        for index in np.flatnonzero(scored):
            own = None if weights is None else weights[:, index]
            precisions[index] = average_precision(logits[:, index], labels[:, index], own)
    shares = {
        "mA": (ratio(hits, positives) + 1 - ratio(false_alarms, negatives)) / 2,
        "precision": ratio(hits, hits + false_alarms),
        "recall": ratio(hits, positives),
        "F1": ratio(2 * hits, hits + false_alarms + positives),
        "AP": precisions,
    }
    return {name: np.where(scored, 100 * values, np.nan) for name, values in shares.items()}


def is_pooled(labels: np.ndarray, is_described: bool = False) -> bool:
    """Return whether the headline counts all known labels together, in place of averaging over images.

    An image's own precision and recall need nearly all of its labels, and are 0 for any model if it has no positive.
    They mean nothing on partly labelled images, for a single attribute, or for a few phrases that many images lack.
    """
    known = labels >= 0
    images, attributes = known.any(axis=1).sum(), known.any(axis=0).sum()
    is_partly_labelled = known.sum() < NEARLY_ALL * images * labels.shape[1]
    is_sparse = is_described and (labels == 1).any(axis=1).sum() < NEARLY_ALL * images
    return bool(attributes == 1 or is_partly_labelled or is_sparse)


def headline_fractions(
    decisions: np.ndarray, labels: np.ndarray, pooled: bool, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's part in the numerators and denominators of accuracy, precision and recall; both (3, images).

    Accuracy is intersection over union. `pooled` counts all known labels together; see `is_pooled`.
    """
    positive, known = labels == 1, labels >= 0
    cells = decisions & positive, decisions & known, positive
    hits, predicted, true = (weighted(each, weights).sum(axis=1) for each in cells)
    wholes = np.stack([predicted + true - hits, predicted, true])
    if pooled:
        return np.broadcast_to(hits, wholes.shape), wholes
    return ratio(hits, wholes), np.broadcast_to(known.any(axis=1), wholes.shape)


def summary(
    labels: np.ndarray,
    decisions: np.ndarray,
    per_attribute: dict[str, np.ndarray],
    pooled: bool,
    weights: np.ndarray | None = None,
) -> Summary:
    """Compute the six headline metrics. F1 comes from the mean precision and the mean recall, as in the field."""
    if not (labels >= 0).any():
        return dict.fromkeys(METRICS)
    parts, wholes = headline_fractions(decisions, labels, pooled, weights)
    accuracy, precision, recall = (100 * ratio(parts.sum(axis=1), wholes.sum(axis=1))).tolist()
    return {
        "mA": mean_of_scored(per_attribute["mA"]),
        "accuracy": accuracy,
        "precision": precision,
        "recall": recall,
        "F1": 2 * precision * recall / (precision + recall) if precision + recall else 0.0,
        "mAP": mean_of_scored(per_attribute["AP"]),
    }


def metrics(logits: np.ndarray, labels: np.ndarray, decisions: np.ndarray | None = None) -> Summary:
    """Compute the headline metrics. Without `decisions`, a logit above 0 is positive."""
    decisions = logits > 0 if decisions is None else decisions
    return summary(labels, decisions, attribute_metrics(logits, labels, decisions), is_pooled(labels))


def mean_accuracy_and_f1(
    candidates: Iterable[np.ndarray], labels: np.ndarray, pooled: bool, weights: np.ndarray | None = None
) -> np.ndarray:
    """Compute the mA and F1 of each set of decisions; shape (candidates, 2), and 0 where there is nothing to score."""
    summaries = (
        summary(labels, each, attribute_metrics(None, labels, each, weights), pooled, weights) for each in candidates
    )
    return np.array([(found["mA"] or 0.0, found["F1"] or 0.0) for found in summaries])


def mean_of_scored(values: np.ndarray) -> float | None:
    """Average the values that are not NaN; None if all are."""
    return None if np.isnan(values).all() else float(np.nanmean(values))


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide counts, with 0 for 0 / 0."""
    return numerator / np.where(denominator > 0, denominator, 1)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Compute the logistic function without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def usable_rates(rates: np.ndarray) -> np.ndarray:
    """Return these rates, with a half for an attribute that has a single class, where formulas would divide by 0."""
    return np.where((rates > 0) & (rates < 1), rates, 0.5)


def log_odds(rates: np.ndarray) -> np.ndarray:
    """Return what the prior shift subtracts from each logit; 0 for an attribute with a single class in train."""
    rates = usable_rates(rates)
    return np.log(rates / (1 - rates)).astype(np.float32)


def repeats_of_test(by_split: Mapping[str, Summary]) -> list[str]:
    """Return the parts of the test split that are the whole of it, and so need not be shown again."""
    parts = [name for name in ("test_seen", "test_unseen") if name in by_split]
    scored = [name for name in parts if any(value is not None for value in by_split[name].values())]
    return scored if len(scored) == 1 and by_split[scored[0]] == by_split.get("test") else []


def over_seeds(runs: Sequence[Any]) -> tuple[Any, Any]:
    """Compute the mean and sample standard deviation of equally shaped nested dicts. One run has no deviation."""
    if not runs:
        return {}, {}
    if isinstance(runs[0], dict):
        pairs = {name: over_seeds([run[name] for run in runs]) for name in runs[0]}
        return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}
    if None in runs:
        return None, None
    return fmean(runs), stdev(runs) if len(runs) > 1 else None


def with_spread(mean: float | None, std: float | None) -> str:
    """Format a mean ± its deviation, if it has one."""
    return "-" if mean is None else f"{mean:.2f}" + ("" if std is None else f" ± {std:.2f}")
