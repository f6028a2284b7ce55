"""What every classifier offers, and the linear one that the others build on."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Literal

FeatureKind = Literal["attribute", "pooled", "window", "external", "patches"]
Array = Any  # NumPy's, or torch's within a graph
Tensors = Mapping[str, Array]

TINY = 1e-30  # a graph must clip at this and not add it, since onnxscript takes so small a summand for zero


class Classifier(ABC):
    """Turns features into logits. Its `tensors` are stored, and its code never is."""

    BIAS: ClassVar[str] = "bias"  # the tensor that is added last, into which thresholds are moved
    ALSO_READS: ClassVar[tuple[FeatureKind, ...]] = ()
    ROW_TENSORS: ClassVar[tuple[str, ...]] = ()  # those with a row for each training image
    READS_PHRASES: ClassVar[bool] = False  # then it has its own heat maps, and thresholds that are for counting

    def __init__(self, feature: FeatureKind, tensors: Tensors) -> None:
        self.feature, self.tensors = feature, tensors

    @property
    def reads(self) -> set[FeatureKind]:
        """The kinds of feature that `logits` needs."""
        return {self.feature, *self.ALSO_READS}

    def for_inference(self) -> Tensors:
        """Return the tensors as `logits` runs fastest on them. An engine asks once, while they are NumPy's."""
        return self.tensors

    @abstractmethod
    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        """Return logits of shape (images, attributes). `xp` is numpy or torch.

        Per-attribute features have shape (images, attributes, M), and the others (images, D).
        """

    def heat_maps(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array | None:
        """Return weights (images, attributes, patches) if it has queries of its own, which replace the network's."""
        return None


class Linear(Classifier):
    """A linear classifier for each attribute, with the tensors `weight` (attributes, D) and `bias` (attributes,)."""

    @classmethod
    def of(cls, feature: FeatureKind, parameters: Array, **others: Array) -> "Linear":
        """Build one from parameters with the bias last. `others` are stored with it: a baseline, or codebooks."""
        return cls(feature, {"weight": parameters[:, :-1], "bias": parameters[:, -1], **others})

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        values, weight = features[self.feature], self.tensors["weight"]
        # Not a product and a sum, which OpenVINO 2026.5 gets wrong in batches of more than one.
        products = xp.einsum("bcm,cm->bc", values, weight) if values.ndim == 3 else values @ weight.T
        return products + self.tensors["bias"]


def unit_vectors(rows: Array) -> Array:
    """Scale each row to unit length. A row of zeros stays as it is."""
    return rows / (rows * rows).sum(1)[:, None].clip(min=TINY) ** 0.5
