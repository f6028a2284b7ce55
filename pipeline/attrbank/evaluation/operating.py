"""The decision rule of every head and student: calibration and thresholds, which no test image has a part in."""

import re
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from attrbank.core.labels import LEAST_LABELS, VAL, label_counts
from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.metrics import (
    attribute_metrics,
    decide,
    exclusive_members,
    log_odds,
    mean_accuracy_and_f1,
    sigmoid,
    weighted,
)
from attrbank.evaluation.newton import logistic_weights
from attrbank.evaluation.scores import Scores

BINS = 10
LEAST_IMAGES = 15  # of validation, labelled or not, for their mean probability to be informative
LEAST_SLOPE = 0.01  # a calibration must keep the order of the logits

COUNTING_RANGE = (-1.1, 0.4)  # probabilities of 0.25 and 0.6; a threshold outside is the noise of a few images

GROUP_ROUNDS = 30
POINTS = "default, count, best-mA, best-F1, mA-at-F1=X, mA-within-F1=X, precision=X or recall=X, with X in percent"
TARGETED = ("precision", "recall")
SEARCHED = ("best-ma", "best-f1", "ma-at-f1", "ma-within-f1")
# Thresholds on calibrated logits are share × log-odds of the rate + shift. In theory (1, 0) is best for mA, and a
# share of 0 for F1. Two numbers for all attributes carry over to new images better than one for each.
SHARES, SHIFTS = np.linspace(0, 1.25, 26), np.linspace(-1.5, 1.5, 31)
# Between those ends the best trade is no straight line. For mA a miss costs 1 / rate and a false alarm
# 1 / (1 - rate); F1 adds a price that is the same for every attribute, and a multiple of it for a miss.
PRICES, MISS_FACTORS = np.geomspace(0.5, 200, 60), (0.8, 1, 1.3, 1.7)

Calibration = tuple[
    np.ndarray, np.ndarray, np.ndarray
]  # each attribute's slope, intercept, and if it had labels enough


def calibration_on_validation(scores: Scores) -> Calibration:
    """Fit each attribute's slope and intercept, and return with them whether it had enough labels for that.

    One that has not keeps slope 1, and is shifted until its mean probability is its training rate. With too few images
    even for that, the balance of the draws is undone.
    """
    logits, labels = scores.logits[scores.split == VAL].astype(np.float64), scores.tuning_labels()
    enough = label_counts(labels).min(axis=1) >= LEAST_LABELS
    if len(logits) < LEAST_IMAGES and not enough.any():
        return np.ones(len(enough)), log_odds(scores.rates).astype(np.float64), enough
    lines = [
        platt(values[truth >= 0], truth[truth >= 0]) if fits else (1, shift_to_rate(rate, values))
        for values, truth, rate, fits in zip(logits.T, labels.T, scores.rates, enough, strict=True)
    ]
    slope, intercept = np.array(lines, np.float64).T
    return slope, intercept, enough


