"""Backbone, projection to one feature per attribute, linear classifiers, and their losses."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from attrbank.core.errors import AttrbankError
from attrbank.data.windows import window_weights
from attrbank.network.backbone import striped_features
from attrbank.network.batches import upload
from attrbank.store.records import NetworkSpec


class Network(nn.Module):
    mean: Tensor
    std: Tensor
    backbone: Any
    half_type: torch.dtype | None = None  # what the backbone computes in; all after it stays float32

    def __init__(self, spec: NetworkSpec, backbone: nn.Module) -> None:
        super().__init__()
        self.spec, self.backbone = spec, backbone
        count, dim = len(spec.attributes), spec.feature_dim
        self.projection = nn.Linear(spec.pooled_dim, dim if spec.projection == "shared" else count * dim)
        self.activation = (
            nn.Sequential(nn.BatchNorm1d(count * dim), nn.ReLU()) if spec.projection == "bn-relu" else nn.Identity()
        )
        self.weight = nn.Parameter(torch.empty(count, dim).uniform_(-(dim**-0.5), dim**-0.5))
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)

    def normalised(self, pixels: Tensor) -> Tensor:
        """Normalise pixels (B, H, W, 3) in 0 to 255 to the backbone's input, channels-last but on MPS."""
        planes = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        return planes.contiguous() if planes.device.type == "mps" else planes

    def pooled(self, pixels: Tensor) -> Tensor:
        """Return the pooled feature of each image as it is, which is what training sees."""
        with self._autocast():
            if self.spec.pooling == "stripes":
                return striped_features(self.backbone, self.normalised(pixels))
            return self._pool(self.backbone.forward_features(self.normalised(pixels))).float()

    def pooled_and_maps(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """Return what inference sees: the pooled feature, and the maps (B, D, h, w) of layers counted from -1."""
        pooled, maps = self._one_view(pixels, layers)
        if self.spec.flip_average:
            pooled = (pooled + self.pooled(pixels.flip(2))) / 2
        return pooled, maps

    def _one_view(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        if not layers:
            return self.pooled(pixels), {}
        backbone = self.backbone
        if not hasattr(backbone, "forward_intermediates"):
            raise AttrbankError(
                f"timm has no feature maps for {self.spec.backbone}. Use stage2.window_features=histograms."
            )
        with self._autocast():
            last, maps = backbone.forward_intermediates(self.normalised(pixels), output_fmt="NCHW")
            pooled = self.pooled(pixels) if self.spec.pooling == "stripes" else self._pool(last).float()
        if min(layers) < -len(maps):
            raise AttrbankError(
                f"stage2.window_layer is {min(layers)}, but {self.spec.backbone} has {len(maps)} feature maps."
            )
        return pooled, {layer: maps[layer].float() for layer in layers}

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half_type) if self.half_type else nullcontext()

    def _pool(self, last: Tensor) -> Tensor:
        if self.spec.pooling == "backbone":
            return self.backbone.forward_head(last)
        return torch.cat([last[:, 0], last[:, self.backbone.num_prefix_tokens :].mean(dim=1)], dim=1)

    def features(self, pooled: Tensor) -> Tensor:
        """Project pooled features to one feature per attribute, shape (B, C, M)."""
        if self.spec.projection == "shared":
            return self.projection(pooled)[:, None].expand(-1, len(self.weight), -1)
        return self.activation(self.projection(pooled)).unflatten(1, self.weight.shape)

    def logits(self, features: Tensor) -> Tensor:
        """Classify features (B, C, M), to shape (B, C)."""
        return (features * self.weight).sum(dim=2) + self.bias

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits(self.features(self.pooled(pixels)))

    @property
    def device(self) -> torch.device:
        return self.weight.device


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
