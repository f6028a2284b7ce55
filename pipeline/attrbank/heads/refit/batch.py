"""Refits of one bank, one or many: check them, take what is cached, and train the rest together where they can."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.errors import AttrbankError
from attrbank.evaluation.scores import Scored, score_baselines
from attrbank.execution.threads import in_order
from attrbank.execution.workers import OpenWorkers
from attrbank.heads.head import Head
from attrbank.heads.refit.checks import check_refit
from attrbank.heads.refit.losses import BUILT_IN, Loss, behaviour_digest
from attrbank.heads.refit.selection import with_each_decay
from attrbank.heads.refit.task import objective_of
from attrbank.heads.refit.together import Together
from attrbank.settings.schema import RefitSettings, Settings
from attrbank.store.cache import Builder, Cache
from attrbank.store.keys import head_draft
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result

HEADS_AT_ONCE = 128  # bounds the logits held; fixed, since another number of heads would round differently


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
    digests = {name: {"loss": behaviour_digest(name, loss)} for name, loss in own.items()}
    cache.hold_heads_of(bank.result)
    runs = []
    sharing: dict[tuple[Draws, tuple[int, ...], str, str], list[Run]] = {}
    for settings in wanted:
        refit = settings.refit
        draft = head_draft("refit", bank.result, settings, digests.get(refit.loss, {}))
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
