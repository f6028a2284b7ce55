"""The table of a sweep, as JSON and as CSV."""

from pathlib import Path
from typing import Any

import msgspec

from attrbank.settings.values import Flat
from attrbank.store.files import write_json
from attrbank.store.spreadsheet import write_records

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


def _record(row: SweepRow) -> dict[str, Any]:
    record = row.settings | {"seeds": len(row.keys), "diverged": row.diverged, "keys": " ".join(row.keys)}
    for split, metrics in row.mean.get("refit", {}).items():
        for metric, mean in metrics.items():
            record |= {f"{split}_{metric}": mean, f"{split}_{metric}_std": row.std["refit"][split][metric]}
        record |= {f"prior_shift_{split}_{name}": row.mean["prior_shift"][split][name] for name in ("mA", "F1")}
    return record
