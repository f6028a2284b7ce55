"""Features of any size within the range of float16."""

import numpy as np

from attrbank.bank.quantise import FLOAT16_MAX, Quantiser

SMALLEST_STEP = float(np.finfo(np.float16).smallest_subnormal)
RELATIVE_STEP = float(np.finfo(np.float16).eps)
FEWEST_LEVELS = 64


def rescaling(low: np.ndarray, high: np.ndarray) -> Quantiser | None:
    """What brings each dimension within -1 to 1, or None where float16 holds the features as they are.

    It does not if any is too large, or if most dimensions span few of its steps, being tiny or far from 0.
    """
    half_span, peak = high / 2 - low / 2, np.maximum(-low, high)
    levels = 2 * (half_span / np.maximum(peak * RELATIVE_STEP, SMALLEST_STEP))[half_span > 0]
    if peak.max() <= FLOAT16_MAX and not (len(levels) and np.median(levels) < FEWEST_LEVELS):
        return None
    return Quantiser(np.where(half_span > 0, half_span, 1).astype(np.float32), low + half_span, "float16")
