"""The classifier of the words head: phrases, their correction by labels, and any queries over the patches."""

from collections.abc import Mapping
from types import ModuleType

import numpy as np

from attrbank.core.regions import embedding_columns
from attrbank.heads.classifiers.attention import Attended, attend
from attrbank.heads.classifiers.base import Array, Classifier, FeatureKind, Linear, Tensors, unit_vectors

MARGIN_FACTOR = 4  # a phrase's logit stays within this factor of its margin


class Words(Classifier):
    """`Linear`'s tensors on pooled features, and those of `phrase_logits`.

    With labels enough it also has `queries`, `place_bias` and `query_weight`, as a model with queries does.
    `region_maps` (attributes, P) are the heat maps of attributes with no query, and zero for the others.
    """

    READS_PHRASES = True

    @property
    def reads(self) -> set[FeatureKind]:
        return {"pooled", "patches"} if "queries" in self.tensors else {"pooled"}

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        logits = Linear("pooled", self.tensors).logits(features, xp)
        logits = logits + phrase_logits(self.tensors, features["pooled"], xp)
        return logits + self._attended(features, xp).logits if "queries" in self.tensors else logits

    def heat_maps(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array | None:
        regions = self.tensors.get("region_maps")
        if "queries" not in self.tensors:
            return None if regions is None else regions + xp.zeros_like(features["pooled"][:, :1, None])
        of_queries = self._attended(features, xp).heat_maps
        return of_queries if regions is None else regions + of_queries * (regions.sum(1) == 0)[:, None]

    def _attended(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Attended:
        return attend({**self.tensors, "weight": self.tensors["query_weight"], "bias": 0}, features["patches"], xp)


def phrase_logits(tensors: Tensors, pooled: Array, xp: ModuleType) -> Array:
    """Return the score by `phrases`, `smoothing` and `phrase_bias`, held near the margin over the plain phrase.

    The score ranks images better, but only the margin tells yes from no by the picture alone. It sets the sign.
    """
    scores = cosines(pooled, tensors["phrases"], xp) + tensors.get("phrase_bias", 0)
    if "smoothing" in tensors:
        scores = scores + pooled @ tensors["smoothing"].T
    return near_margins(scores, cosines(pooled, tensors["margins"], xp), xp) if "margins" in tensors else scores


def near_margins(scores: Array, margins: Array, xp: ModuleType) -> Array:
    """Hold each score within `MARGIN_FACTOR` of its margin."""
    near, far = margins / MARGIN_FACTOR, margins * MARGIN_FACTOR
    return xp.minimum(xp.maximum(scores, xp.minimum(near, far)), xp.maximum(near, far))


def cosines(pooled: Array, vectors: Array, xp: ModuleType = np) -> Array:
    """Sum, over an image's regions, the product of its unit embedding with `vectors` (attributes, regions, E).

    Vectors of the shape (attributes, E) are for the whole crop.
    """
    width, flat = vectors.shape[-1], vectors.reshape(len(vectors), -1)
    columns = embedding_columns("regions" if flat.shape[1] > width else "whole", pooled.shape[1], width)
    return xp.concatenate([unit_vectors(pooled[:, part]) for part in columns], 1) @ flat.T
