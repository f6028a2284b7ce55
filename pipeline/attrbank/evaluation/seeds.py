"""Mean and spread of figures over seeds."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any


def over_seeds(runs: Sequence[Any]) -> tuple[Any, Any]:
    """The mean and the sample standard deviation of equally shaped nests of dicts. One run has no deviation."""
    if not runs:
        return {}, {}
    if isinstance(runs[0], dict):
        pairs = {name: over_seeds([run[name] for run in runs]) for name in runs[0]}
        return {name: pair[0] for name, pair in pairs.items()}, {name: pair[1] for name, pair in pairs.items()}
    if None in runs:
        return None, None
    return fmean(runs), stdev(runs) if len(runs) > 1 else None


def with_spread(mean: float | None, std: float | None) -> str:
    return "-" if mean is None else f"{mean:.2f}" + ("" if std is None else f" ± {std:.2f}")
