"""Metrics for each slice of the images and where slices differ most, as records and as tables of text."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.evaluation.comparison import Contender, compare
from attrbank.evaluation.metrics import Figures

MAX_SLICES = 100
SMALL_SLICE = 100  # images
LEAST_POSITIVES = 10  # in a slice, for its recall to count towards a gap
LISTED_GAPS = 20
NO_VALUE = ""
SHOWN_GAPS = 8
Table = tuple[list[str], list[list[str]]]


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
    slices: dict[str, dict[str, dict[str, Figures]]]  # by value, then as `metrics`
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
    positive = contender.scores.labels == 1
    gaps = []
    for column, attribute in enumerate(contender.attributes):
        found = {value: decisions[inside[positive[inside, column]], column] for value, inside in rows.items()}
        recalls = {value: 100 * float(hits.mean()) for value, hits in found.items() if len(hits) >= LEAST_POSITIVES}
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
