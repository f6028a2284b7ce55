"""Blind questions: drawn at random, more often from the top of a ranking, where a rare attribute's positives are."""

from dataclasses import replace

import numpy as np

from attrbank.answers.questions import Draw
from attrbank.evaluation.estimates import Estimates, Share

RANK_OFFSET, RANK_POWER = 10, -0.75
PLANNED = ("precision", "recall", "rate")


def chances_by_rank(ranks: np.ndarray, count: int) -> np.ndarray:
    """Return chances of at most 1 that add up to `count`, for ascending `ranks`."""
    sizes = (ranks + float(RANK_OFFSET)) ** RANK_POWER
    # With the first k taken for certain, the others share what is left. The least k that needs no cap is the one.
    scales = (count - np.arange(len(sizes))) / sizes[::-1].cumsum()[::-1]
    fits = np.flatnonzero(scales * sizes <= 1)
    return np.minimum(scales[fits[0]] * sizes, 1) if count < len(sizes) else np.ones(len(sizes))


def _ranked(logits: np.ndarray, is_test: np.ndarray, is_open: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the open test rows from the likeliest down, and their ranks among all test rows."""
    rows = np.flatnonzero(is_test)
    rows = rows[np.argsort(-logits[rows], kind="stable")]
    return rows[is_open[rows]], np.flatnonzero(is_open[rows])


def draw_by_rank(
    logits: np.ndarray, is_test: np.ndarray, is_open: np.ndarray, count: int, rng: np.random.Generator
) -> Draw:
    """Draw `count` of the open test rows, or all if they are fewer, by systematic sampling down the ranking."""
    rows, ranks = _ranked(logits, is_test, is_open)
    chances = chances_by_rank(ranks, count)
    places = np.searchsorted(chances.cumsum(), rng.random() + np.arange(min(count, len(rows))), side="right")
    places = np.unique(places.clip(max=len(rows) - 1))  # the sum may fall short of `count` by a rounding error
    return Draw(rows[places], chances[places], len(rows))


def expected_estimates(probabilities: np.ndarray, said: np.ndarray) -> Estimates:
    """Return what a head expects of these images, on the strength of no answer."""

    def share(values: np.ndarray, among: np.ndarray) -> Share:
        return Share(float(values @ among / max(among.sum(), 1e-9)), 0.0, float(among.sum()))

    said = said.astype(float)
    return Estimates(
        rate=share(probabilities, np.ones(len(said))),
        precision=share(probabilities, said),
        omissions=share(probabilities, 1 - said),
        recall=share(said, probabilities),
        false_alarms=share(said, 1 - probabilities),
        is_weighted=True,
    )


def answers_needed(
    found: Estimates, logits: np.ndarray, is_test: np.ndarray, is_open: np.ndarray, said: np.ndarray, within: float
) -> dict[str, int | None]:
    """Return how many more blind answers would narrow each interval to ± `within` points, at the present shares.

    It is None where the open test images are too few for that.
    """
    rows, ranks = _ranked(logits, is_test, is_open)
    needed: dict[str, int | None] = dict.fromkeys(PLANNED)
    for count in np.unique(np.geomspace(1, len(rows) + 1, 100).round().astype(int) - 1).tolist():
        bounds = (_with_answers(found, chances_by_rank(ranks, count), said[rows]) if count else found).intervals()
        needed |= {name: count for name in PLANNED if needed[name] is None and 50 * np.ptp(bounds[name]) <= within}
    return needed


def _with_answers(found: Estimates, chances: np.ndarray, said: np.ndarray) -> Estimates:
    """Add the evidence that a draw with these chances is expected to bring."""

    def gain(among: np.ndarray) -> float:
        return float(among.sum() ** 2 / (among / chances).sum()) if among.any() else 0.0

    positives = np.where(said, found.precision.value, found.omissions.value)
    gains = {"rate": gain(np.ones(len(said))), "precision": gain(said), "omissions": gain(~said)}
    gains["recall"] = gain(positives)
    more = {name: getattr(found, name).with_more(count) for name, count in gains.items()}
    return replace(found, is_weighted=True, **more)
