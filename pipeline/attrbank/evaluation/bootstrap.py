"""Bootstrap samples of the metrics. Whole identities are resampled, as one person's images err together."""

from collections.abc import Iterator, Mapping

import numpy as np

from attrbank.evaluation.metrics import instance_ratios

WEIGHTS_AT_ONCE = 2**21
Outcome = tuple[np.ndarray, np.ndarray]  # logits and decisions, both (images, attributes)


def resampled_metrics(
    heads: Mapping[str, Outcome], labels: np.ndarray, identities: np.ndarray | None, resamples: int
) -> dict[str, dict[str, np.ndarray]]:
    """Each head's metrics on the same resamples, so that their differences are paired."""
    blocks = [
        {name: weighted_metrics(*outcome, labels, weights) for name, outcome in heads.items()}
        for weights in _image_weights(np.arange(len(labels)) if identities is None else identities, resamples)
    ]
    return {
        name: {metric: np.concatenate([b[name][metric] for b in blocks]) for metric in blocks[0][name]}
        for name in heads
    }


def interval(samples: np.ndarray) -> list[float] | None:
    """The central 95%."""
    samples = samples[~np.isnan(samples)]
    return np.percentile(samples, [2.5, 97.5]).tolist() if len(samples) else None


def _image_weights(identities: np.ndarray, resamples: int) -> Iterator[np.ndarray]:
    """How often each image is in each resample, in blocks of shape (resamples, images)."""
    people, person = np.unique(identities, return_inverse=True)
    rng, size = np.random.default_rng(0), max(1, WEIGHTS_AT_ONCE // len(identities))
    for start in range(0, resamples, size):
        drawn = rng.integers(len(people), size=(min(size, resamples - start), len(people)))
        yield np.stack([np.bincount(row, minlength=len(people))[person] for row in drawn]).astype(np.float32)


def weighted_metrics(
    logits: np.ndarray, decisions: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    """The headline metrics with each image counted `weights` (resamples, images) times."""

    def count(mask: np.ndarray) -> np.ndarray:
        return (weights @ mask.astype(np.float32)).astype(np.float64)

    positive, negative = labels == 1, labels == 0
    positives, negatives = count(positive), count(negative)
    scored = (positives > 0) & (negatives > 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        balanced = (count(decisions & positive) / positives + count(~decisions & negative) / negatives) / 2
        precisions = np.stack(
            [_summed_precision(logits[:, k], labels[:, k], weights) for k in range(labels.shape[1])], axis=1
        )
        accuracy, precision, recall = count(instance_ratios(decisions, labels).T).T / count(labels.max(axis=1) >= 0)
        return {
            "mA": 100 * balanced.sum(axis=1, where=scored) / scored.sum(axis=1),
            "accuracy": 100 * accuracy,
            "precision": 100 * precision,
            "recall": 100 * recall,
            "F1": 200 * precision * recall / np.maximum(precision + recall, 1e-12),
            "mAP": 100 * (precisions / positives).sum(axis=1, where=scored) / scored.sum(axis=1),
        }


def _summed_precision(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.flatnonzero(labels >= 0)
    order = order[np.argsort(-scores[order])]
    positives = order[labels[order] == 1]
    of_positives = weights.take(positives, axis=1)

    def down_to_each_positive(images: np.ndarray, counted: np.ndarray) -> np.ndarray:
        return counted.cumsum(axis=1).take(np.searchsorted(-scores[images], -scores[positives], "right") - 1, axis=1)

    said = down_to_each_positive(order, weights.take(order, axis=1))
    return (of_positives * down_to_each_positive(positives, of_positives) / np.maximum(said, 1)).sum(axis=1)
