"""The losses of stages 1 and 2. Labels have shape (B, C), and unknown ones add nothing."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """The BCE of each label."""
    losses = binary_cross_entropy_with_logits(logits.float(), (labels == 1).float(), reduction="none")
    return losses * (labels >= 0)


def weighted_bce(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """BCE under `weights` (C, 2), summed over attributes and averaged over images."""
    return (label_losses(logits, labels) * _by_label(weights, labels)).sum(dim=1).mean()


def goat_loss(logits: Tensor, labels: Tensor, centroids: Tensor) -> Tensor:
    """Eq. 4: the distance of each label's BCE from its entry in `centroids` (C, 2)."""
    distances = (label_losses(logits, labels) - _by_label(centroids, labels)).abs()
    return (distances * (labels >= 0)).sum(dim=1).mean()


def _by_label(table: Tensor, labels: Tensor) -> Tensor:
    return torch.where(labels == 1, table[:, 1], table[:, 0])
