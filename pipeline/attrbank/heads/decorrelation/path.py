"""A warm-started path over lambda, for the group penalty and its three baselines."""

from collections.abc import Iterator

import numpy as np

from attrbank.heads.decorrelation.solvers import (
    GroupPenalty,
    Solution,
    bias_only,
    largest_lambda,
    solve_alternating,
    solve_proximal,
)
from attrbank.heads.logistic import LogisticLoss, fit_ridge
from attrbank.settings.schema import DecorrelateSettings

# The ends of the default path. Those of the sparse penalties are shares of the lambda that zeroes every weight.
SPANS = {"l2": (10.0, 3e-4), "proximal": (0.5, 0.003), "alternating": (0.3, 3e-6)}


def solve_path(
    loss: LogisticLoss, group_of: np.ndarray, settings: DecorrelateSettings
) -> Iterator[tuple[float, Solution]]:
    """Each lambda, largest first, with its solution."""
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
