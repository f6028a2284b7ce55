"""What phrases say of images with no label: where each one looks, how it ranks them, and which get a yes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from attrbank.heads.classifiers.words import cosines, phrase_logits
from attrbank.heads.logistic import Projection, Standardiser, linear, whitening
from attrbank.heads.ridge import PENALTY, RidgeSystem, unit_length

# A phrase looks at the region in which its best images match it best. A lower percentile misses a rare colour's.
BEST_PERCENTILE, TEMPERATURE = 98, 0.002
LEAST_REGION_WEIGHT = 0.01
LOGITS_PER_COSINE = 150
# The whole crop's share in a margin. A small region alone is too easily taken for something that is not there.
WHOLE_SHARE = 0.25
# With no plain phrase to beat, these are the slope and intercept from a standardised score to a logit.
GUESSED_LINE = np.array([1.5, -1.45])
WHITENING_POWER = 0.25


@dataclass(frozen=True)
class RandomImages:
    """Random training images, on which phrases are placed. It keeps all that is the same for every phrase."""

    rows: np.ndarray
    pooled: np.ndarray
    columns: list[slice]  # of each region's embedding, as `embedding_columns` gives them
    _whitenings: dict[int, Projection] = field(default_factory=dict)

    @property
    def general(self) -> slice:
        """The columns of a pooled feature that come before those of the regions."""
        return slice(self.columns[1].start if len(self.columns) > 1 else None)

    @cached_property
    def units(self) -> Standardiser:
        """Those of the `general` columns."""
        return unit_length(self.pooled[:, self.general])

    def whitened(self, region: int) -> Projection:
        """Return the map that whitens a region's embeddings, and gives them a mean squared length of 1."""
        if region not in self._whitenings:
            embeddings = self.pooled[:, self.columns[region]]
            axes = whitening(embeddings, embeddings.shape[1], WHITENING_POWER)
            length = np.sqrt(np.square(linear(axes, embeddings)).sum(axis=1).mean())
            self._whitenings[region] = Projection(axes / length)
        return self._whitenings[region]

    def prepare(self, with_whitenings: bool) -> None:
        """Compute now what the first phrase would have to wait for, and what the first labels would."""
        _ = self._regression
        for region in range(len(self.columns) * with_whitenings):
            self.whitened(region)

    def smoothing(self, scores: np.ndarray) -> np.ndarray:
        """Return weights (attributes, D) that favour images like a phrase's best, with as much say as its scores."""
        features, system = self._regression
        duals = system.solve(Standardiser.of(scores).apply(scores).clip(min=0))
        weights = np.zeros((scores.shape[1], self.pooled.shape[1]), np.float32)
        weights[:, self.general] = duals.T @ features / self.units.std
        return weights * (scores.std(axis=0) / Standardiser.of(self.pooled @ weights.T).std)[:, None]

    @cached_property
    def _regression(self) -> tuple[np.ndarray, RidgeSystem]:
        features = self.units.apply(self.pooled[:, self.general])
        return features, RidgeSystem(features @ features.T + 1, PENALTY)  # the 1 stands for a bias


@dataclass(frozen=True)
class PhraseScores:
    regions: np.ndarray  # (attributes, regions): the weights with which each phrase looks at them
    tensors: dict[str, np.ndarray]  # those of `phrase_logits`

    @classmethod
    def of(cls, images: RandomImages, vectors: np.ndarray, plain: np.ndarray | None) -> "PhraseScores":
        """Place the phrases' `vectors` (attributes, E).

        An attribute with no phrase has a vector of zeros. `plain` is the vector that a phrase must beat for a yes.
        """
        pooled = images.pooled
        found = np.stack([cosines(pooled[:, region], vectors) for region in images.columns], axis=2)
        best = np.percentile(found, BEST_PERCENTILE, axis=0) / TEMPERATURE
        weights = np.exp(best - best.max(axis=1, keepdims=True))
        weights[weights < LEAST_REGION_WEIGHT] = 0
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        phrases, own = weights[:, :, None] * vectors[:, None], (found * weights).sum(axis=2)
        smoothing = images.smoothing(own)
        scores = Standardiser.of(own + pooled @ smoothing.T)
        tensors = {"phrases": phrases, "smoothing": smoothing, "phrase_bias": -scores.mean}
        if plain is None:
            tensors = scaled(tensors, GUESSED_LINE[0] / scores.std)
            return cls(weights, tensors | {"phrase_bias": tensors["phrase_bias"] + GUESSED_LINE[1]})
        shares = (1 - WHOLE_SHARE) * weights * vectors.any(axis=1, keepdims=True)
        shares[:, 0] += WHOLE_SHARE * vectors.any(axis=1)
        margins = LOGITS_PER_COSINE * shares[:, :, None] * (vectors - plain)[:, None]
        logits = cosines(pooled, margins)  # the scores take their mean and spread
        tensors = scaled(tensors, logits.std(axis=0) / scores.std)
        return cls(weights, tensors | {"phrase_bias": tensors["phrase_bias"] + logits.mean(axis=0), "margins": margins})

    def logits(self, pooled: np.ndarray) -> np.ndarray:
        """Return the logits (images, attributes) that a head with no labels gives."""
        return phrase_logits(self.tensors, pooled, np)


def scaled(tensors: dict[str, np.ndarray], factors: np.ndarray) -> dict[str, np.ndarray]:
    """Multiply each attribute's part of every tensor by its factor."""
    return {name: (tensor.T * factors).T for name, tensor in tensors.items()}
