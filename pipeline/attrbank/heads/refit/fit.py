"""Refits of one bank: their settings checked, their heads fitted, and decay and thresholds chosen on validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import loss_centroids
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.labels import VAL, check_names
from attrbank.core.messages import AttrbankError, log
from attrbank.evaluation.operating import best_candidate, candidate_thresholds, on_validation, parse_point
from attrbank.execution.workers import Workers
from attrbank.heads.classifiers import Classifier
from attrbank.heads.embedding import pooled_of
from attrbank.heads.head import Diverged, FitFunction, Head, TrainingBank, make_head
from attrbank.heads.refit.losses import BUILT_IN, OF_BCE, Loss, check_arguments, check_gradient, takes
from attrbank.heads.refit.task import LinearBatch, attribute_loss, objective_of
from attrbank.heads.registry import CLASSIFIERS, HEADS
from attrbank.settings.schema import (
    RefitSettings,
    check_refit_conflicts,
    chooses_on_validation,
    refuse_unread,
    tunes_on_validation,
    unread_settings,
)
from attrbank.settings.values import PARAMETERS

# A head for phrases draws no rows, so it reads none of these.
OF_DRAWN_ROWS = (
    *("loss", "steps", "lr", "weight_decay", "decay_choices", "batch_size", "init", "augment"),
    *("rows", "max_step", "max_rows", "sampling", "positive_share", "reweight"),
)
MEMORISED_LOSS_SHARE = 0.5  # of validation's
TOO_FEW = (
    "Nothing was chosen on validation, which has too few labels. "
    "The decay, the blend and the thresholds are the usual ones."
)
TOO_FEW_TO_COUNT = (
    "Nothing was chosen on validation, which has too few labels. The thresholds say yes about as often as train does."
)


@dataclass(frozen=True)
class Methods:
    """What refit.loss and refit.head may name."""

    losses: Mapping[str, Loss]
    heads: Mapping[str, FitFunction]

    @classmethod
    def including(cls, losses: Mapping[str, Loss] | None, heads: Mapping[str, FitFunction] | None) -> "Methods":
        """Return the built-in losses and heads together with a user's own."""
        losses, heads = losses or {}, heads or {}
        for what, taken in (("loss", losses.keys() & BUILT_IN.keys()), ("head", heads.keys() & HEADS.keys())):
            if taken:
                raise AttrbankError(f"{min(taken)} is the name of a built-in {what}. Give yours another.")
        if faulty := [name for name, fit in heads.items() if not callable(fit)]:
            raise AttrbankError(f"The head {faulty[0]} must be a function fit(bank, settings).")
        return cls({**BUILT_IN, **losses}, {**HEADS, **heads})

    def unread_settings(self, settings: RefitSettings) -> dict[str, str]:
        """Return the settings that nothing reads, each with what it needs. A user's head reads any parameter."""
        unread = unread_settings(settings)
        if settings.head not in HEADS:
            return unread
        loss = None if settings.loss in BUILT_IN else self.losses.get(settings.loss)
        methods = list(filter(callable, (getattr(loss, name, None) for name in ("value", "gradient"))))
        untaken = [name for name in settings.parameters if not any(takes(method, name) for method in methods)]
        return unread | {f"{PARAMETERS}.{name}": "a loss or head of your own that takes it" for name in untaken}


def check_choices(
    settings: RefitSettings, losses: Mapping[str, Loss] | None, heads: Mapping[str, FitFunction] = HEADS
) -> None:
    """Check the operating point, loss and head, which needs no bank. Without `losses` the loss is not used."""
    if settings.operating_point.strip().lower() != "auto":
        parse_point(settings.operating_point)
    for name, value, known in (("loss", settings.loss, losses), ("head", settings.head, heads)):
        if known and value not in known:
            raise AttrbankError(f"refit.{name} cannot be {value!r}: expected one of {', '.join(known)}.")
    if losses:
        refuse_unread(settings, Methods(losses, heads).unread_settings(settings))
    if losses and settings.loss not in BUILT_IN:
        check_arguments(losses[settings.loss], settings)


def check_refit(settings: RefitSettings, bank: BankReader, methods: Methods) -> None:
    """Refuse settings that conflict, or that this bank cannot serve."""
    check_choices(settings, methods.losses, methods.heads)
    check_refit_conflicts(settings)
    if settings.head in ("words", "blend") and bank.phrases is not None:
        need = "refit.head=linear, where attributes have phrases"
        refuse_unread(settings, {f"refit.{name}": need for name in OF_DRAWN_ROWS})
    Draws.of(settings).check(bank)
    check_names(settings.attributes or [], bank.meta.attributes, "refit.attributes")
    if (settings.init == "stage1" or settings.augment == "translate") and bank.stage1_weight is None:
        raise AttrbankError(
            "refit.init=stage1 and refit.augment=translate need stage 1's weights, and this bank was imported with "
            "logits alone. Run `attrbank bank import` again without logits."
        )
    if "pooled" in CLASSIFIERS.get(settings.head, Classifier).ALSO_READS:
        pooled_of(bank, f"refit.head={settings.head}")
    if settings.augment == "metasaug" and settings.loss not in OF_BCE:
        raise AttrbankError("refit.augment=metasaug needs a second derivative, which only bce and eq4 have.")
    if settings.augment == "metasaug" and not bank.has_validation:
        raise AttrbankError(
            "refit.augment=metasaug learns from validation images, and this bank has none. "
            "Run `attrbank stage1` and `attrbank stage2` again on train alone."
        )


