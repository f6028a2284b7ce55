"""The seam for kinds of head: what evaluation, export and prediction know of one."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Literal, Protocol

FeatureKind = Literal["attribute", "pooled", "window", "external"]
Array = Any  # NumPy's, or torch's within a graph
Tensors = Mapping[str, Array]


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
