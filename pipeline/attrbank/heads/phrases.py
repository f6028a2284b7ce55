"""Attributes from no labels to all: a phrase's score is the prior of a ridge regression on the labels.

It works on arrays in memory, so a new answer counts without a new bank.
"""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.plan import at_most
from attrbank.evaluation.newton import logistic_weights
from attrbank.heads.classifiers.words import cosines
from attrbank.heads.logistic import Standardiser, linear
from attrbank.heads.ridge import USUAL_PRIOR_WEIGHT, by_known_images, ridge_regression, scaled_targets, unit_length

MOST_LABELLED = 6000  # images of one ridge regression
# The slope and intercept from a standardised score to a logit, before any answer, and how far off each may be.
GUESSED_LINE, LINE_SPREAD = np.array([1.5, -2.0]), np.array([0.7, 2.0])
LEAST_SLOPE = 0.05


@dataclass(frozen=True)
class PhraseFit:
    """The tensors of a `Words` classifier, and its logits on a random sample of images."""

    tensors: dict[str, np.ndarray]
    logits: np.ndarray  # those of a labelled image come from a ridge regression without its person
    phrase_weights: np.ndarray

    def rescaled(self, slopes: np.ndarray, intercepts: np.ndarray) -> "PhraseFit":
        """Return it with each attribute's logits put through a line."""
        tensors = {name: slopes[:, None] * self.tensors[name] for name in ("weight", "phrases")}
        tensors["bias"] = slopes * self.tensors["bias"] + intercepts
        return PhraseFit(tensors, slopes * self.logits + intercepts, self.phrase_weights)


def fit_phrases(
    pooled: np.ndarray,
    vectors: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    people: np.ndarray,
    sample: np.ndarray,
) -> PhraseFit:
    """Correct the phrases' `vectors` (attributes, E) by the `labels`, and calibrate on held-out scores.

    `pooled`, `labels`, `weights` and `people` have a row for each image. `sample` lists the rows that were drawn at
    random, on which scores are standardised. An attribute with no phrase has a vector of zeros.
    """
    scores, has_phrase = cosines(pooled, vectors), vectors.any(axis=1)
    units, score_units = unit_length(pooled[sample]), Standardiser.of(scores[sample])
    features, scores = units.apply(pooled), score_units.apply(scores)
    phrase_weights = np.full(len(vectors), USUAL_PRIOR_WEIGHT, np.float32)
    parameters, held_out = np.zeros((len(vectors), features.shape[1] + 1), np.float32), np.full(labels.shape, np.nan)
    for labelled, columns in by_known_images(labels >= 0):
        rows = at_most(labelled, MOST_LABELLED, [0])
        cells = np.ix_(rows, columns)
        targets = scaled_targets(labels[cells], rates=(labels[cells].sum(axis=0) + 1) / (len(rows) + 2))
        ridge = ridge_regression(features[rows], targets, weights[rows], people[rows], prior=scores[cells])
        parameters[columns], phrase_weights[columns] = ridge.parameters, ridge.prior_weights
        held_out[cells] = ridge.held_out
    phrase_weights *= has_phrase

    original, per_cosine = units.to_original(parameters), phrase_weights / score_units.std
    tensors = {"weight": original[:, :-1], "bias": original[:, -1] - per_cosine * score_units.mean}
    tensors["phrases"] = per_cosine[:, None] * vectors
    logits = np.where(np.isnan(held_out), linear(parameters, features) + phrase_weights * scores, held_out)[sample]

    spread, is_scored = Standardiser.of(logits), ~np.isnan(held_out)
    per_attribute = zip(spread.apply(held_out).T, labels.T, is_scored.T, strict=True)
    slopes, intercepts = np.transpose([calibrated_line(found[rows], true[rows]) for found, true, rows in per_attribute])
    slopes = slopes / spread.std
    return PhraseFit(tensors, logits, phrase_weights).rescaled(slopes, intercepts - slopes * spread.mean)


def calibrated_line(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the likeliest slope and intercept from standardised scores to logits. With no label, the guessed ones."""
    terms = np.stack([scores, np.ones_like(scores)])
    slope, intercept = logistic_weights(terms, labels, GUESSED_LINE, LINE_SPREAD**-2)
    return np.array([max(slope, LEAST_SLOPE), intercept])
