"""The linear kind of head: a `weight` (attributes, features) and a `bias`, in dequantised units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import ClassVar

from attrbank.heads.classifier import Array, FeatureKind, Tensors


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
