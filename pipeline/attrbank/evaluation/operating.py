"""Where a head operates: thresholds and calibration, fitted on validation alone."""

import re
from itertools import product

import msgspec
import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import VAL
from attrbank.core.log import log
from attrbank.evaluation.calibration import LEAST_LABELS, calibration_on_validation
from attrbank.evaluation.decisions import decide
from attrbank.evaluation.metrics import log_odds, mean_accuracy_and_f1, sigmoid
from attrbank.evaluation.scores import Scores

POINTS = "default, best-mA, best-F1, mA-at-F1=X, mA-within-F1=X, precision=X or recall=X, with X in percent"
SEARCHED = ("best-ma", "best-f1", "ma-at-f1", "ma-within-f1")
# Thresholds on calibrated logits are share × log-odds of the rate + shift. In theory (1, 0) is best for mA, and a
# share of 0 for F1. Two numbers for all attributes carry over to new images better than one for each.
SHARES, SHIFTS = np.linspace(0, 1.25, 26), np.linspace(-1.5, 1.5, 31)
# Between those ends the best trade is no straight line. For mA a miss costs 1 / rate and a false alarm
# 1 / (1 - rate); F1 adds a price that is the same for every attribute, and a multiple of it for a miss.
PRICES, MISS_FACTORS = np.geomspace(0.5, 200, 60), (0.8, 1, 1.3, 1.7)


class OperatingPoint(msgspec.Struct, frozen=True, kw_only=True):
    asked: str
    thresholds: list[float]  # on the head's logits
    calibrated: bool
    slope: list[float]
    intercept: list[float]
    too_few: list[str] = []  # validation labels to fit on, so these keep the default threshold
    unreachable: list[str] = []  # no threshold gives these the precision asked for, so they keep the default

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(np.array(self.slope) * logits + np.array(self.intercept)).astype(np.float32)


def parse_point(text: str) -> tuple[str, float]:
    """The kind of operating point, in lower case, and its target as a share."""
    match = re.fullmatch(
        r"(default|best-ma|best-f1)|(ma-at-f1|ma-within-f1|precision|recall)=(\d+\.?\d*|\.\d+)%?", text.strip().lower()
    )
    if not match:
        raise AttrbankError(f"The operating point cannot be {text!r}: expected {POINTS}.")
    if match[2] not in (None, "ma-within-f1") and not 1 < float(match[3]) <= 100:
        raise AttrbankError(f"The target in {text!r} is in percent, above 1 and up to 100: write 80, not 0.8.")
    return match[1] or match[2], float(match[3] or 0) / 100


def fit_operating_point(scores: Scores, attributes: list[str], asked: str, calibrate: bool) -> OperatingPoint:
    kind, target = parse_point(asked)
    count = len(attributes)
    thresholds, line = np.zeros(count), np.stack([np.ones(count), np.zeros(count)])
    enough, reached = np.ones(count, bool), np.ones(count, bool)
    if kind != "default" or calibrate:
        logits, labels = scores.logits[scores.split == VAL], scores.labels[scores.split == VAL]
        if not len(labels):
            raise AttrbankError(
                "Operating points and calibration are fitted on validation, and this head's bank has no such images. "
                "Run the stages again without data.train_on_val."
            )
        slope, intercept, enough = calibration_on_validation(scores)
        line = np.stack([slope, intercept]) if calibrate else line
        if kind in ("precision", "recall"):
            for index in np.flatnonzero(enough):
                threshold = _threshold_for(kind, target, logits[:, index], labels[:, index])
                thresholds[index], reached[index] = threshold or 0.0, threshold is not None
        elif kind != "default":
            family = _family(scores, slope, intercept, enough)
            thresholds = family[best_candidate(on_validation(scores, family), asked)]
    point = OperatingPoint(
        asked=asked,
        thresholds=thresholds.tolist(),
        calibrated=calibrate,
        slope=line[0].tolist(),
        intercept=line[1].tolist(),
        too_few=[attributes[index] for index in np.flatnonzero(~enough)],
        unreachable=[attributes[index] for index in np.flatnonzero(~reached)],
    )
    reasons = {
        f"have under {LEAST_LABELS} validation labels on a side": point.too_few,
        f"cannot reach {asked}": point.unreachable,
    }
    for reason, names in reasons.items():
        if names:
            log.warning(f"These attributes {reason}, and keep the default threshold: {', '.join(names)}.")
    return point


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


def _family(scores: Scores, slope: np.ndarray, intercept: np.ndarray, enough: np.ndarray) -> np.ndarray:
    """The thresholds to search, shape (candidates, attributes). The first are the default."""
    odds = log_odds(scores.rates)
    rates = sigmoid(odds.astype(np.float64))
    calibrated = [share * odds + shift for share, shift in product(SHARES, SHIFTS)] + [
        np.log((1 / (1 - rates) + price) / (1 / rates + factor * price))
        for price, factor in product(PRICES, MISS_FACTORS)
    ]
    return np.stack([np.zeros(len(odds)), *(enough * (row - intercept) / slope for row in calibrated)])


def candidate_thresholds(scores: Scores, attributes: list[str], asked: str) -> np.ndarray:
    """The thresholds among which this operating point is chosen, shape (candidates, attributes)."""
    if parse_point(asked)[0] in SEARCHED:
        return _family(scores, *calibration_on_validation(scores))
    return np.array([fit_operating_point(scores, attributes, asked, calibrate=False).thresholds])


def on_validation(scores: Scores, candidates: np.ndarray) -> np.ndarray:
    """The validation mA and F1 of each set of thresholds, shape (candidates, 2)."""
    logits, labels = (np.asfortranarray(array[scores.split == VAL]) for array in (scores.logits, scores.labels))
    return np.array([mean_accuracy_and_f1(decide(logits, row, scores.exclusive), labels) for row in candidates])


def best_candidate(figures: np.ndarray, asked: str) -> int:
    """The row of (mA, F1) that suits the operating point: that of the best mA, unless it asks for F1."""
    (kind, target), (accuracy, f1) = parse_point(asked), figures.T
    least_f1 = {"best-f1": f1.max(), "ma-at-f1": 100 * target, "ma-within-f1": f1.max() - 100 * target}.get(kind, 0)
    if f1.max() < least_f1:
        raise AttrbankError(f"No thresholds give an F1 of {least_f1:g} on validation. The best is {f1.max():.2f}.")
    return int(np.argmax(np.where(f1 >= least_f1, accuracy, -1)))
