"""mA against F1 as the thresholds slide. Heads that only shift their thresholds share one curve."""

from itertools import pairwise

import numpy as np

from attrbank.evaluation.decisions import decide
from attrbank.evaluation.metrics import log_odds, mean_accuracy_and_f1
from attrbank.evaluation.scores import Scores

SHARES = np.linspace(-1.5, 1.5, 61)


def sliding_curve(scores: Scores, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(mA, F1) with each share of the prior shift applied, from fewer rare yeses to more."""
    part, labels, odds = np.asfortranarray(logits[rows]), np.asfortranarray(scores.labels[rows]), log_odds(scores.rates)
    return np.array([mean_accuracy_and_f1(decide(part, share * odds, scores.exclusive), labels) for share in SHARES])


def accuracy_at(curve: np.ndarray, f1: float) -> float | None:
    """The curve's mA where, past its peak, F1 falls to `f1`; None if it never passes there."""
    for (left_accuracy, left), (right_accuracy, right) in pairwise(curve[curve[:, 1].argmax() :].tolist()):
        if left >= f1 >= right and left > right:
            return left_accuracy + (right_accuracy - left_accuracy) * (left - f1) / (left - right)
    return None
