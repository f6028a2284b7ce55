"""The metrics of `evaluate`: heads beside their baselines with bootstrap intervals, in all and by slice."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.bootstrap import Paired, interval, paired_difference, resampled_metrics
from attrbank.evaluation.metrics import Summary, decide, mean_of_scored, sigmoid
from attrbank.evaluation.operating import OperatingPoint, calibration_error, parse_point
from attrbank.evaluation.scores import Scored, Scores, score
from attrbank.evaluation.verdicts import AttributeScores, attribute_scores
from attrbank.store.records import METRICS

AGAINST = "against"
LEAST_AGREEMENT = 0.8  # on the labels that either calls positive; some may have been corrected

MAX_SLICES = 100
SMALL_SLICE = 100  # images
LEAST_POSITIVES = 10  # in a slice, for its recall to count towards a gap
LISTED_GAPS = 20
NO_VALUE = ""
SHOWN_GAPS = 8
Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Contender:
    name: str
    attributes: list[str]
    scores: Scores
    point: OperatingPoint
    unmatched: list[str] = field(default_factory=list)  # attributes that the data set lacks

    def outcome(self, names: list[str], baseline: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Logits and decisions for these attributes, of the head or of one of its baselines."""
        logits = self.scores.baselines()[baseline] if baseline else self.scores.logits
        exclusive = self.scores.exclusive
        decisions = decide(logits, 0.0, exclusive) if baseline else self.point.decisions(logits, exclusive)
        columns = self.columns(names)
        return logits[:, columns], decisions[:, columns]

    def columns(self, names: list[str]) -> list[int]:
        return [self.attributes.index(name) for name in names]


def on_common_images(first: Contender, second: Contender) -> list[Contender]:
    """Narrow two heads of one data set to the images that both have: a derived bank may have more, or other labels."""
    ours, theirs = first.scores, second.scores
    count = min(len(ours.images), len(theirs.images))  # added images come last
    is_same = ours.images[:count] == theirs.images[:count]
    if ours.digests is not None and theirs.digests is not None:
        is_same &= ours.digests[:count] == theirs.digests[:count]
    return _paired(first, second, np.flatnonzero(is_same), np.flatnonzero(is_same))


def on_images_of_one_name(
    first: Contender, second: Contender, names: Sequence[Sequence[str]] | None
) -> list[Contender]:
    """Pair heads of separate data by the `names` of each one's scored images, or else by their order.

    Neither proves that two images are the same, so their labels must bear it out.
    """
    if names is None:
        ours = theirs = np.arange(len(first.scores.images) * (len(first.scores.images) == len(second.scores.images)))
    else:
        _, ours, theirs = np.intersect1d(names[0], names[1], return_indices=True)
        ours, theirs = np.sort(ours), theirs[np.argsort(ours)]
    labels, others = _shared_labels(first, second, ours, theirs)
    is_positive = ((labels == 1) | (others == 1)) & (labels >= 0) & (others >= 0)
    agreement = (labels == others)[is_positive].mean() if is_positive.any() else 0.0
    if agreement < LEAST_AGREEMENT or not (first.scores.split[ours] == second.scores.split[theirs]).any():
        raise AttrbankError(
            "These two were not scored on the same images, splits and attributes. Give the import those of the other "
            "head: `attrbank bank import --features FILE --images NAMES --dataset DATASET`."
        )
    return _paired(first, second, ours, theirs)


def _shared_labels(first: Contender, second: Contender, ours: np.ndarray, theirs: np.ndarray) -> list[np.ndarray]:
    shared = [name for name in first.attributes if name in second.attributes]
    return [each.scores.labels[rows][:, each.columns(shared)] for each, rows in ((first, ours), (second, theirs))]


def _paired(first: Contender, second: Contender, ours: np.ndarray, theirs: np.ndarray) -> list[Contender]:
    """Narrow two heads to those of these pairs of rows that lie in the same split."""
    is_same = first.scores.split[ours] == second.scores.split[theirs]
    ours, theirs = ours[is_same], theirs[is_same]
    if len(ours) < max(len(first.scores.images), len(second.scores.images)):
        log.info(f"Comparing on the {len(ours):,} validation and test images that both have.")
    if differing := np.not_equal(*_shared_labels(first, second, ours, theirs)).sum():
        log.info(f"The two differ in {differing:,} of those labels. Both are scored on the first one's.")
    scores = [first.scores.rows(ours), second.scores.rows(theirs)]
    if scores[0].identities is None:  # an import may not know the people, whom the intervals should resample
        scores[0] = replace(scores[0], identities=scores[1].identities, unseen=scores[1].unseen)
    return [replace(first, scores=scores[0]), replace(second, scores=scores[1])]


