"""`refit` and `sweep`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Unpack

import msgspec

from attrbank.api.options import HeadJson, Options, PathLike, StageJson, head_json, stage_json, takes_options
from attrbank.api.outputs import Output, check_output_beside
from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError
from attrbank.heads.head import FitFunction
from attrbank.heads.refit.fit import Methods, warn_if_memorised
from attrbank.heads.refit.losses import Loss
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import parse_request
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat
from attrbank.store.files import json_digest, replacing
from attrbank.store.keys import draft_manifest
from attrbank.store.records import METRICS, TABLE
from attrbank.store.result import Inputs, Result
from attrbank.workflow.refit import (
    Run,
    choose_bank_to_refit,
    grid_points,
    ranked,
    refit_many,
    refit_one,
    sweep_points,
    warn_single_class,
)

Losses = Mapping[str, Loss] | None
Heads = Mapping[str, FitFunction] | None


@takes_options
def run_refit(*, losses: Losses = None, heads: Heads = None, **options: Unpack[Options]) -> HeadJson:
    """Train a fresh classifier per attribute from label-balanced draws, or find the head in the cache.

    `losses` and `heads` add names that `refit.loss` and `refit.head` may take; a head is a function
    `fit(bank, settings)` that returns a `Classifier`. Returns `key`, `path`, `reused` and
    `metrics[head][split][metric]` in percent.
    """
    request = parse_request(options)
    choice = choose_bank_to_refit(request)
    return refit_json(request, choice.result, choice.settings, losses, heads) | {"resolved": choice.resolved}


def refit_json(request: Request, bank: Result, settings: Settings, losses: Losses, heads: Heads = None) -> HeadJson:
    """Fit a head or take the cached one, log its warnings and return its JSON."""
    reader = BankReader(bank)
    answer = head_json(*refit_one(request, reader, settings, Methods.including(losses, heads)), bank)
    warn_if_memorised(reader, settings.refit)
    warn_single_class(answer["kept_stage1"])
    return answer


class SweepJson(StageJson):
    csv: str
    plot: str | None
    rank_by: str
    table: list[dict[str, Any]]
    runs: list[dict[str, Any]]


@takes_options
def run_sweep(
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    seeds: int | None = None,
    rank_by: str = "mA",
    out: PathLike | None = None,
    plot: PathLike | None = None,
    plot_metric: str | None = None,
    overwrite: bool = False,
    losses: Losses = None,
    heads: Heads = None,
    **options: Unpack[Options],
) -> SweepJson:
    """Refit at every point of `grid`, such as {"refit.lr": [1e-4, 1e-3]}, with so many `seeds` from refit.seed on.

    Returns `runs`, each a refit's JSON with its `settings` and `diverged`, and `table`, a row for each point
    with the `mean` and `std` over its seeds, best first by the validation metric `rank_by`. `out` gets it as CSV.
    `plot`, a PDF or SVG file, gets that metric along the grid's first axis of numbers, or else `plot_metric`, such as
    "test_mA". `losses` and `heads` are as in `run_refit`.
    """
    points = grid_points(grid or {}, seeds)
    if rank_by not in METRICS:
        raise AttrbankError(f"Cannot rank by {rank_by}: expected one of {', '.join(METRICS)}.")
    plotted = _plotted(plot, plot_metric, rank_by, points[0])
    request = parse_request(options)
    choice = choose_bank_to_refit(request)
    for file in filter(None, (out, plot)):
        check_output_beside(file, request, [choice.result])
    output = Output.claim(out, "sweep", (".csv",), overwrite) if out else None
    figure = Output.claim(plot, "sweep", (".pdf", ".svg"), overwrite) if plot else None
    for name in grid or ():  # whose inherited value is not used
        choice.resolved["settings"].pop(name, None)
    if seeds:
        points = [point | {"refit.seed": choice.settings.refit.seed + point["refit.seed"]} for point in points]
    bank, methods = BankReader(choice.result), Methods.including(losses, heads)
    points, wanted = sweep_points(points, choice.settings, methods)
    runs = refit_many(request, bank, wanted, methods)
    answers = [_run_json(run, point, choice.result) for run, point in zip(runs, points, strict=True)]
    warn_single_class(sorted({name for answer in answers for name in answer.get("kept_stage1", [])}))
    sweep = ranked(runs, points, rank_by, bank.can_choose(wanted[0].refit.least_labels))
    table = msgspec.to_builtins(sweep.table)
    draft = draft_manifest("sweep", wanted[0], Inputs(table=json_digest([rank_by, table])))
    draft = msgspec.structs.replace(draft, upstream=choice.result.key)
    result, _ = request.cache.produce(draft, lambda output, _: sweep.write(output), request.force)
    if output:
        output.write_text(result.read(TABLE).decode())
    if figure:
        from attrbank.report.sweep_plot import write_plot  # Matplotlib takes longer to import than a refit to run

        with replacing(figure.path) as temporary:
            write_plot(temporary, figure.suffix, sweep, points, *plotted)
        figure.record()
    return {
        **stage_json(result, all(run.reused for run in runs)),
        "csv": str(out or Path(result.where) / TABLE),
        "plot": str(plot) if plot else None,
        "rank_by": rank_by,
        "table": table,
        "runs": answers,
        "resolved": choice.resolved,
    }


def _plotted(plot: PathLike | None, asked: str | None, rank_by: str, point: Flat) -> tuple[str, str]:
    """Return the split and the metric to plot, which are named as in the sweep's CSV."""
    if asked and not plot:
        raise AttrbankError("--plot-metric has no effect without --plot FILE.pdf.")
    if plot and point.keys() == {"refit.seed"}:
        raise AttrbankError("--plot needs an axis other than the seeds, such as --grid refit.lr=1e-4,1e-3.")
    split, _, metric = (asked or rank_by).rpartition("_")
    if split not in ("", "val", "test", "test_seen", "test_unseen") or metric not in METRICS:
        raise AttrbankError(
            f"Cannot plot {asked}: expected one of {', '.join(METRICS)}, after val_, test_, test_seen_ or test_unseen_."
        )
    return split or "val", metric


def _run_json(run: Run, point: Flat, bank: Result) -> dict[str, Any]:
    diverged = {"key": run.draft.key, "path": None, "reused": False, "metrics": None}
    answer: Mapping[str, Any] = head_json(run.result, run.reused, bank) if run.result else diverged
    return {**answer, "settings": point, "diverged": not run.result}
