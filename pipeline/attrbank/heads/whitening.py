"""A projection that evens out the principal axes of training features. It uses no label."""

from dataclasses import dataclass

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.heads.logistic import Standardiser, linear

SAMPLE = 10_000  # images are enough to fit it on
LEAST_VARIANCE = 1e-6  # of the first axis's; anything smaller is rounding


def whitening(features: np.ndarray, width: int, power: float) -> np.ndarray:
    """Parameters (at most `width`, D + 1), the bias last, with which `linear` projects.

    Each dimension is standardised, and each principal axis then divided by its variance to the `power`.
    """
    from scipy.linalg import eigh

    units = Standardiser.of(features)
    standard = units.apply(features)
    is_wide = len(standard) < standard.shape[1]  # then the images' own products are the smaller matrix
    products = standard @ standard.T if is_wide else standard.T @ standard
    sums, vectors = eigh(products, overwrite_a=True, driver="evd")
    kept = np.flatnonzero(sums > LEAST_VARIANCE * sums[-1])[::-1][:width]
    if not len(kept):
        raise AttrbankError("All training images have the same features, so nothing can be learnt from them.")
    axes = vectors[:, kept].T
    if is_wide:
        axes = axes @ standard / np.sqrt(sums[kept, None])
    weights = axes / (sums[kept, None] / len(standard)) ** power
    return units.to_original(np.column_stack([weights, np.zeros(len(kept))]).astype(np.float32))


@dataclass(frozen=True)
class Projection:
    """Serves as a `Standardiser` does, for classifiers that are fitted on projected features."""

    axes: np.ndarray  # as `whitening` gives them

    def apply(self, features: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(linear(self.axes, features))

    def to_original(self, parameters: np.ndarray) -> np.ndarray:
        original = parameters[:, :-1] @ self.axes
        original[:, -1] += parameters[:, -1]
        return original
