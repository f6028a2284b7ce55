"""What phrases say of images with no label: where each one looks, how it ranks them, and which get a yes."""

from dataclasses import dataclass

import numpy as np

from attrbank.heads.classifiers.words import cosines, phrase_logits

BEST_PERCENTILE, TEMPERATURE = 97, 0.002  # a phrase looks at the region in which its best images match it best
LEAST_REGION_WEIGHT = 0.01
LOGITS_PER_COSINE = 150
# With no plain phrase to beat, these are the slope and intercept from a standardised score to a logit.
GUESSED_LINE = np.array([1.5, -1.45])


@dataclass(frozen=True)
class PhraseScores:
    regions: np.ndarray  # (attributes, regions): the weights with which each phrase looks at them
    tensors: dict[str, np.ndarray]  # those of `phrase_logits`

    @classmethod
    def of(cls, pooled: np.ndarray, vectors: np.ndarray, plain: np.ndarray | None, regions: int) -> "PhraseScores":
        """Place the phrases' `vectors` (attributes, E) on a random sample of images' `pooled` features.

        An attribute with no phrase has a vector of zeros. `plain` is the vector that a phrase must beat for a yes.
        """
        found = np.stack([cosines(pooled, vectors[:, None] * own[:, None]) for own in np.eye(regions, dtype="f4")], 2)
        best = np.percentile(found, BEST_PERCENTILE, axis=0) / TEMPERATURE
        weights = np.exp(best - best.max(axis=1, keepdims=True))
        weights[weights < LEAST_REGION_WEIGHT] = 0
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        phrases, scores = weights[:, :, None] * vectors[:, None], (found * weights).sum(axis=2)
        if plain is None:
            slopes = GUESSED_LINE[0] / np.where(scores.std(axis=0) > 0, scores.std(axis=0), 1)
            biases = GUESSED_LINE[1] - slopes * scores.mean(axis=0)
            return cls(weights, {"phrases": slopes[:, None, None] * phrases, "phrase_bias": biases})
        margins = (phrases - weights[:, :, None] * plain) * vectors.any(axis=1)[:, None, None]
        biases = (cosines(pooled, margins) - scores).mean(axis=0)
        tensors = {"phrases": phrases, "margins": margins, "phrase_bias": biases}
        return cls(weights, {name: LOGITS_PER_COSINE * tensor for name, tensor in tensors.items()})

    def logits(self, pooled: np.ndarray) -> np.ndarray:
        """Return the logits (images, attributes) that a head with no labels gives."""
        return phrase_logits(self.tensors, pooled, np)
