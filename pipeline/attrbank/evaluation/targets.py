"""Thresholds that give each attribute a precision or a recall."""

import numpy as np

from attrbank.evaluation.decisions import decide, exclusive_members
from attrbank.evaluation.metrics import attribute_figures

GROUP_ROUNDS = 30


def thresholds_for(
    kind: str, target: float, logits: np.ndarray, labels: np.ndarray, exclusive: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """A threshold for each attribute that is `fitted`. The others, and those that cannot reach the target, keep 0."""
    thresholds = np.zeros(len(fitted))
    for index in np.flatnonzero(fitted & (exclusive < 0)):
        thresholds[index] = _threshold_for(kind, target, logits[:, index], labels[:, index]) or 0.0
    for members in exclusive_members(exclusive):
        if len(members) > 1:
            thresholds[members] = _within_group(kind, target, logits[:, members], labels[:, members], fitted[members])
    return thresholds


def misses(kind: str, target: float, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each attribute's decisions fall short of the target."""
    return attribute_figures(None, labels, decisions)[kind] < 100 * target - 1e-9


def _within_group(kind: str, target: float, logits: np.ndarray, labels: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Members take answers from each other, so each that misses moves in turn. The round with fewest misses stands."""
    thresholds, one_group = np.zeros(len(fitted)), np.zeros(len(fitted), int)
    rounds = []
    for _ in range(GROUP_ROUNDS):
        missing = fitted & misses(kind, target, decide(logits, thresholds, one_group), labels)
        rounds.append((int(missing.sum()), thresholds.copy()))
        if not missing.any():
            break
        for member in np.flatnonzero(missing):
            rival = np.delete(logits - thresholds, member, axis=1).max(axis=1)
            moved = _threshold_for(kind, target, logits[:, member] - rival, labels[:, member])
            thresholds[member] = thresholds[member] if moved is None else moved
    return min(rounds, key=lambda each: each[0])[1]


def _threshold_for(kind: str, target: float, logits: np.ndarray, labels: np.ndarray) -> float | None:
    """The lowest threshold that has this precision, or the highest that has this recall."""
    values, where = np.unique(logits[labels >= 0].astype(np.float64), return_inverse=True)
    said = np.bincount(where)[::-1].cumsum()[::-1]  # at or above each value
    hits = np.bincount(where, labels[labels >= 0])[::-1].cumsum()[::-1]
    meets = np.flatnonzero(hits / (said if kind == "precision" else hits[0]) >= target)
    if not len(meets):
        return None
    index = meets[0 if kind == "precision" else -1]
    return float((values[index] + values[index - 1]) / 2 if index else values[0] - 1)
