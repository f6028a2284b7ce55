"""A grid of refits on one bank, ranked on validation."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any

import msgspec

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.evaluation.seeds import over_seeds
from attrbank.heads.refit.batch import Run
from attrbank.settings.values import Flat, checked
from attrbank.store.figures import read_figures
from attrbank.store.files import write_json
from attrbank.store.spreadsheet import write_records

MAX_RUNS = 1024
SEED = "refit.seed"
SUMMARY, TABLE = "sweep.json", "sweep.csv"


class SweepRow(msgspec.Struct, frozen=True):
    """One point of the grid, over its seeds. `mean` and `std` are shaped as a head's metrics."""

    settings: Flat
    keys: list[str]
    diverged: int
    mean: dict[str, Any]
    std: dict[str, Any]


class Sweep(msgspec.Struct, frozen=True):
    rank_by: str
    table: list[SweepRow]

    def write(self, folder: Path) -> None:
        write_json(folder / SUMMARY, self)
        write_records(folder / TABLE, [_record(row) for row in self.table])


def grid_points(grid: Mapping[str, Iterable[Any]]) -> list[Flat]:
    if not grid:
        raise AttrbankError("The grid is empty. Give an axis, such as --grid refit.lr=1e-4,1e-3.")
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise AttrbankError(f"The grid's {name} is {values!r}, expected a list of values.")
        given = [checked(name, value, "In the grid: ") for value in islice(values, MAX_RUNS + 1)]
        if not given:
            raise AttrbankError(f"The grid's {name} has no values.")
        if not name.startswith("refit."):
            raise AttrbankError(
                f"A sweep varies refit settings on one bank, and {name} is not one. Use `attrbank study`."
            )
        if len(given) > MAX_RUNS:
            raise AttrbankError(f"The grid's {name} alone is over the limit of {MAX_RUNS:,} runs. Split it up.")
        axes[name] = list({repr(value): value for value in given}.values())
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise AttrbankError(f"The grid has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it up.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def ranked(runs: list[Run], points: list[Flat], rank_by: str, can_choose: bool) -> Sweep:
    """A row for each point but for its seed, best first by the validation metric `rank_by`."""
    by_point: dict[str, tuple[Flat, list[Run]]] = {}
    for run, point in zip(runs, map(_without_seed, points), strict=True):
        by_point.setdefault(repr(point), (point, []))[1].append(run)
    table = []
    for point, seeds in by_point.values():
        finished = [run.result for run in seeds if run.result]
        mean, std = over_seeds([read_figures(result).metrics for result in finished])
        table.append(SweepRow(point, [result.key for result in finished], len(seeds) - len(finished), mean, std))

    def merit(row: SweepRow) -> float:
        return can_choose * (row.mean.get("refit", {}).get("val", {}).get(rank_by) or 0.0)

    if not any(map(merit, table)) and not all(row.diverged for row in table):
        log.warning("Validation has too few labels to rank by, so the table is in the grid's order.")
    return Sweep(rank_by, sorted(table, key=lambda row: (bool(row.diverged), -merit(row))))


def _without_seed(point: Flat) -> Flat:
    return {name: value for name, value in point.items() if name != SEED}


def _record(row: SweepRow) -> dict[str, Any]:
    record = row.settings | {"seeds": len(row.keys), "diverged": row.diverged, "keys": " ".join(row.keys)}
    for split, figures in row.mean.get("refit", {}).items():
        for metric, mean in figures.items():
            record |= {f"{split}_{metric}": mean, f"{split}_{metric}_std": row.std["refit"][split][metric]}
        record |= {f"prior_shift_{split}_{name}": row.mean["prior_shift"][split][name] for name in ("mA", "F1")}
    return record
