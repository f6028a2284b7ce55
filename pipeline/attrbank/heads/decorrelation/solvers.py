"""Logistic loss + lambda × Σ_d Σ_g ‖W[g, d]‖: attributes of a group share dimensions, and groups compete for them.

Parameters have shape (attributes, D + 1), with the unpenalised bias last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.heads.logistic import LogisticLoss, fit_ridge
from attrbank.settings.schema import DecorrelateSettings

LEAST_SMOOTHING = 1e-16
# The ends of the default path. Those of the sparse penalties are shares of the lambda that zeroes every weight.
SPANS = {"l2": (10.0, 3e-4), "proximal": (0.5, 0.003), "alternating": (0.3, 3e-6)}


@dataclass(frozen=True)
class Solution:
    parameters: np.ndarray
    converged: bool
    plain_lambda: float  # at which the unsquared objective has this solution
    objectives: list[float] = field(default_factory=list)  # the smoothed objective after each alternation


class GroupPenalty:
    def __init__(self, group_of: np.ndarray) -> None:
        """`group_of` numbers each attribute's group, from 0 and without gaps."""
        self.group_of = group_of
        self.members = (np.arange(group_of.max() + 1)[:, None] == group_of).astype(np.float32)

    def norms(self, parameters: np.ndarray) -> np.ndarray:
        """Shape (groups, D)."""
        return np.sqrt(self.members @ parameters[:, :-1] ** 2)

    def total(self, per_attribute: np.ndarray) -> np.ndarray:
        """For each attribute, the sum over its whole group, as a column."""
        return (self.members @ per_attribute)[self.group_of, None]

    def shrink(self, parameters: np.ndarray, amount: np.ndarray | float) -> np.ndarray:
        """The proximal map: every norm is lowered by `amount`, and one that is smaller becomes exactly zero."""
        norms = self.norms(parameters)[self.group_of]
        shrunk = parameters.copy()
        shrunk[:, :-1] *= np.maximum(norms - amount, 0) / np.maximum(norms, 1e-30)
        return shrunk


def bias_only(loss: LogisticLoss) -> np.ndarray:
    """The solution at any lambda from `largest_lambda` up."""
    parameters = np.zeros(loss.shape, loss.features.dtype)
    parameters[:, -1] = log_odds((loss.weights * loss.targets).sum(axis=1))
    return parameters


def largest_lambda(loss: LogisticLoss, penalty: GroupPenalty) -> float:
    return float(penalty.norms(loss.gradient(loss.logits(bias_only(loss)))).max())


def solve_proximal(
    loss: LogisticLoss, penalty: GroupPenalty, lam: float, start: np.ndarray, tolerance: float, iterations: int
) -> Solution:
    """Accelerated proximal gradient descent. Groups are independent, so each has its own step size and momentum.

    It stops once no group's optimality condition is violated in any dimension by over `tolerance` × lambda.
    """
    current = ahead = start.astype(loss.features.dtype)
    logits = logits_ahead = loss.logits(current)
    curvature, momentum = np.ones((2, len(current), 1), current.dtype)
    for _ in range(iterations):
        gradient, before = loss.gradient(logits_ahead), sigmoid(logits_ahead)
        while True:
            new = penalty.shrink(ahead - gradient / curvature, lam / curvature)
            step, new_logits = new - ahead, loss.logits(new)
            # The curvature met along the step, taken from logits: a difference of losses would drown in rounding.
            met = penalty.total(
                np.einsum("an,an->a", loss.weights * (sigmoid(new_logits) - before), new_logits - logits_ahead)
            )
            too_far = met > curvature * penalty.total((step**2).sum(axis=1)) + np.finfo(step.dtype).eps ** 2 * 1e3
            if not too_far.any():
                break
            curvature = np.where(too_far, 2 * curvature, curvature)
        violation = step * curvature
        if max(penalty.norms(violation).max(), np.abs(violation[:, -1]).max()) <= tolerance * lam:
            return Solution(new, True, lam)
        momentum = np.where(penalty.total((step * (new - current)).sum(axis=1)) < 0, 1, momentum)  # uphill: restart
        grown = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        pull = (momentum - 1) / grown
        ahead, logits_ahead = new + pull * (new - current), new_logits + pull * (new_logits - logits)
        current, logits, momentum, curvature = new, new_logits, grown, np.maximum(0.98 * curvature, 1e-6)
    return Solution(current, False, lam)


def solve_alternating(
    loss: LogisticLoss, penalty: GroupPenalty, lam: float, start: np.ndarray, tolerance: float, iterations: int
) -> Solution:
    """The supplement's scheme for loss + lambda × penalty², alternating between delta (its Eq. 4) and W (Eq. 5).

    Norms are smoothed to sqrt(norm² + epsilon), so that a zero group can come back, and epsilon halves each round.
    It stops once epsilon is spent and a round lowers the objective by less than `tolerance`⁴ of it.
    """
    parameters, smoothing, objectives, converged = start.astype(np.float64), 1e-2, list[float](), False

    def smoothed_norms() -> np.ndarray:
        return np.sqrt(penalty.norms(parameters) ** 2 + smoothing)

    while len(objectives) < iterations and not converged:
        norms = smoothed_norms()
        delta = norms / norms.sum()
        parameters = fit_ridge(loss, lam / delta[penalty.group_of], parameters, iterations=20)[0].astype(np.float64)
        objectives.append(loss.value(loss.logits(parameters)) + lam * float(smoothed_norms().sum()) ** 2)
        converged = smoothing == LEAST_SMOOTHING and objectives[-2] - objectives[-1] <= tolerance**4 * objectives[-1]
        smoothing = max(smoothing / 2, LEAST_SMOOTHING)
    plain_lambda = 2 * lam * float(penalty.norms(parameters).sum())
    # Smoothing leaves unused groups tiny. One proximal step on the unsquared objective makes them zero.
    last = solve_proximal(loss, penalty, plain_lambda, parameters, tolerance, iterations=1)
    return Solution(last.parameters, converged, plain_lambda, objectives)


def solve_path(
    loss: LogisticLoss, group_of: np.ndarray, settings: DecorrelateSettings
) -> Iterator[tuple[float, Solution]]:
    """Yield each lambda, largest first, with its solution."""
    groupings = {"lasso": np.arange(len(group_of)), "shared": np.zeros_like(group_of)}
    penalty = GroupPenalty(groupings.get(settings.penalty, group_of))
    method = "l2" if settings.penalty == "l2" else settings.solver
    scale = 1.0 if method == "l2" else largest_lambda(loss, penalty) or 1.0
    lambdas = settings.lambdas or (scale * np.geomspace(*SPANS[method], settings.path_length)).tolist()
    parameters = bias_only(loss)
    for lam in sorted(set(lambdas), reverse=True):
        if method == "l2":
            solution = Solution(*fit_ridge(loss, lam, parameters, settings.iterations), lam)
        else:
            solve = solve_proximal if method == "proximal" else solve_alternating
            solution = solve(loss, penalty, lam, parameters, settings.tolerance, settings.iterations)
        parameters = solution.parameters
        yield lam, solution
