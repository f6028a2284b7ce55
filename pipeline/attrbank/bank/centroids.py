"""The loss centroids that Eq. 4 pulls towards."""

import numpy as np

from attrbank.core.labels import TRAIN, positive_rates, side_counts


def loss_centroids(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean BCE of each attribute, shape (C,), and of each of its sides, shape (C, 2)."""
    losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
    sums = np.stack([losses.sum(axis=0, where=labels == side, dtype=np.float64) for side in (0, 1)], axis=1)
    counts = side_counts(labels)
    overall = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return overall.astype(np.float32), (sums / np.maximum(counts, 1)).astype(np.float32)


def label_statistics(labels: np.ndarray, split: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
    """A bank's arrays that sum up its training labels, by name."""
    train = split == TRAIN
    centroid, label_centroid = loss_centroids(logits[train], labels[train])
    return {
        "stage1/centroid": centroid,
        "stage1/label_centroid": label_centroid,
        "stage1/rate": positive_rates(labels[train]),
    }
