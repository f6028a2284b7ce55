"""From logits to yes and no, in the same way for figures and for predictions."""

from collections.abc import Mapping, Sequence

import numpy as np


def exclusive_numbers(
    attributes: Sequence[str], groups: Mapping[str, list[str]], exclusive: Sequence[str]
) -> np.ndarray:
    """For each attribute, the number of its exclusive group, or -1."""
    numbers = {name: number for number, group in enumerate(exclusive) for name in groups[group]}
    return np.array([numbers.get(name, -1) for name in attributes], np.int32)


def decide(logits: np.ndarray, thresholds: np.ndarray | float, exclusive: np.ndarray) -> np.ndarray:
    """Yes above the threshold; in an exclusive group, yes for the one member that is furthest above its own."""
    margins = logits - thresholds
    decisions = margins > 0
    for group in set(exclusive.tolist()) - {-1}:
        members = np.flatnonzero(exclusive == group)
        decisions[:, members] = members == members[margins[:, members].argmax(axis=1)][:, None]
    return decisions
