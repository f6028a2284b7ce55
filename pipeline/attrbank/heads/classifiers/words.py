"""The classifier of the words head: phrases, their correction by labels, and any queries over the patches."""

from collections.abc import Mapping
from types import ModuleType

from attrbank.heads.classifiers.attention import Attended, attend
from attrbank.heads.classifiers.base import Array, Classifier, FeatureKind, Linear, unit_vectors


class Words(Classifier):
    """`Linear`'s tensors on pooled features, and `phrases` (attributes, E) on the unit vector of their first E.

    With labels enough it also has `queries`, `place_bias` and `query_weight`, as a model with queries does.
    """

    READS_PHRASES = True

    @property
    def reads(self) -> set[FeatureKind]:
        return {"pooled", "patches"} if "queries" in self.tensors else {"pooled"}

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        logits = Linear("pooled", self.tensors).logits(features, xp)
        logits = logits + cosines(features["pooled"], self.tensors["phrases"])
        return logits + self._attended(features, xp).logits if "queries" in self.tensors else logits

    def heat_maps(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array | None:
        return self._attended(features, xp).heat_maps if "queries" in self.tensors else None

    def _attended(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Attended:
        return attend({**self.tensors, "weight": self.tensors["query_weight"], "bias": 0}, features["patches"], xp)


def cosines(pooled: Array, vectors: Array) -> Array:
    """Return the product of each of `vectors` with each image's unit embedding, which starts its pooled feature."""
    return unit_vectors(pooled[:, : vectors.shape[1]]) @ vectors.T
