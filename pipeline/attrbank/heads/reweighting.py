"""Loss weights for the two sides of each attribute, shared by stage 1 and refit."""

import numpy as np

from attrbank.settings.types import Reweighting


def side_weights(kind: Reweighting, rates: np.ndarray, gamma: float = 1.0, rho: float = 1.0) -> np.ndarray:
    """Weights of shape (attributes, 2), negative then positive, for these training rates of positives.

    `gamma` blends `li` as in the paper's Appendix D.2, and `rho` is the exponent of `disalign`.
    """
    # With one side absent there is nothing to balance, and the formulas would divide by zero.
    rates = np.where((rates > 0) & (rates < 1), rates, 0.5)
    frequency = np.stack([1 - rates, rates], axis=1)
    if kind == "li":
        weights = np.exp(0.5 - gamma * (frequency - 0.5))
    elif kind == "tan":
        weights = np.sqrt(1 / (2 * frequency))
    elif kind == "disalign":
        weights = frequency**-rho
        weights /= weights.mean(axis=1, keepdims=True)
    else:
        weights = np.ones_like(frequency)
    return weights.astype(np.float32)
