"""Several views of each label, weighed into one logit by weights that all attributes share."""

from collections.abc import Sequence

import numpy as np

from attrbank.evaluation.metrics import log_odds, sigmoid

PULL = 10.0  # towards the usual weights, which so stand where there are few labels


def fit_blend(
    views: np.ndarray, labels: np.ndarray, rates: np.ndarray, usual: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """For `views` (views, images, attributes): a weight for each, and an offset for each attribute.

    Together they give logits at the natural rates. No weight is negative.
    """
    from scipy.optimize import minimize

    prior, known = log_odds(rates), labels >= 0
    priors = np.broadcast_to(prior, labels.shape)[known]
    terms, targets = np.vstack([views[:, known], priors, np.ones_like(priors)]), labels[known].astype(np.float32)
    start = np.array([*usual, 1, 0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = weights.astype(np.float32) @ terms, weights - start
        loss = (np.logaddexp(0, logits) - targets * logits).sum(dtype=np.float64) + PULL / 2 * away @ away
        return loss, terms @ (sigmoid(logits) - targets) + PULL * away

    bounds = [(0, None)] * len(usual) + [(None, None)] * 2
    *weights, of_prior, constant = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
    return np.array(weights, np.float32), (of_prior * prior + constant).astype(np.float32)