class Comparison(msgspec.Struct, kw_only=True):
    attributes: dict[str, AttributeScores]  # of the first contender
    attributes_on: str  # the split of those
    unmatched: list[str]
    left_out: dict[str, list[str]]
    resampled_by: str
    operating_point: OperatingPoint
    metrics: dict[str, dict[str, Summary]] = {}  # by head and split, as the intervals are
    intervals: dict[str, dict[str, dict[str, list[float] | None]]] = {}
    difference: dict[str, dict[str, dict[str, Any]]] = {}  # by split, as the rest are
    calibration_error: dict[str, dict[str, float | None]] = {}
    achieved: dict[str, dict[str, Any] | None] = {}


def compare(contenders: list[Contender], splits: dict[str, np.ndarray], resamples: int) -> Comparison:
    """Score the contenders on the attributes that they all have."""
    first = contenders[0]
    common = set.intersection(*(set(each.attributes) - set(each.unmatched) for each in contenders))
    names = [name for name in first.attributes if name in common]
    if not names:
        raise AttrbankError("These two have no attribute in common to compare them on.")
    scores = first.scores.columns(first.columns(names))
    outcomes = {baseline: first.outcome(names, baseline) for baseline in scores.baselines()}
    outcomes |= {name: c.outcome(names) for name, c in zip((first.name, AGAINST), contenders, strict=False)}
    probabilities = first.point.probabilities(first.scores.logits)[:, first.columns(names)]
    scored = {head: score(scores, *outcome, splits) for head, outcome in outcomes.items()}
    shown = _headline([name for name, rows in splits.items() if (scores.labels[rows] >= 0).any()] or splits)
    each = attribute_scores(scores, outcomes[first.name][1], splits[shown])
    scores = scores.checked()
    result = Comparison(
        attributes=dict(zip(names, each, strict=True)),
        attributes_on=shown,
        unmatched=[name for name in first.attributes if name not in names],
        left_out=scores.left_out(names, splits),
        resampled_by="image" if scores.identities is None else "identity",
        operating_point=first.point,
        metrics={head: each.summary for head, each in scored.items()},
        intervals={head: {} for head in outcomes},
    )
    for split, rows in splits.items():
        labels, weights = scores.labels[rows], scores.weights_in(rows)
        here = {head: (logits[rows], decisions[rows]) for head, (logits, decisions) in outcomes.items()}
        samples = {head: {metric: np.empty(0) for metric in METRICS} for head in here}
        if resamples and (labels >= 0).any():
            identities = None if scores.identities is None else scores.identities[rows]
            samples = resampled_metrics(
                here, labels, identities, resamples, scores.is_pooled(labels), label_weights=weights
            )
        for head in here:
            result.intervals[head][split] = {metric: interval(values) for metric, values in samples[head].items()}
        if AGAINST in here:
            result.difference[split] = {metric: {"value": None, "interval": None} for metric in METRICS}
            for metric, value in result.metrics[first.name][split].items():
                if value is not None:
                    gain = value - (result.metrics[AGAINST][split][metric] or 0.0)
                    paired = Paired(gain, samples[first.name][metric] - samples[AGAINST][metric])
                    result.difference[split][metric] = paired_difference([paired])
        result.calibration_error[split] = {
            "uncalibrated": calibration_error(sigmoid(here[first.name][0]), labels, weights),
            "calibrated": calibration_error(probabilities[rows], labels, weights) if first.point.calibrated else None,
        }
        result.achieved[split] = _achieved(first.point, names, scored[first.name], split)
    return result


def _achieved(point: OperatingPoint, names: list[str], scored: Scored, split: str) -> dict[str, Any] | None:
    """For a point with a target: what was asked for, and what came of it."""
    if " and " in point.asked:  # joined heads, each at a point of its own
        return None
    kind, target = parse_point(point.asked)
    if not target or kind == "ma-within-f1":  # whose target is relative to validation
        return None
    if kind == "ma-at-f1":
        return {"metric": "F1", "asked": 100 * target, "value": scored.summary[split]["F1"]}
    values = scored.per_attribute[split][kind][[name not in point.too_few for name in names]]
    counts = {"attributes": int((~np.isnan(values)).sum()), "met": int((values >= 100 * target - 1e-9).sum())}
    return {"metric": kind, "asked": 100 * target, "value": mean_of_scored(values), **counts}


class Gap(msgspec.Struct, frozen=True):
    """The two slices between which an attribute's recall differs most."""

    attribute: str
    split: str
    gap: float
    high: str
    high_recall: float
    low: str
    low_recall: float


class Slices(msgspec.Struct, frozen=True):
    by: str
    slices: dict[str, dict[str, dict[str, Summary]]]  # by value, then as `metrics`
    slice_intervals: dict[str, dict[str, dict[str, dict[str, list[float] | None]]]]
    slice_sizes: dict[str, dict[str, int]]  # by value and split
    small_slices: dict[str, list[str]]  # by split
    gaps: list[Gap]  # widest first


