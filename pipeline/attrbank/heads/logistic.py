"""Linear models on features held in memory: logistic regression, whitening and class weights.

Parameters have shape (attributes, D + 1), the bias last, which is never penalised.
"""

from dataclasses import dataclass

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import label_counts
from attrbank.evaluation.metrics import sigmoid
from attrbank.settings.schema import Reweighting

SAMPLE = 10_000  # images are enough to fit a whitening or a blend on
LEAST_VARIANCE = 1e-6  # of the first axis's; anything smaller is rounding


@dataclass(frozen=True)
class Standardiser:
    """Scales features to zero mean and unit variance, and converts parameters between the two units."""

    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray) -> "Standardiser":
        mean, std = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
        # A constant dimension must stay at zero, not have its rounding errors blown up.
        std = np.where(std > 1e-6 * np.abs(mean), std, np.maximum(np.abs(mean), 1))
        return cls(mean.astype(np.float32), std.astype(np.float32))

    def apply(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean) / self.std

    def to_original(self, parameters: np.ndarray) -> np.ndarray:
        """Parameters for the features themselves, from those for standardised features."""
        weights = parameters[..., :-1] / self.std
        return np.concatenate([weights, parameters[..., -1:] - (weights @ self.mean)[..., None]], axis=-1)

    def to_standard(self, parameters: np.ndarray) -> np.ndarray:
        weights = parameters[..., :-1]
        return np.concatenate([weights * self.std, parameters[..., -1:] + (weights @ self.mean)[..., None]], axis=-1)


class LogisticLoss:
    """The logistic loss, averaged over images and summed over attributes. Unknown labels have no weight.

    Balanced, an attribute's positives and negatives each carry half of its weight.
    """

    def __init__(self, features: np.ndarray, labels: np.ndarray, balanced: bool) -> None:
        self.features, dtype = features, features.dtype
        counts = label_counts(labels)
        shares = 2 * counts if balanced else np.repeat(counts.sum(axis=1, keepdims=True), 2, axis=1)
        per_class = 1 / np.maximum(shares, 1)
        self.targets = np.ascontiguousarray((labels == 1).T, dtype)
        self.weights = np.ascontiguousarray(
            ((labels == 0) * per_class[:, 0] + (labels == 1) * per_class[:, 1]).T, dtype
        )
        self.shape = (labels.shape[1], features.shape[1] + 1)

    def logits(self, parameters: np.ndarray) -> np.ndarray:
        """Shape (attributes, images)."""
        return linear(parameters.astype(self.features.dtype), self.features).T

    def value(self, logits: np.ndarray) -> float:
        losses = np.log1p(np.exp(-np.abs(logits))) + np.maximum(logits, 0) - self.targets * logits
        return float((self.weights * losses).sum(dtype=np.float64))

    def gradient(self, logits: np.ndarray) -> np.ndarray:
        slopes = self.weights * (sigmoid(logits) - self.targets)
        return np.concatenate([slopes @ self.features, slopes.sum(axis=1, keepdims=True)], axis=1)


def linear(parameters: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Compute logits of shape (images, attributes), laid out an attribute at a time."""
    return (parameters[:, :-1] @ features.T + parameters[:, -1:]).T


def fit_ridge(
    loss: LogisticLoss, penalty: float | np.ndarray, start: np.ndarray | None = None, iterations: int = 200
) -> tuple[np.ndarray, bool]:
    """Minimise loss + Σ penalty × weight² by L-BFGS. Return the parameters, and whether it converged in time.

    `penalty` is a number, or an array with one for each weight.
    """
    from scipy.optimize import minimize

    ridge = np.zeros(loss.shape)
    ridge[:, :-1] = penalty
    # Penalties may span many orders of magnitude; in these units every variable has about the same curvature.
    unit = 1 / np.sqrt(0.25 + 2 * ridge)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(loss.shape) * unit
        logits = loss.logits(parameters)
        gradient = (loss.gradient(logits) + 2 * ridge * parameters) * unit
        return loss.value(logits) + float((ridge * parameters**2).sum()), gradient.ravel()

    first = np.zeros(loss.shape) if start is None else start / unit
    precision = np.finfo(loss.features.dtype).eps ** 0.75
    options = {"maxiter": iterations, "ftol": precision, "gtol": precision}
    found = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
    return (found.x.reshape(loss.shape) * unit).astype(loss.features.dtype), found.nit < iterations


def whitening(features: np.ndarray, width: int, power: float) -> np.ndarray:
    """Fit parameters (at most `width`, D + 1), the bias last, with which `linear` projects.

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

    axes: np.ndarray  # as `whitening` returns them

    def apply(self, features: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(linear(self.axes, features))

    def to_original(self, parameters: np.ndarray) -> np.ndarray:
        original = parameters[:, :-1] @ self.axes
        original[:, -1] += parameters[:, -1]
        return original


def class_weights(kind: Reweighting, rates: np.ndarray, gamma: float = 1.0, rho: float = 1.0) -> np.ndarray:
    """Compute class weights (attributes, 2), negative then positive, for these training rates of positives.

    `gamma` blends `li` as in the paper's Appendix D.2, and `rho` is the exponent of `disalign`.
    """
    # With a single class there is nothing to balance, and the formulas would divide by zero.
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
