"""From logits to yes and no, in the same way for figures and for predictions."""

from collections.abc import Mapping, Sequence

import numpy as np


def exclusive_numbers(
    attributes: Sequence[str], groups: Mapping[str, list[str]], exclusive: Sequence[str]
) -> np.ndarray:
    """For each attribute, the number of its exclusive group, or -1."""
    numbers = {name: number for number, group in enumerate(exclusive) for name in groups[group]}
    return np.array([numbers.get(name, -1) for name in attributes], np.int32)


def decide(
    logits: np.ndarray, thresholds: np.ndarray | float, exclusive: np.ndarray, ranks: np.ndarray | None = None
) -> np.ndarray:
    """Yes above the threshold. In an exclusive group, yes for the one member that ranks highest.

    Without `ranks`, that is the member furthest above its own threshold.
    """
    margins = logits - thresholds
    decisions = margins > 0
    ranks = margins if ranks is None else ranks
    for members in exclusive_members(exclusive):
        winners = members[ranks[:, members].argmax(axis=1)]
        decisions[:, members] = members == winners[:, None]
    return decisions


def exclusive_members(exclusive: np.ndarray) -> list[np.ndarray]:
    """The attributes of each exclusive group."""
    return [np.flatnonzero(exclusive == group) for group in sorted(set(exclusive.tolist()) - {-1})]
