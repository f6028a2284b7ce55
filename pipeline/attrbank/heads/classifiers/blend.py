"""The classifier of the blend head: a linear one, and a second on the pooled features."""

from collections.abc import Mapping
from types import ModuleType

from attrbank.heads.classifiers.base import Array, Classifier, FeatureKind, Linear


class Blend(Classifier):
    """The tensors of `Linear`, and `pooled_weight` (attributes, D)."""

    ALSO_READS = ("pooled",)

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        linear = Linear(self.feature, self.tensors).logits(features, xp)
        return linear + features["pooled"] @ self.tensors["pooled_weight"].T
