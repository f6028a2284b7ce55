"""One metric along one axis of a sweep, as a figure for a paper."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from attrbank.core.messages import AttrbankError
from attrbank.report.charts import GREY, STYLE
from attrbank.settings.values import PARAMETERS, Flat
from attrbank.store.records import Sweep, SweepRow

SPLIT_NAMES = {"val": "validation {}", "test": "test {}", "test_seen": "{}, seen", "test_unseen": "{}, unseen"}
LOGARITHMIC_FROM = 20  # the ratio of the largest value to the smallest
MOST_TICKS = 8


def write_plot(path: Path, suffix: str, sweep: Sweep, points: list[Flat], split: str, metric: str) -> None:
    """Plot along the grid's first axis of numbers, or else its first, with a line for each value of the others."""
    rows = [row for row in sweep.table if row.mean.get("refit", {}).get(split, {}).get(metric) is not None]
    if not rows:
        raise AttrbankError(f"No run of this sweep has {metric} on {split} to plot. Name another in --plot-metric.")
    values = {name: list({repr(each[name]): each[name] for each in points}.values()) for name in rows[0].settings}
    varied = [name for name in values if len(values[name]) > 1] or list(values)
    numeric = [name for name in varied if _are_numbers(values[name])]
    axis = (numeric or varied)[0]
    lines = defaultdict(list)
    for row in sorted(rows, key=lambda row: [values[name].index(row.settings[name]) for name in varied]):
        others = [name for name in varied if name != axis and row.settings[name] is not None]
        lines[", ".join(f"{_short(name)} {row.settings[name]}" for name in others)].append(row)

    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    with matplotlib.rc_context(STYLE | {"pdf.fonttype": 42}), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(4.2, 3), layout="constrained")
        axes = figure.subplots()
        numbers = sorted(value for value in values[axis] if value is not None) if numeric else []
        for number, (label, line) in enumerate(lines.items()):
            _draw_line(axes, line, axis, None if numeric else values[axis], (split, metric), label, f"C{number}")
        axes.axhline(rows[0].mean["prior_shift"][split][metric], color=GREY, linestyle="--", label="prior shift")
        if numbers and 0 < LOGARITHMIC_FROM * numbers[0] <= numbers[-1]:
            axes.set_xscale("log")
        if not numeric:
            axes.set_xticks(range(len(values[axis])), list(map(str, values[axis])))
        elif len(numbers) <= MOST_TICKS:
            axes.set_xticks(numbers, [f"{number:.3g}" for number in numbers])
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel=_short(axis), ylabel=SPLIT_NAMES[split].format(metric))
        axes.legend()
        figure.savefig(path, format=suffix.lstrip("."))


def _draw_line(
    axes: Any, rows: list[SweepRow], axis: str, names: list[Any] | None, shown: tuple[str, str], label: str, colour: str
) -> None:
    """Draw means with their spread over seeds. A row that does not read a numeric axis is level along it."""
    split, metric = shown
    points = []
    for row in rows:
        value, mean, std = row.settings[axis], row.mean["refit"][split][metric], row.std["refit"][split][metric]
        if names is None and value is None:
            axes.axhline(mean, color=colour, linestyle=":", label=label or f"no {_short(axis)}")
        else:
            points.append((value if names is None else names.index(value), mean, std or 0.0))
    if points:
        style = "o" if names else "o-"
        axes.errorbar(*np.transpose(sorted(points)), fmt=style, color=colour, markersize=4, capsize=3, label=label)


def _are_numbers(values: list[Any]) -> bool:
    given = [value for value in values if value is not None]
    return bool(given) and all(type(value) in (int, float) for value in given)


def _short(name: str) -> str:
    return name.removeprefix(f"{PARAMETERS}.").removeprefix("refit.")
