"""Features of any size within the range of float16."""

import numpy as np

from attrbank.bank.quantise import FLOAT16_MAX, Quantiser

SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)


def rescaling(low: np.ndarray, high: np.ndarray) -> Quantiser | None:
    """What brings each dimension within -1 to 1, or None where float16 holds the features as they are."""
    if SMALLEST_NORMAL * 16 <= np.maximum(-low, high).max() <= FLOAT16_MAX or not (high > low).any():
        return None
    half_span = high / 2 - low / 2
    return Quantiser(np.where(half_span > 0, half_span, 1).astype(np.float32), low + half_span, "float16")
