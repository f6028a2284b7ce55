"""Refits of one bank, one or a grid of them: taken from the cache, or trained together where they can be."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Any

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.evaluation.metrics import over_seeds
from attrbank.evaluation.scores import Scored, score_baselines
from attrbank.execution.threads import in_order
from attrbank.execution.workers import OpenWorkers, usable_cores
from attrbank.heads.head import Head
from attrbank.heads.refit.fit import Together, check_refit, with_each_decay
from attrbank.heads.refit.losses import BUILT_IN, Loss, behaviour_digest
from attrbank.heads.refit.task import objective_of
from attrbank.report.loggers.tracking import track
from attrbank.resolve.request import Request
from attrbank.settings.schema import RefitSettings, Settings
from attrbank.settings.values import Flat, checked
from attrbank.store.cache import Builder, Cache
from attrbank.store.keys import head_draft
from attrbank.store.manifest import Inputs, Manifest
from attrbank.store.records import read_figures
from attrbank.store.result import Result
from attrbank.store.sweep_table import Sweep, SweepRow

HEADS_AT_ONCE = 128  # bounds the logits held; fixed, since another number of heads would round differently

MAX_RUNS = 1024
SEED = "refit.seed"


@dataclass
class Run:
    settings: Settings
    draft: Manifest
    result: Result | None = None  # still None afterwards if it diverged
    reused: bool = False


def refit_all(
    bank: BankReader,
    wanted: Sequence[Settings],
    own: Mapping[str, Loss],
    cache: Cache,
    open_workers: OpenWorkers,
    force: bool,
) -> list[Run]:
    """A run for each of `wanted`. `own` adds a researcher's losses to the built-in ones."""
    for name in own.keys() & BUILT_IN.keys():
        raise AttrbankError(f"{name} is the name of a built-in loss. Give yours another.")
    losses = {**BUILT_IN, **own}
    for settings in wanted:
        check_refit(settings.refit, bank, losses)
    digests = {name: behaviour_digest(name, loss) for name, loss in own.items()}
    cache.hold_heads_of(bank.result)
    runs = []
    sharing: dict[tuple[Draws, tuple[int, ...], str, str], list[Run]] = {}
    for settings in wanted:
        refit = settings.refit
        draft = head_draft("refit", bank.result, settings, Inputs(loss=digests.get(refit.loss)))
        result = None if force else cache.finished(draft)
        runs.append(Run(settings, draft, result, reused=result is not None))
        if result is None:
            work = Draws.of(refit), tuple(_attribute_indices(refit, bank)), refit.head, refit.memory
            sharing.setdefault(work, []).append(runs[-1])
    if not sharing:
        return runs
    cache.check_writable()
    with open_workers() as workers:
        trainers: dict[tuple[int, ...], Together] = {}
        for (_, attributes, _, _), group in sharing.items():
            memory_mb = group[0].settings.run.memory_mb
            trainer = trainers.setdefault(attributes, Together(list(attributes), losses, workers, memory_mb))
            group.sort(key=lambda run: objective_of(run.settings.refit))
            size = HEADS_AT_ONCE // max(len(with_each_decay(run.settings.refit)) for run in group)
            for start in range(0, len(group), size):
                together = group[start : start + size]
                heads = trainer.heads(bank, [run.settings.refit for run in together])
                _store(together, heads, cache, force, workers.count)
    return runs


def _attribute_indices(settings: RefitSettings, bank: BankReader) -> list[int]:
    return sorted({bank.index(name) for name in settings.attributes or bank.meta.attributes})


def _store(runs: list[Run], heads: Iterator[Head | None], cache: Cache, force: bool, threads: int) -> None:
    """On threads, since sorting, hashing and writing free the interpreter's lock, and Ctrl-C lets each finish."""

    def builders() -> Iterator[tuple[Run, Builder]]:
        baselines = None
        for run, head in zip(runs, heads, strict=True):
            if head:
                baselines = baselines or score_baselines(head.scores)
                yield run, partial(_write, head, baselines)

    def store(job: tuple[Run, Builder]) -> tuple[Run, Result]:
        run, build = job
        return run, cache.produce(run.draft, build, force)[0]

    for run, result in in_order(store, builders(), threads):
        run.result = result


def _write(head: Head, baselines: dict[str, Scored], output: Path, _scratch: Path) -> None:
    head.write(output, baselines)


def refit_one(
    request: Request, bank: BankReader, settings: Settings, losses: Mapping[str, Loss]
) -> tuple[Result, bool]:
    """The head, and whether it was reused."""
    (run,) = refit_many(request, bank, [settings], losses)
    if run.result is None:
        raise AttrbankError("The refit diverged: its loss grew or is not finite. Lower refit.lr.")
    return run.result, run.reused


def refit_many(request: Request, bank: BankReader, wanted: Sequence[Settings], losses: Mapping[str, Loss]) -> list[Run]:
    runs = refit_all(bank, wanted, losses, request.cache, partial(request.open_workers, usable_cores()), request.force)
    track([run.result for run in runs if run.result], wanted[0].run.log, request.cache.path)
    return runs


def warn_of_kept(attributes: list[str]) -> None:
    if attributes:
        names = ", ".join(attributes)
        log.warning(
            f"These attributes have no positive or no negative to draw, and keep their stage-1 classifier: {names}."
        )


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
