"""Ridge regression on arrays in memory: linear with an optional prior, or on any kernel.

Each image can also be predicted exactly as a fit without its person would predict it, at the cost of one fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from attrbank.heads.embedding import blocks
from attrbank.heads.logistic import Standardiser

PENALTY = 0.6  # for features of unit length
UNIT_IMAGES = 2048  # are enough to measure the features' units on
USUAL_PRIOR_WEIGHT, USUAL_PRIOR_LABELS = 0.3, 30  # a prior's weight, and the number of labels that this belief is worth
SMALL_SYSTEM = 300  # rows up to which NumPy solves a system in less time than SciPy takes to import


class Matrix(Protocol):
    """An array (images, D), or a stand-in that reads its rows only as they are sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Ridge:
    """Its scores are `linear(parameters, features) + prior_weights * prior`."""

    parameters: np.ndarray  # (attributes, D + 1), the bias last
    prior_weights: np.ndarray  # (attributes,)
    held_out: np.ndarray | None = None  # (images, attributes): each image's scores by a fit without its person


@dataclass(frozen=True)
class KernelRidge:
    """A `Ridge` whose weights are `duals.T @ features`, for the features of the images that it was fitted on."""

    duals: np.ndarray  # (images, attributes)
    bias: np.ndarray
    prior_weights: np.ndarray
    held_out: np.ndarray | None


def ridge_regression(
    features: Matrix,
    targets: np.ndarray,
    weights: np.ndarray,
    people: np.ndarray | None = None,
    prior: np.ndarray | None = None,
) -> Ridge:
    """Fit `targets` (images, attributes) on features of about unit length, with a weight above 0 for each image.

    With `people`, a number for each image, it also gives held-out scores. A `prior` (images, attributes) holds
    standardised scores from elsewhere, such as a phrase's. It gets the weight with the least held-out error, and
    the regression fits what it leaves.
    """
    images, dim = features.shape
    if people is None and prior is None and images > dim:
        return Ridge(_solve_primal(features, targets, weights), np.zeros(targets.shape[1], np.float32))
    rows = features[:]
    fit = kernel_ridge(rows @ rows.T, targets, weights, people, prior)
    return Ridge(np.column_stack([fit.duals.T @ rows, fit.bias]), fit.prior_weights, fit.held_out)


def kernel_ridge(
    gram: np.ndarray, targets: np.ndarray, weights: np.ndarray, people: np.ndarray | None, prior: np.ndarray | None
) -> KernelRidge:
    """As `ridge_regression`, from the products of the images' features, which it overwrites."""
    count = targets.shape[1]
    prior_weights = np.zeros(count, np.float32)
    if prior is not None and people is None:
        people = np.arange(len(targets))
    gram += 1  # which stands for the bias
    columns = targets if prior is None else np.hstack([targets, prior])
    duals, residuals = solve_ridge(gram, PENALTY / weights, columns, people)
    if prior is not None and residuals is not None:
        # The held-out error is quadratic in the prior's weight, so its minimum needs no search.
        of_targets, of_prior = np.hsplit(residuals, 2)
        agreement = (of_targets * of_prior).sum(axis=0) + USUAL_PRIOR_LABELS * USUAL_PRIOR_WEIGHT
        prior_weights = np.maximum(agreement / (np.square(of_prior).sum(axis=0) + USUAL_PRIOR_LABELS), 0)
        duals, residuals = duals[:, :count] - prior_weights * duals[:, count:], of_targets - prior_weights * of_prior
    return KernelRidge(duals, duals.sum(axis=0), prior_weights, None if residuals is None else targets - residuals)


def _solve_primal(features: Matrix, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Solve by the features' products with each other, which are summed over blocks of images to bound the memory."""
    from scipy.linalg.blas import ssyrk

    size, roots = features.shape[1] + 1, np.sqrt(weights, dtype=np.float32)[:, None]
    gram, moments = np.zeros((size, size), np.float32), np.zeros((size, targets.shape[1]), np.float32)
    for part in blocks(len(targets)):
        rows = np.hstack([features[part] * roots[part], roots[part]], dtype=np.float32)
        ssyrk(1, rows.T, 1, gram.T, lower=1, overwrite_c=1)
        moments += rows.T @ (targets[part] * roots[part])
    return solve_ridge(gram, PENALTY, moments)[0].T


class RidgeSystem:
    """The system (gram + penalty × I) x = targets, factored once for any targets."""

    def __init__(self, gram: np.ndarray, penalty: np.ndarray | float) -> None:
        """Only the upper triangle of `gram` is read, and it is overwritten."""
        gram.flat[:: len(gram) + 1] += penalty
        self._is_small = len(gram) <= SMALL_SYSTEM
        if self._is_small:
            self._factor = np.linalg.cholesky(gram.T)
            return
        from scipy.linalg import lapack

        self._factor, failed_at = lapack.spotrf(gram.T, lower=1, overwrite_a=1)
        if failed_at:
            raise np.linalg.LinAlgError("Matrix is not positive definite")

    def solve(self, targets: np.ndarray) -> np.ndarray:
        if self._is_small:
            return self.inverse_factor.T @ (self.inverse_factor @ targets)
        from scipy.linalg import lapack

        return lapack.spotrs(self._factor, targets, lower=1)[0]

    @cached_property
    def inverse_factor(self) -> np.ndarray:
        if self._is_small:
            return np.linalg.inv(self._factor)
        from scipy.linalg import lapack

        return lapack.strtri(self._factor, lower=1)[0]


def solve_ridge(
    gram: np.ndarray, penalty: np.ndarray | float, targets: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Solve a `RidgeSystem`. With `groups`, also return what a fit without each row's group leaves of its targets."""
    system = RidgeSystem(gram, penalty)
    solution = system.solve(targets)
    return solution, None if groups is None else _held_out_residuals(system.inverse_factor.T, solution, groups)


def _held_out_residuals(roots: np.ndarray, duals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A group's residuals are its duals, divided by its block of the system's inverse, which is `roots @ roots.T`."""
    residuals = duals / np.einsum("ij,ij->i", roots, roots)[:, None]
    order = np.argsort(groups, kind="stable")
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
        members = order[start : start + size]
        block = roots[members].astype(np.float64)
        residuals[members] = np.linalg.solve(block @ block.T, duals[members])
    return residuals


def scaled_targets(labels: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Centre and scale labels, so that rare attributes get scores as large as common ones. Unknown ones become 0."""
    return (np.where(labels >= 0, labels - rates, 0) / np.sqrt(rates * (1 - rates))).astype(np.float32)


def unit_length(features: np.ndarray) -> Standardiser:
    """Return the units in which these features are standardised, and have a mean squared length of 1."""
    units = Standardiser.of(features)
    return Standardiser(units.mean, units.std * np.float32(features.shape[1] ** 0.5))


def by_known_images(known: np.ndarray, enough: float = 1.0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield labelled images, with the attributes that are known on just those and so can share one regression.

    An attribute that is known on the share `enough` of all labelled images counts as known on all of them.
    """
    labelled = known.any(axis=1, keepdims=True)
    patterns = np.where(known.sum(axis=0) >= enough * labelled.sum(), labelled, known)
    groups: dict[bytes, list[int]] = {}
    for attribute in np.flatnonzero(patterns.any(axis=0)).tolist():
        groups.setdefault(patterns[:, attribute].tobytes(), []).append(attribute)
    return ((np.flatnonzero(patterns[:, group[0]]), np.array(group)) for group in groups.values())
