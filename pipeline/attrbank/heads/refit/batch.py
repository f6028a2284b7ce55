"""Refits of one bank, one or many: check them, take what is cached, and train the rest together where they can."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.errors import AttrbankError
from attrbank.core.groups import restricted
from attrbank.evaluation.scores import Scores, score_baselines
from attrbank.execution.workers import OpenWorkers, Workers
from attrbank.heads.baseline import advised_remarks, stage1_scores
from attrbank.heads.fitters import FITTERS, Fitter, head_format
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.linear import Linear
from attrbank.heads.refit.checks import check_refit
from attrbank.heads.refit.losses import BUILT_IN, Loss, behaviour_digest
from attrbank.heads.refit.selection import chosen_on_validation, with_each_decay
from attrbank.heads.refit.solver import curve_steps
from attrbank.heads.refit.task import Fitted, fit_attribute, objective_of
from attrbank.settings.schema import RefitSettings, Settings
from attrbank.store.cache import Cache
from attrbank.store.keys import head_draft
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result

HEADS_AT_ONCE = 64  # bounds the logits held; fixed, since another number of heads would round differently
DIVERGED_LOSS_RATIO = 10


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
        draft = head_draft("refit", bank.result, settings, digests.get(refit.loss, {}), head_format(refit))
        result = None if force else cache.finished(draft)
        runs.append(Run(settings, draft, result, reused=result is not None))
        if result is None:
            work = Draws.of(refit), tuple(_attribute_indices(refit, bank)), refit.head, refit.memory
            sharing.setdefault(work, []).append(runs[-1])
    if not sharing:
        return runs
    cache.check_writable()
    fitters: dict[object, Fitter] = {}
    with open_workers() as workers:
        for (_, attributes, kind, memory), group in sharing.items():
            group.sort(key=lambda run: objective_of(run.settings.refit))
            size = HEADS_AT_ONCE // max(len(with_each_decay(run.settings.refit)) for run in group)
            for start in range(0, len(group), size):
                together = group[start : start + size]
                linear_heads = _train(bank, together, list(attributes), losses, workers)
                if (attributes, kind, memory) not in fitters:
                    fitters[attributes, kind, memory] = FITTERS[kind](
                        bank, bank.labels[:, attributes], group[0].settings.refit
                    )
                _finish(together, linear_heads, fitters[attributes, kind, memory], cache, force)
    return runs


def _attribute_indices(settings: RefitSettings, bank: BankReader) -> list[int]:
    return sorted({bank.index(name) for name in settings.attributes or bank.meta.attributes})


def _train(
    bank: BankReader, runs: list[Run], attributes: list[int], losses: Mapping[str, Loss], workers: Workers
) -> Iterator[Head | None]:
    """The linear head of each run and each of its decays, in turn; None where it diverged."""
    heads = [head for run in runs for head in with_each_decay(run.settings.refit)]
    budget = runs[0].settings.run.memory_mb * 10**6 // min(workers.count, len(attributes))
    stage1 = stage1_scores(bank, attributes)
    tasks = [partial(fit_attribute, bank, attribute, heads, losses, budget) for attribute in attributes]
    with threadpool_limits(1, "blas"):  # small products; attributes are what runs in parallel
        fitted = dict(zip(attributes, workers.run(tasks, "Refit", "attributes"), strict=True))
    return (_assemble(bank, fitted, index, head.steps, stage1) for index, head in enumerate(heads))


def _finish(runs: list[Run], linear_heads: Iterator[Head | None], fitter: Fitter, cache: Cache, force: bool) -> None:
    """Fit each run's kind of head, choose on validation, and store it."""
    baselines = None
    for run in runs:
        decays = [choice.weight_decay for choice in with_each_decay(run.settings.refit)]
        by_decay = {decay: head and fitter(head) for decay, head in zip(decays, linear_heads, strict=False)}
        if head := chosen_on_validation(by_decay, run.settings.refit):
            baselines = baselines or score_baselines(head.scores)
            write = partial(lambda head, baselines, output, _scratch: head.write(output, baselines), head, baselines)
            run.result, _ = cache.produce(run.draft, write, force)


def _assemble(
    bank: BankReader, fitted: dict[int, Fitted | None], index: int, steps: int, stage1: Scores
) -> Head | None:
    """The head at `index` of each attribute's product; None if it diverged."""
    parameters = np.zeros((len(fitted), bank.meta.feature_dim + 1), np.float32)
    logits = stage1.logits.T.copy()
    for row, (attribute, fit) in enumerate(fitted.items()):
        if fit:
            parameters[row], logits[row] = fit.parameters[index], fit.logits[index]
        elif (kept := bank.stage1_parameters(attribute)) is not None:
            parameters[row] = kept
    curves = [fit.curve[:, index] for fit in fitted.values() if fit]
    curve: list[float] = np.array(curves, np.float64).mean(axis=0).tolist() if curves else []
    blew_up = curve and not curve[-1] <= DIVERGED_LOSS_RATIO * max(curve[0], np.log(2))
    if blew_up or not (np.isfinite(parameters).all() and np.isfinite(logits).all()):
        return None
    names = [bank.meta.attributes[attribute] for attribute in fitted]
    groups, exclusive = restricted(bank.meta.groups, bank.meta.exclusive, names)
    meta = HeadMeta(
        name="refit",
        feature=bank.meta.feature,
        backbone=bank.meta.backbone,
        attributes=names,
        groups=groups,
        exclusive=exclusive,
        remarks=advised_remarks(bank),
        kept_stage1=[name for name, fit in zip(names, fitted.values(), strict=True) if not fit],
        curve=list(zip(curve_steps(steps), curve, strict=False)),
    )
    return Head(meta, Linear.of(meta.feature, parameters), stage1.with_logits(logits.T))
