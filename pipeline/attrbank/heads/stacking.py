"""Stacking: the weights by which several scores of the same labels are summed into one logit."""

from collections.abc import Sequence

import numpy as np

from attrbank.evaluation.metrics import log_odds
from attrbank.evaluation.newton import logistic_weights
from attrbank.evaluation.scores import Scores

PULL = 10.0  # towards the usual weights, which therefore stand where there are few labels


def stacking_weights(
    views: np.ndarray, labels: np.ndarray, rates: np.ndarray, usual: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a weight (≥ 0) for each of `views` (views, images, attributes) and offsets, for logits at natural rates."""
    prior, known = log_odds(rates), labels >= 0
    priors = np.broadcast_to(prior, labels.shape)[known]
    terms, least = np.vstack([views[:, known], priors, np.ones_like(priors)]), [0] * len(usual) + [-np.inf] * 2
    *weights, of_prior, constant = logistic_weights(terms, labels[known], [*usual, 1, 0], PULL, least)
    return np.array(weights, np.float32), (of_prior * prior + constant).astype(np.float32)


def stack_on_validation(
    views: np.ndarray, scores: Scores, usual: Sequence[float], least_labels: int, allowed: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Fit weights and offsets for views of the held-out images, on the `allowed` ones among those for tuning.

    The sum is label-balanced, as the linear head is. With too few labels the usual weights stand.
    """
    rows = scores.is_tuning() & allowed & scores.can_choose(least_labels)
    weights, natural = stacking_weights(views[:, rows], scores.labels[rows], scores.rates, usual)
    return weights, natural - log_odds(scores.rates)
