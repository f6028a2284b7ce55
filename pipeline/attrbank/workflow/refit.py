"""Refits of one bank, one or a grid of them: taken from the cache, or trained together where they can be."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from numbers import Integral
from typing import Any

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.metrics import over_seeds
from attrbank.evaluation.operating import calibration_on_validation
from attrbank.evaluation.scores import Scored, score, score_baselines
from attrbank.execution.workers import threaded_map, usable_cores
from attrbank.heads.embedding import blocks
from attrbank.heads.head import Head, TrainingBank
from attrbank.heads.refit.fit import Choices, Methods, Refitter, check_own_losses, check_refit, with_each_decay
from attrbank.heads.refit.losses import BUILT_IN
from attrbank.heads.refit.task import objective_of
from attrbank.heads.registry import HEADS
from attrbank.report.tracking import track
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, by_key
from attrbank.settings.schema import RefitSettings, Settings, with_point_settled
from attrbank.settings.values import PARAMETERS, Flat, checked, to_flat, to_settings
from attrbank.store.keys import head_draft
from attrbank.store.records import Sweep, SweepRow, read_metrics
from attrbank.store.result import Inputs, Manifest, Result
from attrbank.workflow.banks import choose_bank

HEADS_AT_ONCE = 128  # bounds the logits held; fixed, since another number of heads would round differently
HEADS_A_THREAD = 8  # each thread that writes heads takes some MB, and saves little time on fewer
MAX_RUNS = 1024
DIVERGED = "The refit diverged: its loss grew or is not finite. Lower refit.lr."


@dataclass
class Run:
    settings: Settings
    draft: Manifest
    result: Result | None = None  # still None afterwards if it diverged
    reused: bool = False


def refit_draft(bank: BankReader, settings: Settings, fitted: Head | None = None) -> Manifest:
    """Return the manifest of a refit.

    A user's own loss or head is keyed by what it `fitted`, since neither its source nor any probe covers all that it
    does. Until then its key is one that no result has, so it is always fitted.
    """
    refit, digest = settings.refit, fitted.digest() if fitted else None
    inputs = Inputs(
        loss=None if refit.loss in BUILT_IN else digest,
        head=None if refit.head in HEADS else digest,
    )
    return head_draft("refit", bank.result, settings, inputs)


def choose_bank_to_refit(request: Request) -> Choice:
    """Return the bank to refit, and the settings to refit it with."""
    named = by_key(request.cache, request.from_key) if request.from_key else None
    if named and named.manifest.stage == "extend":
        raise AttrbankError(
            f"{named.key} is a head from `extend`, and its bank has no rows for its attributes. To refit the bank's "
            f"own, give --from {named.manifest.upstream}. To fit these another way, run `attrbank extend` again."
        )
    return choose_bank(request, uses=("refit.",))


def refit_one(request: Request, bank: BankReader, settings: Settings, methods: Methods) -> tuple[Result, bool]:
    """Fit a head, or return the cached one. Also return whether it was reused."""
    (run,) = refit_many(request, bank, [settings], methods)
    if run.result is None:
        raise AttrbankError(DIVERGED)
    return run.result, run.reused


def refit_many(request: Request, bank: BankReader, wanted: Sequence[Settings], methods: Methods) -> list[Run]:
    """Return a run for each of `wanted`, fitting those that are not cached."""
    for settings in wanted:
        check_refit(settings.refit, bank, methods)
    check_own_losses([settings.refit for settings in wanted], bank, methods)
    runs = [Run(settings, refit_draft(bank, settings)) for settings in wanted]
    request.cache.hold_heads_of(bank.result)
    for run in runs:
        run.result = None if request.force else request.cache.finished(run.draft)
        run.reused = run.result is not None
    if missing := [run for run in runs if not run.reused]:
        request.cache.check_writable()
        _fit_and_store(request, bank, missing, methods)
    track([run.result for run in runs if run.result], wanted[0].run.log, request.cache.path)
    return runs


def _fit_and_store(request: Request, bank: BankReader, runs: list[Run], methods: Methods) -> None:
    sharing: dict[tuple[tuple[int, ...], str], list[Run]] = {}
    for run in runs:
        refit = run.settings.refit
        attributes = tuple(sorted({bank.index(name) for name in refit.attributes or bank.meta.attributes}))
        sharing.setdefault((attributes, refit.choose_on), []).append(run)
    with request.open_workers(usable_cores()) as workers:

        @cache
        def refitter(reader: BankReader, attributes: tuple[int, ...], choose_on: str) -> Refitter:
            training = TrainingBank.of(reader, list(attributes), choose_on)
            return Refitter(training, methods, workers, runs[0].settings.run.memory_mb)

        for (attributes, choose_on), group in sharing.items():
            own = refitter(bank, attributes, choose_on)
            group.sort(key=lambda run: (repr(Draws.of(run.settings.refit)), objective_of(run.settings.refit)))
            size = HEADS_AT_ONCE // max(len(with_each_decay(run.settings.refit)) for run in group)
            for part in blocks(len(group), size):
                wanted = [with_point_settled(run.settings) for run in group[part]]
                if bank.first_round:
                    heads = _two_rounds(refitter(bank.first_round, attributes, choose_on), own, wanted)
                else:
                    heads = (refit[0] if refit else None for refit in own.fit_and_choose(wanted))
                threads = min(workers.count, len(wanted) // HEADS_A_THREAD)
                _store(request, bank, zip(group[part], heads, strict=True), threads)


def _two_rounds(first: Refitter, second: Refitter, wanted: list[RefitSettings]) -> Iterator[Head | None]:
    """Choose on the bank that holds validation out, then fit with those choices on the one that trains on it."""
    remark = "It was trained on train and validation. Its choices come from a first round that held validation out"
    is_changed = second.bank.reader.result.manifest.base
    remark += ", before this bank's labels or images were changed." if is_changed else "."
    refits = list(first.fit_and_choose(wanted))
    choices = [refit[1] if refit else Choices(weight_decay=0.0) for refit in refits]
    for refit, head in zip(refits, second.fit_with(wanted, choices), strict=True):
        if not (refit and head):
            yield None
            continue
        scores = refit[0].scores
        slope, intercept, _ = calibration_on_validation(scores)
        calibration = list(zip(slope.tolist(), intercept.tolist(), strict=True))
        yield head.noting([remark], {"first_round": score(scores, scores.logits).summary}, calibration=calibration)


def _store(request: Request, bank: BankReader, fitted: Iterator[tuple[Run, Head | None]], threads: int) -> None:
    """Write heads on threads, since sorting, hashing and writing free the GIL, and Ctrl-C lets each finish."""

    def jobs() -> Iterator[tuple[Run, Head, dict[str, Scored]]]:
        baselines = None
        for run, head in fitted:
            if head:
                baselines = baselines or score_baselines(head.scores)
                yield run, head, baselines

    def store(job: tuple[Run, Head, dict[str, Scored]]) -> None:
        run, head, baselines = job
        if run.settings.refit.head not in HEADS or run.settings.refit.loss not in BUILT_IN:
            run.draft = refit_draft(bank, run.settings, head)
        run.result, run.reused = request.cache.produce(
            run.draft, lambda output, _: head.write(output, baselines), request.force
        )

    list(threaded_map(store, jobs(), threads))


def warn_single_class(attributes: list[str]) -> None:
    """Warn of attributes that could not be refitted."""
    if names := ", ".join(attributes):
        log.warning(
            f"These attributes have no positive or no negative to draw, and keep their stage-1 classifier: {names}."
        )


def grid_points(grid: Mapping[str, Iterable[Any]], seeds: int | None = None) -> list[Flat]:
    """Return the checked settings of every point of a grid. `seeds` adds an axis of that many from 0."""
    if seeds is not None:
        if not isinstance(seeds, Integral) or seeds < 1:
            raise AttrbankError(f"--seeds is {seeds!r}, expected a number from 1.")
        if "refit.seed" in grid:
            raise AttrbankError("Give either --seeds or --grid refit.seed, not both.")
        grid = {**grid, "refit.seed": range(seeds)}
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


def settings_at(changes: list[Flat], bases: list[Settings], methods: Methods) -> list[tuple[Settings, set[str]]]:
    """Return the settings of runs that stand side by side, each with the names that were left out of it.

    A setting that only some runs read, such as one loss's gamma, is left out of the others. One that no run reads
    stays, to be refused.
    """
    wanted = [to_settings(to_flat(base) | own) for base, own in zip(bases, changes, strict=True)]
    flats = [to_flat(settings) for settings in wanted]
    for flat in flats:
        flat |= {f"{PARAMETERS}.{name}": value for name, value in flat.pop(PARAMETERS).items()}
    unread = [methods.unread_settings(settings.refit).keys() for settings in wanted]
    read = {name for flat, names in zip(flats, unread, strict=True) for name in flat.keys() - names}
    left_out = [read & set(names) for names in unread]
    return [
        (to_settings({name: value for name, value in flat.items() if name not in names}), names)
        for flat, names in zip(flats, left_out, strict=True)
    ]


def sweep_points(points: list[Flat], base: Settings, methods: Methods) -> tuple[list[Flat], list[Settings]]:
    """Return the distinct points of a grid and their settings. An axis is None where a point does not read it."""
    distinct = {}
    for point, (settings, left_out) in zip(points, settings_at(points, [base] * len(points), methods), strict=True):
        shown = {name: None if name in left_out else value for name, value in point.items()}
        distinct[repr(shown)] = shown, settings
    return [point for point, _ in distinct.values()], [settings for _, settings in distinct.values()]


def ranked(runs: list[Run], points: list[Flat], rank_by: str, can_choose: bool) -> Sweep:
    """Tabulate each point over its seeds, best first by the validation metric `rank_by`."""
    by_point: dict[str, tuple[Flat, list[Run]]] = {}
    for run, seeded in zip(runs, points, strict=True):
        point = {name: value for name, value in seeded.items() if name != "refit.seed"}
        by_point.setdefault(repr(point), (point, []))[1].append(run)
    table = []
    for point, seeds in by_point.values():
        finished = [run.result for run in seeds if run.result]
        mean, std = over_seeds([read_metrics(result).metrics for result in finished])
        table.append(SweepRow(point, [result.key for result in finished], len(seeds) - len(finished), mean, std))

    def merit(row: SweepRow) -> float:
        return can_choose * (row.mean.get("refit", {}).get("val", {}).get(rank_by) or 0.0)

    if not any(map(merit, table)) and not all(row.diverged for row in table):
        log.warning("Validation has too few labels to rank by, so the table is in the grid's order.")
    return Sweep(rank_by, sorted(table, key=lambda row: (bool(row.diverged), -merit(row))))
