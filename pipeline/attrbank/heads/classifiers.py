"""What a stored head computes: the protocol that evaluation, export and prediction know, and its two kinds.

Its tensors, for N remembered images and C attributes:
`weight` and `bias` of the linear head; `axes` (K, D + 1), which project a pooled feature; unit `keys` (N, K);
`sides` (N, 2C), each image's say for the negatives and then the positives; `rates`; `blend`, a weight for each view;
`offset` (C); and the vote's `temperature` (1), unless that is the usual one.
With a kernel it has `duals` (N, C), and if it is large `cells` (N) and their `centres` (cells, K).
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, Literal, Protocol

from attrbank.core.errors import AttrbankError

FeatureKind = Literal["attribute", "pooled", "window", "external"]
Array = Any  # NumPy's, or torch's within a graph
Tensors = Mapping[str, Array]

TEMPERATURE = 0.08  # a sharper vote gains more on people who are in train, and loses on those who are not
KERNEL_SHARPNESS = 2.0
PRIOR_SHARE = 0.02  # of the votes, given to the training rate so that no logit is infinite
FAR = -20.0  # a similarity that has no say
TINY = 1e-30


class Classifier(Protocol):
    """Turns features into logits. It is rebuilt from its `feature` and `tensors`, which are all that is stored."""

    ROW_TENSORS: ClassVar[tuple[str, ...]]  # those with a row for each training image

    def __init__(self, feature: FeatureKind, tensors: Tensors) -> None: ...

    @property
    def tensors(self) -> Tensors: ...

    @property
    def reads(self) -> set[FeatureKind]:
        """The kinds of feature that `logits` needs."""
        ...

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        """Shape (images, attributes). `xp` is numpy or torch, so that one definition also gives the ONNX graph.

        Per-attribute features have shape (images, attributes, M), and the others (images, D).
        """
        ...

    def shifted(self, amounts: Array) -> "Classifier":
        """One whose logits are higher by an amount for each attribute."""
        ...


@dataclass(frozen=True)
class Linear:
    ROW_TENSORS: ClassVar[tuple[str, ...]] = ()

    feature: FeatureKind
    tensors: Tensors

    @classmethod
    def of(cls, feature: FeatureKind, parameters: Array, **others: Array) -> "Linear":
        """From parameters with the bias last. `others` are stored with it: a baseline of its own, or codebooks."""
        return cls(feature, {"weight": parameters[:, :-1], "bias": parameters[:, -1], **others})

    @property
    def reads(self) -> set[FeatureKind]:
        return {self.feature}

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        values, weight = features[self.feature], self.tensors["weight"]
        products = (values * weight).sum(-1) if values.ndim == 3 else values @ weight.T
        return products + self.tensors["bias"]

    def shifted(self, amounts: Array) -> "Linear":
        return replace(self, tensors={**self.tensors, "bias": self.tensors["bias"] + amounts})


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


CLASSIFIERS: dict[str, type[Classifier]] = {"linear": Linear, "memory": Memory}


def restore_classifier(kind: str, feature: FeatureKind, tensors: Tensors) -> Classifier:
    if kind not in CLASSIFIERS:
        raise AttrbankError(f"This attrbank does not know heads of the kind {kind!r}. Upgrade attrbank.")
    return CLASSIFIERS[kind](feature, tensors)
