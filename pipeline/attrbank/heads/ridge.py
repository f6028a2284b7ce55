"""Ridge regression from pooled features to labels, which keeps no row of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.bank.plan import at_most
from attrbank.core.labels import positive_rates
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.heads.embedding import blocks
from attrbank.heads.logistic import Standardiser

PENALTY = 0.6  # for features of unit length
UNIT_IMAGES = 2048
MOSTLY_KNOWN = 0.9  # from this share of the labelled images, an attribute's few unknowns count as its rate


def scaled_targets(labels: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Centre and scale labels, so that one blend suits rare attributes too. Unknown ones become 0."""
    return (np.where(labels >= 0, labels - rates, 0) / np.sqrt(rates * (1 - rates))).astype(np.float32)


def unit_length(features: np.ndarray) -> Standardiser:
    """Return the units in which these features are standardised, and have a mean squared length of 1."""
    units = Standardiser.of(features)
    return Standardiser(units.mean, units.std * np.float32(features.shape[1] ** 0.5))


@dataclass(frozen=True)
class UnitFeatures:
    """Some columns of the pooled features, standardised and scaled to about unit length."""

    pooled: StoredArray
    columns: slice
    units: Standardiser

    @classmethod
    def of(cls, pooled: StoredArray, columns: slice, train: np.ndarray) -> "UnitFeatures":
        sample = pooled.take(at_most(train, UNIT_IMAGES, [0]))[:, columns]
        return cls(pooled, columns, unit_length(sample.astype(np.float32)))

    def take(self, images: np.ndarray) -> np.ndarray:
        """Return the float32 rows of sorted images."""
        return self.units.apply(self.pooled.take(images)[:, self.columns].astype(np.float32))

    def scores(self, parameters: np.ndarray, images: np.ndarray) -> np.ndarray:
        """Score images by parameters (attributes, D + 1) in these units."""
        parts = (self.take(images[part]) @ parameters[:, :-1].T for part in blocks(len(images)))
        return np.concatenate([np.empty((0, len(parameters)), np.float32), *parts]) + parameters[:, -1]


def fit_ridge_regression(features: UnitFeatures, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit parameters (attributes, D + 1) in the features' units. An image of weight 0 takes no part."""
    labels = np.where(weights[:, None] > 0, labels, -1)
    targets = scaled_targets(labels, sigmoid(log_odds(positive_rates(labels))))  # a half for a single class
    parameters = np.zeros((labels.shape[1], len(features.units.mean) + 1), np.float32)
    for images, attributes in by_known_images(labels >= 0, MOSTLY_KNOWN):
        parameters[attributes] = _solve(features, images, targets[np.ix_(images, attributes)], weights[images])
    return parameters


def by_known_images(known: np.ndarray, enough: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield images, with the attributes that one solve on them serves. Those known on `enough` share all."""
    labelled = known.any(axis=1, keepdims=True)
    patterns = np.where(known.sum(axis=0) >= enough * labelled.sum(), labelled, known)
    groups: dict[bytes, list[int]] = {}
    for attribute in np.flatnonzero(patterns.any(axis=0)).tolist():
        groups.setdefault(patterns[:, attribute].tobytes(), []).append(attribute)
    return ((np.flatnonzero(patterns[:, group[0]]), np.array(group)) for group in groups.values())


def _solve(features: UnitFeatures, images: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By the images' products with each other or by the features', whichever are fewer."""
    from scipy.linalg import cho_factor, cho_solve
    from scipy.linalg.blas import ssyrk

    def solved(products: np.ndarray, right: np.ndarray) -> np.ndarray:
        products[np.diag_indices_from(products)] += PENALTY
        return cho_solve(cho_factor(products, overwrite_a=True, check_finite=False), right, check_finite=False)

    dim, roots, total = len(features.units.mean), np.sqrt(weights)[:, None], weights.sum()
    mean_target = weights @ targets / total
    targets = (targets - mean_target) * roots
    if len(images) <= dim:
        rows = features.take(images)
        mean = weights @ rows / total
        rows = (rows - mean) * roots
        slopes = rows.T @ solved(ssyrk(1, rows.T, trans=1), targets)
    else:
        products, sums = np.zeros((dim, dim), np.float32, order="F"), np.zeros((dim, 1 + targets.shape[1]), np.float32)
        for part in blocks(len(images)):
            rows = features.take(images[part]) * roots[part]
            ssyrk(1, rows.T, 1, products, overwrite_c=1)
            sums += rows.T @ np.hstack([roots[part], targets[part]])
        mean = sums[:, 0] / total
        ssyrk(-total, mean[:, None], 1, products, overwrite_c=1)
        slopes = solved(products, sums[:, 1:])
    return np.column_stack([slopes.T, mean_target - mean @ slopes])
