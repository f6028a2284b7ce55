"""The loss centroids that Eq. 4 pulls towards."""

import numpy as np

from attrbank.core.labels import side_counts


def loss_centroids(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean BCE of each attribute, shape (C,), and of each of its sides, shape (C, 2)."""
    losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
    sums = np.stack([losses.sum(axis=0, where=labels == side, dtype=np.float64) for side in (0, 1)], axis=1)
    counts = side_counts(labels)
    overall = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return overall.astype(np.float32), (sums / np.maximum(counts, 1)).astype(np.float32)