def sliced(
    contenders: list[Contender], splits: dict[str, np.ndarray], by: str, values: np.ndarray, resamples: int
) -> Slices:
    """Score each slice. `values` has a text for each scored image, and those with an empty one are in no slice."""
    distinct = sorted(set(values[np.concatenate(list(splits.values()))].tolist()) - {NO_VALUE}, key=_natural)
    if not 0 < len(distinct) <= MAX_SLICES:
        raise AttrbankError(
            f"--by {by} has {len(distinct):,} different values among these images, expected 1 to {MAX_SLICES}."
        )
    rows = {
        value: {split: inside for split, every in splits.items() if len(inside := every[values[every] == value])}
        for value in distinct
    }
    compared = {value: compare(contenders, parts, resamples) for value, parts in rows.items()}
    sizes = {value: {split: len(inside) for split, inside in parts.items()} for value, parts in rows.items()}
    return Slices(
        by=by,
        slices={value: comparison.metrics for value, comparison in compared.items()},
        slice_intervals={value: comparison.intervals for value, comparison in compared.items()},
        slice_sizes=sizes,
        small_slices={
            split: [value for value in distinct if 0 < sizes[value].get(split, 0) < SMALL_SLICE] for split in splits
        },
        gaps=_recall_gaps(contenders[0], _headline(splits), rows),
    )


def _recall_gaps(contender: Contender, split: str, slices: dict[str, dict[str, np.ndarray]]) -> list[Gap]:
    rows = {value: parts[split] for value, parts in slices.items() if split in parts}
    _, decisions = contender.outcome(contender.attributes)
    positive, weights = contender.scores.labels == 1, contender.scores.label_weights
    gaps = []
    for column, attribute in enumerate(contender.attributes):
        found = {value: inside[positive[inside, column]] for value, inside in rows.items()}
        recalls = {
            value: 100 * float(np.average(decisions[own, column], weights=weights[own, column].astype(np.float64)))
            for value, own in found.items()
            if len(own) >= LEAST_POSITIVES
        }
        if len(recalls) > 1:
            low, *_, high = sorted(recalls, key=recalls.__getitem__)
            gaps.append(Gap(attribute, split, recalls[high] - recalls[low], high, recalls[high], low, recalls[low]))
    return sorted(gaps, key=lambda gap: -gap.gap)[:LISTED_GAPS]


def _headline(splits: Collection[str]) -> str:
    return next(name for name in ("test", "val", *splits) if name in splits)


def _natural(text: str) -> list[tuple[int, str]]:
    """So that camera 2 comes before camera 10."""
    return [(len(part), part) if part.isdecimal() else (0, part) for part in re.split(r"(\d+)", text)]


def _slice_table(found: Mapping[str, Any]) -> Table:
    """Tabulate each slice of the headline split, weakest first by mA."""
    split = _headline(found["small_slices"])
    rows = []
    for value, heads in found["slices"].items():
        if split not in found["slice_sizes"][value]:
            continue
        own = list(heads)[2]  # after the two baselines
        metrics, intervals = heads[own][split], found["slice_intervals"][value][own][split]
        cells = [_with_interval(metrics[metric], intervals[metric]) for metric in ("mA", "F1", "mAP")]
        shift = " / ".join(_with_interval(heads["prior_shift"][split][metric], None) for metric in ("mA", "F1"))
        size = f"{found['slice_sizes'][value][split]:,}" + (" (small)" if value in found["small_slices"][split] else "")
        rows.append((metrics["mA"] is None, metrics["mA"] or 0, [value, size, *cells, shift]))
    return [found["by"], f"{split} images", "mA", "F1", "mAP", "prior shift mA / F1"], [row for *_, row in sorted(rows)]


def attribute_table(attributes: Mapping[str, AttributeScores]) -> Table:
    """Tabulate each attribute's scores with their intervals."""
    shown = ("AP", "precision", "recall", "mA", "rate", "false_alarms")
    rows = [
        [
            name,
            f"{each['positives']:,}",
            *(_with_interval(each[metric], each["intervals"].get(metric)) for metric in shown),  # type: ignore[literal-required]
            each["verdict"],
        ]
        for name, each in attributes.items()
    ]
    return ["attribute", "positives", *(name.replace("_", " ") for name in shown), "verdict"], rows


def _with_interval(value: float | None, bounds: list[float] | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f} ({bounds[0]:.1f} to {bounds[1]:.1f})" if bounds else f"{value:.2f}"


def slice_tables(found: Mapping[str, Any]) -> list[Table]:
    """Tabulate a `Slices` record, given as a dict: the widest gaps, if there are any, and then the slices."""
    rows = []
    for gap in found["gaps"][:SHOWN_GAPS]:
        ends = [f"{gap[f'{end}_recall']:.1f} at {found['by']}={gap[end]}" for end in ("high", "low")]
        rows.append([gap["attribute"], f"{gap['gap']:.1f}", *ends])
    gaps = ["attribute", "gap in recall", "highest", "lowest"], rows
    return [table for table in (gaps, _slice_table(found)) if table[1]]
