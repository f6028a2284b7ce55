"""`sweep`: a grid of refits on one bank, ranked on validation."""

import math
import os
import shutil
from collections.abc import Iterable, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any, Unpack

from attrbank.bank.reader import BankReader
from attrbank.commands.refit import warn_of_kept
from attrbank.commands.request import Options, Request
from attrbank.commands.resolver import choose_upstream
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.evaluation.metrics import METRICS
from attrbank.evaluation.seeds import over_seeds
from attrbank.heads.head import describe_head
from attrbank.heads.refit.batch import Run, refit_all
from attrbank.heads.refit.losses import Loss
from attrbank.settings.values import Flat, checked, to_flat, to_settings
from attrbank.store.files import json_digest, replacing, write_json
from attrbank.store.keys import draft_manifest
from attrbank.store.spreadsheet import write_records

MAX_RUNS = 1024
SEED = "refit.seed"
SUMMARY, TABLE = "sweep.json", "sweep.csv"


def run_sweep(
    grid: Mapping[str, Iterable[Any]],
    *,
    rank_by: str = "mA",
    out: str | os.PathLike[str] | None = None,
    losses: Mapping[str, Loss] | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Refit at every point of `grid`, such as {"refit.lr": [1e-4, 1e-3], "refit.seed": range(3)}.

    Gives `runs`, each a refit's JSON with its `settings` and `diverged`, and `table`, a row for each point
    with the `mean` and `std` over its seeds, best first by the validation metric `rank_by`.
    """
    points = grid_points(grid)
    if rank_by not in METRICS:
        raise AttrbankError(f"Cannot rank by {rank_by}: expected one of {', '.join(METRICS)}.")
    request = Request.parse(options)
    bank, settings = choose_upstream(request, "bank")
    wanted = [to_settings(to_flat(settings) | point) for point in points]
    runs = [
        _described(run, point)
        for run, point in zip(refit_all(request, BankReader(bank), wanted, losses or {}), points, strict=True)
    ]
    warn_of_kept(sorted({name for run in runs for name in run.get("kept_stage1", [])}))
    table = _ranked(runs, rank_by)

    def write(output: Path, _scratch: Path) -> None:
        write_json(output / SUMMARY, {"rank_by": rank_by, "table": table})
        write_records(output / TABLE, [_record(row) for row in table])

    draft = draft_manifest("sweep", "sweep", settings, (), {"table": json_digest([rank_by, table])}, upstream=bank.key)
    result, _ = request.cache.produce(draft, write, request.force)
    if out:
        with replacing(Path(out)) as temporary:
            shutil.copyfile(result.checked_path(TABLE), temporary)
    return {
        "key": result.key,
        "path": result.where,
        "reused": all(run["reused"] for run in runs),
        "csv": str(out or Path(result.where) / TABLE),
        "rank_by": rank_by,
        "table": table,
        "runs": runs,
    }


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


def _described(run: Run, point: Flat) -> dict[str, Any]:
    failed = {"key": run.draft.key, "path": None, "reused": False, "metrics": None}
    return (describe_head(run.result, run.reused) if run.result else failed) | {
        "settings": point,
        "diverged": not run.result,
    }


def _ranked(runs: list[dict[str, Any]], rank_by: str) -> list[dict[str, Any]]:
    by_point: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        by_point.setdefault(repr(_without_seed(run["settings"])), []).append(run)
    table = []
    for seeds in by_point.values():
        finished = [run for run in seeds if not run["diverged"]]
        mean, std = over_seeds([run["metrics"] for run in finished])
        row = {"settings": _without_seed(seeds[0]["settings"]), "keys": [run["key"] for run in finished]}
        table.append(row | {"diverged": len(seeds) - len(finished), "mean": mean, "std": std})

    def merit(row: dict[str, Any]) -> float:
        return row["mean"].get("refit", {}).get("val", {}).get(rank_by) or 0.0

    if not any(map(merit, table)) and not all(row["diverged"] for row in table):
        log.warning("There are no validation figures to rank by, so the table is in the grid's order.")
    return sorted(table, key=lambda row: (bool(row["diverged"]), -merit(row)))


def _without_seed(point: Flat) -> Flat:
    return {name: value for name, value in point.items() if name != SEED}


def _record(row: dict[str, Any]) -> dict[str, Any]:
    record = row["settings"] | {"seeds": len(row["keys"]), "diverged": row["diverged"], "keys": " ".join(row["keys"])}
    for split, figures in row["mean"].get("refit", {}).items():
        for metric, mean in figures.items():
            record |= {f"{split}_{metric}": mean, f"{split}_{metric}_std": row["std"]["refit"][split][metric]}
        record |= {f"prior_shift_{split}_{name}": row["mean"]["prior_shift"][split][name] for name in ("mA", "F1")}
    return record
