"""Linear models on features in memory: logistic regression, whitening, and the probe that stands as stage 1.

Parameters have shape (attributes, D + 1), the bias last, which is never penalised.
"""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from attrbank.bank.plan import at_most
from attrbank.core.labels import TRAIN, label_counts
from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.metrics import sigmoid, usable_rates
from attrbank.settings.schema import Reweighting

SAMPLE = 10_000  # images are enough to fit a whitening or a blend on
LEAST_VARIANCE = 1e-6  # of the first axis's; anything smaller is rounding

PROBE_IMAGES = 20_000
PROBE_PENALTY = 3e-3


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


def fit_logistic(
    loss: LogisticLoss, penalty: float | np.ndarray, start: np.ndarray | None = None, iterations: int = 200
) -> tuple[np.ndarray, bool]:
    """Minimise loss + Σ penalty × weight² by L-BFGS. Return the parameters, and whether it converged.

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
    return (found.x.reshape(loss.shape) * unit).astype(loss.features.dtype), bool(found.success)


def whitening(features: np.ndarray, width: int, power: float) -> np.ndarray:
    """Fit parameters (at most `width`, D + 1), the bias last, with which `linear` projects.

    Each dimension is standardised, and each principal axis then divided by its variance to the `power`.
    """
    from scipy.linalg import eigh

    units = Standardiser.of(features)
    standard = units.apply(features)
    is_wide = len(standard) < standard.shape[1]  # then the products of the images are the smaller matrix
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
    rates = usable_rates(rates)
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


def probe_sample(split: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the training images that a probe is fitted on."""
    return at_most(np.flatnonzero(split == TRAIN), PROBE_IMAGES, [seed])


def fit_probe(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a probe, and return its parameters (attributes, M + 1), the bias last."""
    units = Standardiser.of(features)
    parameters, converged = fit_logistic(LogisticLoss(units.apply(features), labels, balanced=False), PROBE_PENALTY)
    if not converged:
        log.warning("The linear probe that stands as stage 1 has not converged, so its metrics may be too low.")
    return units.to_original(parameters)


def refit_units(features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the centre and spread (attributes, M) by which a refit standardises these features.

    The centre is midway between an attribute's two classes, where a balanced classifier's boundary will pass.
    """
    weights = LogisticLoss(features, labels, balanced=True).weights
    centre = weights @ features / np.maximum(weights.sum(axis=1, keepdims=True), 0.5)
    return centre, np.tile(Standardiser.of(features).std, (len(centre), 1))


@dataclass(frozen=True)
class Probe:
    """All in a bank of shared features that depends on the labels, but for its rows."""

    parameters: np.ndarray
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray) -> "Probe":
        with threadpool_limits(1, "blas"):  # so that `relabel` repeats the rounding, whatever its threads
            return cls(fit_probe(features, labels), *refit_units(features, labels))

    def logits(self, features: np.ndarray) -> np.ndarray:
        with threadpool_limits(1, "blas"):
            return np.ascontiguousarray(linear(self.parameters, features))
