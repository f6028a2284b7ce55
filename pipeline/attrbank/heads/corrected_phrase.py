"""One attribute from no labels to all: its phrase's score is the prior, and a ridge regression fits what that leaves.

Each label is also predicted without its person's labels. Those predictions choose the phrase's weight, and calibrate.
"""

from dataclasses import dataclass

import numpy as np

from attrbank.evaluation.newton import logistic_weights
from attrbank.heads.ridge import PENALTY

USUAL_WEIGHT, USUAL_WEIGHT_LABELS = 0.3, 30  # a phrase's weight, and the number of labels that this belief is worth
# The slope and intercept from a standardised score to a logit, before any answer, and how far off each may be.
GUESSED_LINE, LINE_SPREAD = np.array([1.5, -2.0]), np.array([0.7, 2.0])
LEAST_SLOPE = 0.05


class CrossValidatedRidge:
    """A ridge regression on some labelled images, which any attributes that have just those labels can share."""

    def __init__(self, features: np.ndarray, weights: np.ndarray, people: np.ndarray) -> None:
        self.features = features
        self.inverse = np.linalg.inv(features @ features.T + 1 + np.diag(PENALTY / weights))  # the 1 is an intercept
        order = np.argsort(people, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(people[order])) + 1)
        self.groups = [group for group in groups if len(group) > 1]

    def held_out_residuals(self, targets: np.ndarray) -> np.ndarray:
        """Return exactly what a fit without an image's person leaves of its targets (images, attributes)."""
        duals = self.inverse @ targets
        residuals = duals / np.diag(self.inverse)[:, None]
        for group in self.groups:
            residuals[group] = np.linalg.solve(self.inverse[np.ix_(group, group)], duals[group])
        return residuals

    def parameters(self, targets: np.ndarray) -> np.ndarray:
        """Return (attributes, D + 1), the bias last."""
        duals = self.inverse @ targets
        return np.column_stack([duals.T @ self.features, duals.sum(axis=0)])


@dataclass(frozen=True)
class Corrected:
    phrase_weights: np.ndarray  # (attributes,)
    parameters: np.ndarray  # (attributes, D + 1)
    held_out: np.ndarray  # (images, attributes): the labelled images' scores, each without its person's labels


def correct_phrases(ridge: CrossValidatedRidge, scores: np.ndarray, labels: np.ndarray) -> Corrected:
    """Fit the ridge's images' 0/1 labels, from their phrases' standardised scores. Both are (images, attributes)."""
    rates = (labels.sum(axis=0) + 1) / (len(labels) + 2)
    targets = ((labels - rates) / np.sqrt(rates * (1 - rates))).astype(np.float32)
    # The held-out error is quadratic in the weight, so its minimum needs no search.
    of_targets, of_scores = ridge.held_out_residuals(targets), ridge.held_out_residuals(scores)
    agreement = (of_targets * of_scores).sum(axis=0) + USUAL_WEIGHT_LABELS * USUAL_WEIGHT
    weights = np.maximum(agreement / (np.square(of_scores).sum(axis=0) + USUAL_WEIGHT_LABELS), 0)
    return Corrected(weights, ridge.parameters(targets - weights * scores), targets - of_targets + weights * of_scores)


def calibrated_line(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the likeliest slope and intercept from standardised scores to logits. With no label, the guessed ones."""
    terms = np.stack([scores, np.ones_like(scores)])
    slope, intercept = logistic_weights(terms, labels, GUESSED_LINE, LINE_SPREAD**-2)
    return np.array([max(slope, LEAST_SLOPE), intercept])
