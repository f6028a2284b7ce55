"""Probabilities at real label rates: Platt scaling per attribute, fitted on validation."""

import numpy as np

from attrbank.core.labels import LEAST_LABELS, VAL, label_counts
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.evaluation.scores import Scores

BINS = 10
LEAST_IMAGES = 15  # of validation, labelled or not, for their mean probability to be informative
LEAST_SLOPE = 0.01  # a calibration must keep the order of the logits


def calibration_on_validation(scores: Scores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit each attribute's slope and intercept, and return with them whether it had enough labels for that.

    One that has not keeps slope 1, and is shifted until its mean probability is its training rate. With too few images
    even for that, the balance of the draws is undone.
    """
    logits, labels = scores.logits[scores.split == VAL].astype(np.float64), scores.labels[scores.split == VAL]
    enough = label_counts(labels).min(axis=1) >= LEAST_LABELS
    if len(logits) < LEAST_IMAGES and not enough.any():
        return np.ones(len(enough)), log_odds(scores.rates).astype(np.float64), enough
    lines = [
        platt(values[truth >= 0], truth[truth >= 0]) if fits else (1, _shift_to(rate, values))
        for values, truth, rate, fits in zip(logits.T, labels.T, scores.rates, enough, strict=True)
    ]
    slope, intercept = np.array(lines, np.float64).T
    return slope, intercept, enough


def platt(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit the slope and intercept that turn these scores into the logits of these 0/1 labels."""
    from scipy.optimize import minimize

    positives = int(labels.sum())
    # Platt's softened targets keep the fit finite where the two classes do not overlap.
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (len(labels) - positives + 2))

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logits = line[0] * scores + line[1]
        errors = sigmoid(logits) - targets
        return np.mean(np.logaddexp(0, logits) - targets * logits), np.array([np.mean(errors * scores), errors.mean()])

    bounds = [(LEAST_SLOPE, None), (None, None)]
    return minimize(loss, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10).x


def _shift_to(rate: float, scores: np.ndarray) -> float:
    from scipy.optimize import brentq

    if not 0 < rate < 1:
        return 0.0
    reach = np.abs(scores).max() + 30
    return brentq(lambda shift: sigmoid(scores + shift).mean() - rate, -reach, reach)


def reliability(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the known labels, their summed probability and the positives in each of ten equal bins."""
    known = labels >= 0
    bins = np.minimum((probabilities[known] * BINS).astype(np.intp), BINS - 1)
    counts, expected, found = (np.bincount(bins, each, BINS) for each in (None, probabilities[known], labels[known]))
    return counts, expected, found


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """Compute the expected calibration error in percent, averaged over the attributes with a known label."""
    errors = []
    for index in np.flatnonzero((labels >= 0).any(axis=0)):
        counts, expected, found = reliability(probabilities[:, index], labels[:, index])
        errors.append(np.abs(expected - found).sum() / counts.sum())
    return 100 * float(np.mean(errors)) if errors else None
