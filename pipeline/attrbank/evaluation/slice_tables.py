"""Slices as rows of text, for the terminal, the report and the model card alike."""

from collections.abc import Mapping
from typing import Any

SHOWN_GAPS = 8
Table = tuple[list[str], list[list[str]]]


def slice_table(found: Mapping[str, Any]) -> Table:
    """From a `Slices` record as a dict: each slice of the headline split, weakest first by mA."""
    split = next((name for name in ("test", "val") if name in found["small_slices"]), next(iter(found["small_slices"])))
    rows = []
    for value, heads in found["slices"].items():
        if split not in found["slice_sizes"][value]:
            continue
        own = list(heads)[2]  # after the two baselines
        figures, intervals = heads[own][split], found["slice_intervals"][value][own][split]
        cells = [_with_interval(figures[metric], intervals[metric]) for metric in ("mA", "F1", "mAP")]
        shift = " / ".join(_with_interval(heads["prior_shift"][split][metric], None) for metric in ("mA", "F1"))
        size = f"{found['slice_sizes'][value][split]:,}" + (" (small)" if value in found["small_slices"][split] else "")
        rows.append((figures["mA"] is None, figures["mA"] or 0, [value, size, *cells, shift]))
    return [found["by"], f"{split} images", "mA", "F1", "mAP", "prior shift mA / F1"], [row for *_, row in sorted(rows)]


def gap_table(found: Mapping[str, Any]) -> Table:
    rows = [
        [
            gap["attribute"],
            f"{gap['gap']:.1f}",
            *(f"{gap[f'{end}_recall']:.1f} at {found['by']}={gap[end]}" for end in ("high", "low")),
        ]
        for gap in found["gaps"][:SHOWN_GAPS]
    ]
    return ["attribute", "gap in recall", "highest", "lowest"], rows


def _with_interval(value: float | None, bounds: list[float] | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f} ({bounds[0]:.1f} to {bounds[1]:.1f})" if bounds else f"{value:.2f}"


def slice_tables(found: Mapping[str, Any]) -> list[Table]:
    """The widest gaps first, if there are any, and then the slices."""
    return [table for table in (gap_table(found), slice_table(found)) if table[1]]
