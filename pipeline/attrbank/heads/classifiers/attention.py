"""Attention pooling: each attribute's query weighs an image's patches, and those weights are its heat map."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from attrbank.heads.classifiers.base import Array, Tensors


class Attended(NamedTuple):
    weights: Array  # (images, P, attributes), which sum to 1 over the patches
    votes: Array  # the same shape: what each patch alone would add to the bias
    logits: Array  # (images, attributes)

    @property
    def heat_maps(self) -> Array:
        """The weights in the shape (images, attributes, P)."""
        return self.weights.swapaxes(1, 2)

    def features(self, patches: Array) -> Array:
        """Return each attribute's weighted mean of the patches, shape (images, attributes, D)."""
        return self.heat_maps @ patches


def attend(tensors: Tensors, patches: Array, xp: ModuleType = np) -> Attended:
    """Weigh standardised patches (images, P, D) by `queries` and `place_bias`, and classify by `weight` and `bias`.

    The logits come from the patches' votes, since the attributes' features are far larger.
    """
    count, (_, places, dim) = len(tensors["queries"]), patches.shape
    products = patches.reshape(-1, dim) @ xp.concatenate([tensors["queries"], tensors["weight"]]).T
    products = products.reshape(-1, places, 2 * count)
    scores, votes = products[:, :, :count] + tensors["place_bias"].T, products[:, :, count:]
    weights = xp.exp(scores - xp.amax(scores, 1)[:, None])
    weights = weights / weights.sum(1)[:, None]
    return Attended(weights, votes, (weights * votes).sum(1) + tensors["bias"])
