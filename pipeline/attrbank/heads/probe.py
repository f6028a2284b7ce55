"""A linear probe at the natural label rates, which stands as stage 1 for features that no label has shaped."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from attrbank.bank.plan import at_most
from attrbank.core.labels import TRAIN
from attrbank.core.log import log
from attrbank.heads.logistic import LogisticLoss, Standardiser, fit_ridge, linear

PROBE_IMAGES = 20_000
PROBE_PENALTY = 3e-3


def probe_sample(split: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return the training images that a probe is fitted on."""
    return at_most(np.flatnonzero(split == TRAIN), PROBE_IMAGES, [seed])


def fit_probe(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit a probe, and return its parameters (attributes, M + 1), the bias last."""
    units = Standardiser.of(features)
    parameters, converged = fit_ridge(LogisticLoss(units.apply(features), labels, balanced=False), PROBE_PENALTY)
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
