"""What phrases say of images with no label: where each one looks, how it ranks them, and which get a yes."""

from dataclasses import dataclass

import numpy as np

from attrbank.heads.classifiers.words import cosines, phrase_logits
from attrbank.heads.logistic import Standardiser
from attrbank.heads.ridge import ridge_regression, unit_length

# A phrase looks at the region in which its best images match it best. A lower percentile misses a rare colour's.
BEST_PERCENTILE, TEMPERATURE = 98, 0.002
LEAST_REGION_WEIGHT = 0.01
LOGITS_PER_COSINE = 150
# With no plain phrase to beat, these are the slope and intercept from a standardised score to a logit.
GUESSED_LINE = np.array([1.5, -1.45])


@dataclass(frozen=True)
class PhraseScores:
    regions: np.ndarray  # (attributes, regions): the weights with which each phrase looks at them
    tensors: dict[str, np.ndarray]  # those of `phrase_logits`

    @classmethod
    def of(
        cls, pooled: np.ndarray, vectors: np.ndarray, plain: np.ndarray | None, columns: list[slice]
    ) -> "PhraseScores":
        """Place the phrases' `vectors` (attributes, E) on a random sample of images' `pooled` features.

        An attribute with no phrase has a vector of zeros. `plain` is the vector that a phrase must beat for a yes, and
        `columns` hold each region's embedding.
        """
        found = np.stack([cosines(pooled[:, region], vectors) for region in columns], axis=2)
        best = np.percentile(found, BEST_PERCENTILE, axis=0) / TEMPERATURE
        weights = np.exp(best - best.max(axis=1, keepdims=True))
        weights[weights < LEAST_REGION_WEIGHT] = 0
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        phrases, own = weights[:, :, None] * vectors[:, None], (found * weights).sum(axis=2)
        smoothing = _smoothing(pooled, general_columns(columns), own)
        scores = Standardiser.of(own + pooled @ smoothing.T)
        tensors = {"phrases": phrases, "smoothing": smoothing, "phrase_bias": -scores.mean}
        if plain is None:
            tensors = scaled(tensors, GUESSED_LINE[0] / scores.std)
            return cls(weights, tensors | {"phrase_bias": tensors["phrase_bias"] + GUESSED_LINE[1]})
        has_phrase = np.reshape(vectors.any(axis=1), (-1, 1, 1))
        margins = LOGITS_PER_COSINE * (phrases - weights[:, :, None] * plain) * has_phrase
        logits = cosines(pooled, margins)  # the scores take their mean and spread
        tensors = scaled(tensors, logits.std(axis=0) / scores.std)
        return cls(weights, tensors | {"phrase_bias": tensors["phrase_bias"] + logits.mean(axis=0), "margins": margins})

    def logits(self, pooled: np.ndarray) -> np.ndarray:
        """Return the logits (images, attributes) that a head with no labels gives."""
        return phrase_logits(self.tensors, pooled, np)


def general_columns(columns: list[slice]) -> slice:
    """Return the columns of a pooled feature that come before those of the regions."""
    return slice(columns[1].start if len(columns) > 1 else None)


def scaled(tensors: dict[str, np.ndarray], factors: np.ndarray) -> dict[str, np.ndarray]:
    """Multiply each attribute's part of every tensor by its factor."""
    return {name: (tensor.T * factors).T for name, tensor in tensors.items()}


def _smoothing(pooled: np.ndarray, general: slice, scores: np.ndarray) -> np.ndarray:
    """Return weights (attributes, D) that favour images like a phrase's best, with as much say as its scores."""
    units, targets = unit_length(pooled[:, general]), Standardiser.of(scores).apply(scores).clip(min=0)
    ridge = ridge_regression(units.apply(pooled[:, general]), targets, np.ones(len(pooled), np.float32))
    weights = np.zeros((scores.shape[1], pooled.shape[1]), np.float32)
    weights[:, general] = units.to_original(ridge.parameters)[:, :-1]
    return weights * (scores.std(axis=0) / Standardiser.of(pooled @ weights.T).std)[:, None]
