"""Logistic regression on a few terms by Newton's method, for calibrations and the weights of blends.

SciPy's optimisers take longer to import than all of a refit's such fits take to run.
"""

from collections.abc import Sequence

import numpy as np

from attrbank.core.messages import log
from attrbank.evaluation.metrics import sigmoid

MOST_STEPS = 100
TOLERANCE = 1e-10  # it stops once a step promises to lower the loss by less than this for each example
STEP_LENGTHS = 0.5 ** np.arange(60)

Numbers = np.ndarray | Sequence[float] | float  # one for each term, or one for all


def logistic_weights(
    terms: np.ndarray, targets: np.ndarray, prior: Numbers, pull: Numbers = 0.0, least: Numbers = -np.inf
) -> np.ndarray:
    """Return the weights of `terms` (terms, examples) whose sum gives the logits of `targets`, which are in 0 to 1.

    They minimise the summed logistic loss + Σ pull × (weight − prior)² / 2, and none is under its entry in `least`.
    """
    terms, weights = terms.astype(np.float64), np.array(prior, np.float64)
    centre, pulls = weights, np.broadcast_to(pull, len(weights))

    def loss(candidate: np.ndarray) -> float:
        logits = candidate @ terms
        softplus = np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0)
        return (softplus - targets * logits).sum() + pulls @ (candidate - centre) ** 2 / 2

    current = loss(weights)
    for _ in range(MOST_STEPS):
        probabilities = sigmoid(weights @ terms)
        gradient = terms @ (probabilities - targets) + pulls * (weights - centre)
        variances = np.maximum(probabilities * (1 - probabilities), 1e-12)  # saturated logits must still give a step
        hessian = (terms * variances) @ terms.T + np.diag(pulls)
        is_free = (weights > least) | (gradient < 0)  # a weight that presses against its bound stays there
        step = np.zeros(len(weights))
        step[is_free] = np.linalg.lstsq(hessian[np.ix_(is_free, is_free)], gradient[is_free], rcond=None)[0]
        if gradient @ step <= TOLERANCE * len(targets):
            return np.maximum(weights - step, least)
        for length in STEP_LENGTHS:
            candidate = np.maximum(weights - length * step, least)
            if (lower := loss(candidate)) < current:
                weights, current = candidate, lower
                break
        else:
            break
    log.warning("A calibration or a blend has not converged, so its probabilities and thresholds may be off.")
    return weights