def check_own_losses(wanted: Sequence[RefitSettings], bank: BankReader, methods: Methods) -> None:
    """Check each form of a user's loss at the first and the last step, on the rarest and the commonest attribute."""
    forms = {(objective_of(each)[:2], each.steps): each for each in wanted if each.loss not in BUILT_IN}
    if not forms:
        return
    by_rate = [bank.meta.attributes[column] for column in np.argsort(bank.rates) if 0 < bank.rates[column] < 1]
    for settings in forms.values():
        columns = [bank.index(name) for name in by_rate if name in (settings.attributes or by_rate)]
        for column, step in product(columns[:1] + columns[-1:], (0, settings.steps - 1)):
            check_gradient(settings.loss, attribute_loss(bank, column, methods.losses[settings.loss], settings), step)


def warn_if_memorised(bank: BankReader, settings: RefitSettings) -> None:
    """Warn if stage 1 has memorised its images: their rows are then nearly separable, and a refit corrects little."""
    if chooses_on_validation(settings) or not bank.can_choose():
        return
    train, rows = bank.centroids.mean(), bank.split == VAL
    val = loss_centroids(bank.stage1_logits[rows], bank.labels[rows])[0].mean()
    if train < MEMORISED_LOSS_SHARE * val:
        log.warning(
            f"Stage 1's loss is {train:.3f} on train and {val:.3f} on validation: it has memorised its "
            "images, so this refit corrects too little. Let validation choose: "
            "--set refit.operating_point=mA-within-F1=3 --set refit.decay_choices=0,0.01,0.1,1"
        )


def with_each_decay(settings: RefitSettings) -> list[RefitSettings]:
    """Return the settings of each head that one refit chooses among."""
    return [with_fields(settings, weight_decay=decay) for decay in dict.fromkeys(settings.decay_choices)] or [settings]


@dataclass(frozen=True)
class Choices:
    """All that a refit takes from validation."""

    weight_decay: float
    of_head: dict[str, Any] = field(default_factory=dict)  # through `TrainingBank.choose`, such as a memory's blend
    thresholds: np.ndarray | float = 0.0
    details: dict[str, Any] = field(default_factory=dict)  # for the JSON
    remarks: list[str] = field(default_factory=list)

    def applied_to(self, head: Head) -> Head:
        """Return the head with the thresholds moved into its bias."""
        return head.shifted(-self.thresholds).noting(self.remarks, self.details)


Refit = tuple[Head, Choices]


@dataclass(frozen=True)
class Refitter:
    """Fits heads on one read of a bank. One that diverges is None."""

    bank: TrainingBank
    methods: Methods
    workers: Workers
    memory_mb: int

    def fit_and_choose(self, wanted: Sequence[RefitSettings]) -> Iterator[Refit | None]:
        """Yield each head, and the choices that were made for it on validation."""
        candidates = [with_each_decay(settings) for settings in wanted]
        fits = self._fit([(each, Choices(each.weight_decay)) for group in candidates for each in group])
        for settings, group in zip(wanted, candidates, strict=True):
            finished = [refit for _ in group if (refit := next(fits))]
            yield best_on_validation(finished, settings) if finished else None

    def fit_with(self, wanted: Sequence[RefitSettings], fixed: Sequence[Choices]) -> Iterator[Head | None]:
        """Yield each head, fitted with choices that have already been made."""
        for refit in self._fit(list(zip(wanted, fixed, strict=True))):
            yield refit[1].applied_to(refit[0]) if refit else None

    def _fit(self, jobs: list[tuple[RefitSettings, Choices]]) -> Iterator[Refit | None]:
        wanted = [with_fields(settings, weight_decay=choices.weight_decay) for settings, choices in jobs]
        batch = LinearBatch(self.bank, wanted, self.methods.losses, self.workers, self.memory_mb)
        for index, (settings, (_, choices)) in enumerate(zip(wanted, jobs, strict=True)):
            bank = replace(
                self.bank, settings=settings, train_linear=partial(batch.fit, index), chosen=dict(choices.of_head)
            )
            try:
                head = make_head("refit", bank, self.methods.heads[settings.head](bank, settings))
            except Diverged:
                yield None
            else:
                batch.release(index)
                yield head, replace(choices, of_head=bank.chosen)


def best_on_validation(refits: list[Refit], settings: RefitSettings) -> Refit:
    """Return the best pair of a head and thresholds, or the first head if there is nothing to choose."""
    head, choices = refits[0]
    if not head.scores.can_choose(settings.least_labels):
        choices = replace(choices, remarks=[TOO_FEW] if choices.of_head or tunes_on_validation(settings) else [])
        if parse_point(settings.operating_point)[0] == "count":  # for which train's rates will do
            (thresholds,), _ = candidate_thresholds(head.scores, head.meta.attributes, "count")
            choices = replace(choices, thresholds=thresholds.astype(np.float32), remarks=[TOO_FEW_TO_COUNT])
    elif tunes_on_validation(settings):
        asked, options, metrics = settings.operating_point, [], []
        for head, choices in refits:
            candidates, missed = candidate_thresholds(head.scores, head.meta.attributes, asked)
            options += [(head, choices, thresholds, missed) for thresholds in candidates]
            metrics.append(on_validation(head.scores, candidates))
        try:
            best = best_candidate(np.concatenate(metrics), asked)
        except AttrbankError as error:  # one poor point must not end a sweep
            log.warning(f"{error} This refit takes that one.")
            asked = "best-F1"
            best = best_candidate(np.concatenate(metrics), asked)
        head, choices, thresholds, missed = options[best]
        chosen = {"weight_decay": choices.weight_decay, "operating_point": asked, **missed}
        chosen["on"] = "all" if head.scores.choosing is None else "unseen"
        choices = replace(choices, thresholds=thresholds.astype(np.float32), details={"chosen": chosen})
    return choices.applied_to(head), choices
