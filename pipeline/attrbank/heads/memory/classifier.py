"""The memory kind of head: a linear head, blended with what the most similar training images say.

Its tensors, for N remembered images and C attributes:
`weight` and `bias` of the linear head; `axes` (K, D + 1), which project a pooled feature; unit `keys` (N, K);
`sides` (N, 2C), each image's say for the negatives and then the positives; `rates`; `blend`, a weight for each view;
`offset` (C); and the vote's `temperature` (1), unless that is the usual one.
With a kernel it has `duals` (N, C), and if it is large `cells` (N) and their `centres` (cells, K).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import ClassVar

from attrbank.heads.classifier import Array, FeatureKind, Tensors
from attrbank.heads.linear import Linear

TEMPERATURE = 0.08  # a sharper vote gains more on people who are in train, and loses on those who are not
KERNEL_SHARPNESS = 2.0
PRIOR_SHARE = 0.02  # of the votes, given to the training rate so that no logit is infinite
FAR = -20.0  # a similarity that has no say
TINY = 1e-30


@dataclass(frozen=True)
class Memory:
    ROW_TENSORS: ClassVar[tuple[str, ...]] = ("keys", "sides", "duals", "cells")

    feature: FeatureKind
    tensors: Tensors

    @property
    def reads(self) -> set[FeatureKind]:
        return {self.feature, "pooled"}

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        tensors = self.tensors
        queries = embedded(features["pooled"], tensors["axes"])
        similarity = queries @ tensors["keys"].T
        if "cells" in tensors:
            cells = (queries @ tensors["centres"].T).argmax(1)
            similarity = xp.where(cells[:, None] == tensors["cells"], similarity, FAR)
        views = [
            Linear(self.feature, tensors).logits(features, xp),
            vote(similarity, tensors["sides"], tensors["rates"], tensors.get("temperature", TEMPERATURE), xp),
        ]
        if "duals" in tensors:
            views.append(kernel(similarity, xp) @ tensors["duals"])
        return sum(tensors["blend"][number] * view for number, view in enumerate(views)) + tensors["offset"]

    def shifted(self, amounts: Array) -> "Memory":
        return replace(self, tensors={**self.tensors, "offset": self.tensors["offset"] + amounts})


def embedded(pooled: Array, axes: Array) -> Array:
    projected = pooled @ axes[:, :-1].T + axes[:, -1]
    return projected / ((projected * projected).sum(1)[:, None] + TINY) ** 0.5


def vote(similarity: Array, sides: Array, rates: Array, temperature: Array | float, xp: ModuleType) -> Array:
    """The neighbours' log-odds for each attribute, less those of its training rate."""
    votes = xp.exp((similarity - 1) / temperature) @ sides
    against, for_it = votes[:, : len(rates)], votes[:, len(rates) :]
    floor = PRIOR_SHARE * (against + for_it) + TINY
    return xp.log(for_it / rates + floor) - xp.log(against / (1 - rates) + floor)


def kernel(similarity: Array, xp: ModuleType) -> Array:
    return xp.exp(KERNEL_SHARPNESS * (similarity - 1))