def platt(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit the slope and intercept that turn these scores into the logits of these 0/1 labels."""
    positives = int(labels.sum())
    # Platt's softened targets keep the fit finite where the two classes do not overlap.
    targets = np.where(labels == 1, (positives + 1) / (positives + 2), 1 / (len(labels) - positives + 2))
    return logistic_line(scores, targets)


def logistic_line(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Fit the slope and intercept that turn these scores into the logits of these probabilities."""
    return logistic_weights(np.stack([scores, np.ones_like(scores)]), targets, [1, 0], least=[LEAST_SLOPE, -np.inf])


def shift_to_rate(rate: float, scores: np.ndarray) -> float:
    """Return what must be added to these logits for their mean probability to be `rate`."""
    from scipy.optimize import brentq

    if not 0 < rate < 1:
        return 0.0
    reach = np.abs(scores).max() + 30
    return brentq(lambda shift: sigmoid(scores + shift).mean() - rate, -reach, reach)


def counting_threshold(logits: np.ndarray) -> float:
    """Return the threshold on calibrated logits above which as many images lie as their probabilities add up to."""
    if len(logits) < LEAST_IMAGES:
        return float(np.mean(COUNTING_RANGE))
    return float(np.quantile(logits, 1 - sigmoid(logits).mean()).clip(*COUNTING_RANGE))


def _matching_threshold(logits: np.ndarray, taught: np.ndarray) -> float:
    """Return the threshold above which as many of a student's `logits` lie as its teacher's do above 0."""
    logits, taught = logits[~np.isnan(taught)].astype(np.float64), taught[~np.isnan(taught)]
    if not len(taught):
        return 0.0
    if (taught > 0).all():
        return min(logits.min() - 1, 0)
    return float(np.quantile(logits, 1 - (taught > 0).mean())) if (taught > 0).any() else max(logits.max(), 0)


def reliability(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count the known labels, their summed probability and the positives in each of ten equal bins."""
    known = labels >= 0
    bins = np.minimum((probabilities[known] * BINS).astype(np.intp), BINS - 1)
    counts, expected, found = (
        np.bincount(bins, weighted(each, weights)[known], BINS) for each in (known, probabilities, labels)
    )
    return counts, expected, found


def calibration_error(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float | None:
    """Compute the expected calibration error in percent, averaged over the attributes with a known label."""
    errors = []
    for index in np.flatnonzero((labels >= 0).any(axis=0)):
        own = None if weights is None else weights[:, index]
        counts, expected, found = reliability(probabilities[:, index], labels[:, index], own)
        errors.append(np.abs(expected - found).sum() / counts.sum())
    return 100 * float(np.mean(errors)) if errors else None


def _thresholds_for(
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


def _misses(kind: str, target: float, decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each attribute's decisions fall short of the target."""
    return attribute_metrics(None, labels, decisions)[kind] < 100 * target - 1e-9


def _within_group(kind: str, target: float, logits: np.ndarray, labels: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Members take answers from each other, so each that misses moves in turn. The round with fewest misses stands."""
    thresholds, one_group = np.zeros(len(fitted)), np.zeros(len(fitted), int)
    rounds = []
    for _ in range(GROUP_ROUNDS):
        missing = fitted & _misses(kind, target, decide(logits, thresholds, one_group), labels)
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
    predicted = np.bincount(where)[::-1].cumsum()[::-1]  # at or above each value
    hits = np.bincount(where, labels[labels >= 0])[::-1].cumsum()[::-1]
    meets = np.flatnonzero(hits / (predicted if kind == "precision" else hits[0]) >= target)
    if not len(meets):
        return None
    index = meets[0 if kind == "precision" else -1]
    return float((values[index] + values[index - 1]) / 2 if index else values[0] - 1)


class OperatingPoint(msgspec.Struct, frozen=True, kw_only=True):
    asked: str
    thresholds: list[float]  # on the head's logits
    calibrated: bool
    slope: list[float]
    intercept: list[float]
    too_few: list[str] = []  # validation labels to fit a calibration or a threshold of their own on
    unreachable: list[str] = []  # these miss the precision or recall asked for, on validation
    # An exclusive group's answer is its most probable member. Without this, it is the one furthest above its threshold.
    most_probable: bool = False
    summing_to_one: list[list[int]] = []  # the columns of each exclusive group; earlier exports list none

    def calibrated_logits(self, logits: np.ndarray) -> np.ndarray:
        return np.array(self.slope) * logits + np.array(self.intercept)

    def decisions(self, logits: np.ndarray, exclusive: np.ndarray) -> np.ndarray:
        ranks = self.calibrated_logits(logits) if self.most_probable else None
        return decide(logits, np.array(self.thresholds), exclusive, ranks)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return calibrated probabilities. Those of an exclusive group are divided by their sum."""
        calibrated = self.calibrated_logits(logits)
        probabilities = sigmoid(calibrated)
        for members in self.summing_to_one:
            logs = -np.logaddexp(0, -calibrated[..., members])  # the probabilities themselves may all round to 0
            shares = np.exp(logs - logs.max(axis=-1, keepdims=True))
            probabilities[..., members] = shares / shares.sum(axis=-1, keepdims=True)
        return probabilities.astype(np.float32)

    @property
    def probability_thresholds(self) -> np.ndarray:
        """The probability above which each attribute gets a yes, unless it is in an exclusive group."""
        return sigmoid(self.calibrated_logits(np.array(self.thresholds))).astype(np.float32)


class Sample(NamedTuple):
    """A student's logits of random images, labelled or not, since it may have no validation images to count."""

    logits: np.ndarray
    teacher: tuple[np.ndarray, OperatingPoint] | None = None  # its logits of them, NaN where unknown, and its rule


def parse_point(text: str) -> tuple[str, float]:
    """Parse an operating point into its kind, in lower case, and its target as a share."""
    match = re.fullmatch(
        r"(default|count|best-ma|best-f1)|(ma-at-f1|ma-within-f1|precision|recall)=(\d+\.?\d*|\.\d+)%?",
        text.strip().lower(),
    )
    if not match:
        raise AttrbankError(f"The operating point cannot be {text!r}: expected {POINTS}.")
    if match[2] not in (None, "ma-within-f1") and not 1 < float(match[3]) <= 100:
        raise AttrbankError(f"The target in {text!r} is in percent, above 1 and up to 100: write 80, not 0.8.")
    return match[1] or match[2], float(match[3] or 0) / 100


def fit_operating_point(
    scores: Scores,
    attributes: list[str],
    asked: str,
    calibrate: bool,
    lines: np.ndarray | None = None,
    sample: Sample | None = None,
) -> OperatingPoint:
    """Fit a calibration and the thresholds that are `asked` for, on validation.

    `lines` (attributes, 2) are slopes and intercepts that were fitted earlier, and NaN where none was. With a `sample`,
    images are counted there. With its teacher, the default thresholds say yes as often as the teacher does, and the
    teacher's probabilities calibrate the attributes that validation has too few labels of.
    """
    kind, count, is_val = parse_point(asked)[0], len(attributes), scores.split == VAL
    if kind != "default" and not is_val.any() and sample is None:
        raise AttrbankError(
            "Operating points are fitted on validation, and this head's bank has no such images. "
            "With phrases, give the table a val split. "
            "With data.train_on=train+val, set refit.operating_point. Otherwise run the stages on train alone."
        )
    slope, intercept, enough = np.ones(count), np.zeros(count), np.ones(count, bool)
    if kind != "default" or calibrate:
        slope, intercept, enough = _calibration(scores, lines if calibrate else None, sample)
    ranks = slope * scores.logits[is_val] + intercept if calibrate else None
    candidates = _candidates(scores, asked, (slope, intercept, enough), sample)
    thresholds = candidates[best_candidate(on_validation(scores, candidates, ranks), asked) if kind in SEARCHED else 0]
    missed = enough & _missed(scores, asked, thresholds, ranks)
    if not calibrate:
        # An exclusive group's answer is its most probable member, so its thresholds must move into the probabilities.
        slope, intercept = np.ones(count), np.where(scores.exclusive >= 0, 0 - thresholds, 0)
    point = OperatingPoint(
        asked=asked,
        thresholds=thresholds.tolist(),
        calibrated=calibrate,
        slope=slope.tolist(),
        intercept=intercept.tolist(),
        too_few=[attributes[index] for index in np.flatnonzero(~enough)],
        unreachable=[attributes[index] for index in np.flatnonzero(missed)],
        most_probable=True,
        summing_to_one=[members.tolist() for members in exclusive_members(scores.exclusive)],
    )
    _warn(point, kind in (*TARGETED, *SEARCHED), in_groups=bool((scores.exclusive[missed] >= 0).any()))
    return point


def _calibration(scores: Scores, lines: np.ndarray | None, sample: Sample | None) -> Calibration:
    """Calibrate each attribute by its given line, else on validation's labels, else by a teacher, else by its rate."""
    if lines is not None and not np.isnan(lines).any():
        return lines[:, 0], lines[:, 1], np.ones(len(lines), bool)
    slope, intercept, enough = calibration_on_validation(scores)
    if sample and sample.teacher:
        taught, point = sample.teacher
        probabilities, known = sigmoid(point.calibrated_logits(taught)), ~np.isnan(taught)
        for column in np.flatnonzero(~enough & known.any(axis=0)):
            cells = known[:, column], column
            slope[column], intercept[column] = logistic_line(sample.logits[cells], probabilities[cells])
            enough[column] = True
    if lines is not None:
        is_given = ~np.isnan(lines[:, 0])
        slope[is_given], intercept[is_given] = lines[is_given].T
        enough |= is_given
    return slope, intercept, enough


def _candidates(scores: Scores, asked: str, calibration: Calibration, sample: Sample | None = None) -> np.ndarray:
    """Return the thresholds (candidates, attributes) that may suit a point. Only a searched point has several."""
    (kind, target), (slope, intercept, enough) = parse_point(asked), calibration
    if kind in SEARCHED:
        return _family(scores, *calibration)
    validation = scores.logits[scores.split == VAL]
    if kind in TARGETED:
        return _thresholds_for(kind, target, validation, scores.tuning_labels(), scores.exclusive, enough)[None]
    logits, teacher = sample or Sample(validation)
    is_alone = scores.exclusive < 0  # in an exclusive group the likeliest member is the answer, however many that gives
    if kind == "count":
        calibrated = np.array([counting_threshold(column) for column in (slope * logits + intercept).T])
        return ((calibrated * is_alone - intercept) / slope)[None]
    if teacher:
        return np.array([list(map(_matching_threshold, logits.T, teacher[0].T))]) * is_alone
    return np.zeros((1, len(slope)))


def _missed(scores: Scores, asked: str, thresholds: np.ndarray, ranks: np.ndarray | None) -> np.ndarray:
    """Return whether each attribute falls short, on validation, of a precision or recall that is asked for."""
    kind, target = parse_point(asked)
    if kind not in TARGETED:
        return np.zeros(len(thresholds), bool)
    decisions = decide(scores.logits[scores.split == VAL], thresholds, scores.exclusive, ranks)
    return _misses(kind, target, decisions, scores.tuning_labels())


def _warn(point: OperatingPoint, needs_labels: bool, in_groups: bool) -> None:
    if point.too_few:
        outcome = "keep the default threshold" if needs_labels else "are calibrated by their training rate"
        names = ", ".join(point.too_few)
        log.warning(f"These attributes have under {LEAST_LABELS} validation labels of a class, and {outcome}: {names}.")
    if point.unreachable:
        why = " An exclusive group has exactly one answer, so not all its members can." if in_groups else ""
        log.warning(f"These attributes cannot reach {point.asked}: {', '.join(point.unreachable)}.{why}")


def _family(scores: Scores, slope: np.ndarray, intercept: np.ndarray, enough: np.ndarray) -> np.ndarray:
    """The thresholds to search, shape (candidates, attributes). The first are the default."""
    odds = log_odds(scores.rates)
    rates = sigmoid(odds.astype(np.float64))
    calibrated = [share * odds + shift for share, shift in product(SHARES, SHIFTS)] + [
        np.log((1 / (1 - rates) + price) / (1 / rates + factor * price))
        for price, factor in product(PRICES, MISS_FACTORS)
    ]
    return np.stack([np.zeros(len(odds)), *(enough * (row - intercept) / slope for row in calibrated)])


def candidate_thresholds(scores: Scores, attributes: list[str], asked: str) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Return the thresholds (candidates, attributes) to choose a point among, and the attributes that miss it."""
    if parse_point(asked)[0] in (*SEARCHED, "count"):
        return _candidates(scores, asked, calibration_on_validation(scores)), {}
    point = fit_operating_point(scores, attributes, asked, calibrate=False)
    missed = {"too_few": point.too_few, "unreachable": point.unreachable}
    return np.array([point.thresholds]), missed if any(missed.values()) else {}


def on_validation(scores: Scores, candidates: np.ndarray, ranks: np.ndarray | None = None) -> np.ndarray:
    """Compute the validation mA and F1 of each set of thresholds; shape (candidates, 2). `ranks` are as in `decide`."""
    logits, labels = (np.asfortranarray(array[scores.is_tuning()]) for array in (scores.logits, scores.labels))
    ranks = None if ranks is None else ranks[scores.is_tuning()[scores.split == VAL]]
    decisions = (decide(logits, row, scores.exclusive, ranks) for row in candidates)
    return mean_accuracy_and_f1(decisions, labels, scores.is_pooled(labels))


def best_candidate(candidates: np.ndarray, asked: str) -> int:
    """Return the row of (mA, F1) that suits the operating point: that of the best mA, unless it asks for F1."""
    (kind, target), (accuracy, f1) = parse_point(asked), candidates.T
    least_f1 = {"best-f1": f1.max(), "ma-at-f1": 100 * target, "ma-within-f1": f1.max() - 100 * target}.get(kind, 0)
    if f1.max() < least_f1:
        raise AttrbankError(f"No thresholds give an F1 of {least_f1:g} on validation. The best is {f1.max():.2f}.")
    return int(np.argmax(np.where(f1 >= least_f1, accuracy, -1)))
