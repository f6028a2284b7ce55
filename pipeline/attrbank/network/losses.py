"""The losses of stages 1 and 2. Labels have shape (B, C), and unknown ones add nothing."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """The BCE of each label."""
    losses = binary_cross_entropy_with_logits(logits.float(), (labels == 1).float(), reduction="none")
    return losses * (labels >= 0)


def smoothed_targets(rates: np.ndarray, smoothing: float) -> np.ndarray:
    """What a negative and a positive are trained towards, (C, 2).

    They move towards the attribute's rate: towards one half, a rare attribute's negatives would outweigh its positives.
    """
    return ((1 - smoothing) * np.array([0, 1]) + smoothing * rates[:, None]).astype(np.float32)


def weighted_bce(logits: Tensor, labels: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """BCE against `targets` under `weights`, both (C, 2), summed over attributes and averaged over images."""
    losses = binary_cross_entropy_with_logits(logits.float(), _by_label(targets, labels), reduction="none")
    return (losses * (labels >= 0) * _by_label(weights, labels)).sum(dim=1).mean()


def goat_loss(logits: Tensor, labels: Tensor, centroids: Tensor) -> Tensor:
    """Eq. 4: the distance of each label's BCE from its entry in `centroids` (C, 2)."""
    distances = (label_losses(logits, labels) - _by_label(centroids, labels)).abs()
    return (distances * (labels >= 0)).sum(dim=1).mean()


def _by_label(table: Tensor, labels: Tensor) -> Tensor:
    return torch.where(labels == 1, table[:, 1], table[:, 0])
