"""A frozen tower under a query for each attribute."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from attrbank.heads.classifiers.attention import attend
from attrbank.network.tower import Encoded, Tower
from attrbank.store.records import NetworkSpec


class QueryNetwork(Tower):
    patch_mean: Tensor
    patch_std: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, spec: NetworkSpec, backbone: nn.Module) -> None:
        super().__init__(spec, backbone)
        count, dim = len(spec.attributes), spec.feature_dim
        shapes: Mapping[str, tuple[int, ...]] = {
            "patch_mean": (dim,),
            "patch_std": (dim,),
            "queries": (count, dim),
            "place_bias": (count, math.prod(spec.grid)),
            "weight": (count, dim),
            "bias": (count,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.ones(shape))

    def encode(self, pixels: Tensor, layers: Sequence[int] = ()) -> Encoded:
        pooled, cells = self.pooled_and_patches(pixels)
        patches = (cells.flatten(1, 2) - self.patch_mean) / self.patch_std
        attended = attend(dict(self.named_buffers(recurse=False)), patches, torch)
        heat_maps = attended.heat_maps.unflatten(2, self.spec.grid)
        return Encoded(pooled, attended.features(patches), attended.logits, {}, heat_maps, patches)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encode(pixels).logits
