"""The network that stage 1 trains: a tower, a projection for each attribute, classifiers and losses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from attrbank.data.windows import window_weights
from attrbank.network.batches import upload
from attrbank.network.tower import Encoded, Tower
from attrbank.store.records import NetworkSpec


class Network(Tower):
    def __init__(self, spec: NetworkSpec, backbone: nn.Module) -> None:
        super().__init__(spec, backbone)
        count, dim = len(spec.attributes), spec.feature_dim
        self.projection = nn.Linear(spec.pooled_dim, dim if spec.projection == "shared" else count * dim)
        self.activation = (
            nn.Sequential(nn.BatchNorm1d(count * dim), nn.ReLU()) if spec.projection == "bn-relu" else nn.Identity()
        )
        self.weight = nn.Parameter(torch.empty(count, dim).uniform_(-(dim**-0.5), dim**-0.5))
        self.bias = nn.Parameter(torch.zeros(count))

    def features(self, pooled: Tensor) -> Tensor:
        """Project pooled features to one feature per attribute, shape (B, C, M)."""
        if self.spec.projection == "shared":
            return self.projection(pooled)[:, None].expand(-1, len(self.weight), -1)
        return self.activation(self.projection(pooled)).unflatten(1, self.weight.shape)

    def logits(self, features: Tensor) -> Tensor:
        """Classify features (B, C, M), to shape (B, C)."""
        return torch.einsum("bcm,cm->bc", features, self.weight) + self.bias

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits(self.features(self.pooled(pixels)))

    def encode(self, pixels: Tensor, layers: Sequence[int] = ()) -> Encoded:
        pooled, maps = self.pooled_and_maps(pixels, layers)
        features = self.features(pooled)
        return Encoded(pooled, features, self.logits(features), maps)


def pooled_windows(feature_map: Tensor, boxes: np.ndarray) -> Tensor:
    """Average a map (B, D, h, w) over boxes (windows, 4) or (B, windows, 4), to shape (B, windows, D)."""
    weights = upload(window_weights(boxes, *feature_map.shape[2:]), feature_map.device)
    return weights @ feature_map.flatten(2).transpose(1, 2)


def label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the BCE of each label, and 0 for an unknown one."""
    losses = binary_cross_entropy_with_logits(logits.float(), (labels == 1).float(), reduction="none")
    return losses * (labels >= 0)


def smoothed_targets(rates: np.ndarray, smoothing: float) -> np.ndarray:
    """Return the targets of a negative and a positive, shape (C, 2).

    They move towards the attribute's rate: towards one half, a rare attribute's negatives would outweigh its positives.
    """
    return ((1 - smoothing) * np.array([0, 1]) + smoothing * rates[:, None]).astype(np.float32)


def weighted_bce(logits: Tensor, labels: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """Return the BCE against `targets` under `weights`, both (C, 2), summed over attributes, averaged over images."""
    losses = binary_cross_entropy_with_logits(logits.float(), _by_label(targets, labels), reduction="none")
    return (losses * (labels >= 0) * _by_label(weights, labels)).sum(dim=1).mean()


def goat_loss(logits: Tensor, labels: Tensor, centroids: Tensor) -> Tensor:
    """Return the paper's Eq. 4: the distance of each label's BCE from its entry in `centroids` (C, 2)."""
    distances = (label_losses(logits, labels) - _by_label(centroids, labels)).abs()
    return (distances * (labels >= 0)).sum(dim=1).mean()


def _by_label(table: Tensor, labels: Tensor) -> Tensor:
    return torch.where(labels == 1, table[:, 1], table[:, 0])
