"""What the trainer minimises: the loss on labels, or on a teacher's scores."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from attrbank.core.labels import positive_rates
from attrbank.data.dataset import Dataset
from attrbank.heads.logistic import class_weights
from attrbank.network.batches import upload
from attrbank.network.network import label_losses, smoothed_targets, weighted_bce
from attrbank.settings.schema import Stage1Settings


class Objective(Protocol):
    targets: np.ndarray  # a row for each image

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return what a step minimises, averaged over the images."""

    def reported(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return what the history shows, summed over the known targets."""

    def known(self, rows: np.ndarray) -> int:
        """Count the known targets of these images."""


class Labels:
    """The recipe's weighted and smoothed BCE. It reports the plain one."""

    def __init__(self, dataset: Dataset, recipe: Stage1Settings, device: torch.device) -> None:
        self.targets, rates = dataset.labels, positive_rates(dataset.labels[dataset.indices("train")])
        self.weights = upload(class_weights(recipe.reweight, rates, recipe.gamma, recipe.rho), device)
        self.smoothed = upload(smoothed_targets(rates, recipe.smoothing), device)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return weighted_bce(outputs, targets, self.weights, self.smoothed)

    def reported(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return label_losses(outputs, targets).sum()

    def known(self, rows: np.ndarray) -> int:
        return int((self.targets[rows] >= 0).sum())


class Lessons:
    """The squared error on a teacher's standardised scores, plus the BCE on any labels. It reports the first.

    A score may be NaN. `lines` (2, attributes) are the slopes and intercepts that turn scores into calibrated logits.
    """

    def __init__(
        self, scores: np.ndarray, labels: np.ndarray, lines: np.ndarray, label_weight: float, device: torch.device
    ) -> None:
        self.targets, self.label_weight = np.stack([scores, labels], axis=1, dtype=np.float32), label_weight
        self.slope, self.intercept = upload(lines.astype(np.float32), device)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        on_labels = label_losses(self.slope * outputs + self.intercept, targets[:, 1]).sum()
        return (self.reported(outputs, targets) + self.label_weight * on_labels) / len(outputs)

    def reported(self, outputs: Tensor, targets: Tensor) -> Tensor:
        scores = targets[:, 0]
        return ((outputs - scores.nan_to_num()).square() * ~scores.isnan()).sum()

    def known(self, rows: np.ndarray) -> int:
        return int((~np.isnan(self.targets[rows, 0])).sum())
