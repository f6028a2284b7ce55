"""What a fitted head computes: logits from features, by lines that run on NumPy, on torch and in the ONNX graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar, Literal

from attrbank.core.messages import AttrbankError

FeatureKind = Literal["attribute", "pooled", "window", "external", "patches"]
Array = Any  # NumPy's, or torch's within a graph
Tensors = Mapping[str, Array]

CUSTOM = "custom"  # the stored kind of a user's own classifier


class Classifier(ABC):
    """Turns features into logits. Its `tensors` are stored, and its code never is."""

    BIAS: ClassVar[str] = "bias"  # the tensor that is added last, into which thresholds are moved
    ALSO_READS: ClassVar[tuple[FeatureKind, ...]] = ()
    ROW_TENSORS: ClassVar[tuple[str, ...]] = ()  # those with a row for each training image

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


def restore_classifier(kind: str, feature: FeatureKind, tensors: Tensors) -> Classifier:
    """Rebuild a stored classifier."""
    from attrbank.heads.registry import CLASSIFIERS  # whose heads import this module

    if kind == CUSTOM:
        raise AttrbankError(
            "This head is a classifier of your own, and attrbank stores no code, so it cannot be exported or run on "
            "images. A fit that returns an attrbank.Linear can."
        )
    if kind not in CLASSIFIERS:
        raise AttrbankError(f"This attrbank does not know heads of the kind {kind!r}. Upgrade attrbank.")
    return CLASSIFIERS[kind](feature, tensors)


def stored_kind(classifier: Classifier) -> str:
    """Return the name of a classifier's exact type. A subclass may compute something else, so it is custom."""
    from attrbank.heads.registry import CLASSIFIERS

    return next((kind for kind, built_in in CLASSIFIERS.items() if type(classifier) is built_in), CUSTOM)
