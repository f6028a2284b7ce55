"""Refits that share their draws: checked, trained as one product, and then each chosen on validation.

A stage 1 that has memorised its images leaves nearly separable rows, and balanced draws of those correct too little.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace as with_fields
from threadpoolctl import threadpool_limits

from attrbank.bank.plan import loss_centroids
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import LEAST_LABELS, VAL, can_choose_on, check_names, restricted
from attrbank.core.log import log
from attrbank.evaluation.calibration import calibration_on_validation
from attrbank.evaluation.operating import (
    SEARCHED,
    best_candidate,
    fit_operating_point,
    on_validation,
    parse_point,
    searched_thresholds,
)
from attrbank.evaluation.scores import Scores, score
from attrbank.execution.workers import Workers
from attrbank.heads.classifiers import Linear
from attrbank.heads.embedding import pooled_of
from attrbank.heads.head import Head, HeadMeta, advised_remarks, stage1_scores
from attrbank.heads.memory import Recall
from attrbank.heads.refit.losses import BUILT_IN, Loss
from attrbank.heads.refit.solver import curve_steps
from attrbank.heads.refit.task import Fitted, fit_attribute
from attrbank.settings.conflicts import check_refit_conflicts, chooses_on_validation, tunes_on_validation
from attrbank.settings.schema import RefitSettings

MEMORISED_LOSS_SHARE = 0.5  # of validation's

DIVERGED_LOSS_RATIO = 10
TOO_FEW = (
    "Nothing was chosen on validation, which has too few labels. "
    "The decay, the blend and the thresholds are the usual ones."
)


class Fitter(Protocol):
    def __call__(self, head: Head, like: Head | None = None) -> Head:
        """What it would choose on validation, it takes from `like` if that is given."""
        ...


def _unchanged(head: Head, like: Head | None = None) -> Head:
    return head


# Each is given the bank, a label for its every image and each of the head's attributes, and the settings.
FITTERS: dict[str, Callable[[BankReader, np.ndarray, RefitSettings], Fitter]] = {
    "linear": lambda *_: _unchanged,
    "memory": Recall,
}


def check_choices(settings: RefitSettings, losses: Mapping[str, Loss]) -> None:
    """What can be checked before there is a bank."""
    parse_point(settings.operating_point)
    if settings.loss not in losses:
        raise AttrbankError(f"refit.loss cannot be {settings.loss!r}: expected one of {', '.join(losses)}.")


def check_refit(settings: RefitSettings, bank: BankReader, losses: Mapping[str, Loss]) -> None:
    check_choices(settings, losses)
    check_refit_conflicts(settings)
    Draws.of(settings).check(bank)
    if settings.attributes is not None:
        check_names(settings.attributes, bank.meta.attributes, "refit.attributes")
    if (settings.init == "stage1" or settings.augment == "translate") and bank.stage1_weight is None:
        raise AttrbankError(
            "refit.init=stage1 and refit.augment=translate need stage 1's weights, and this bank was imported with "
            "logits alone. Run `attrbank bank import` again without logits."
        )
    if settings.head == "memory":
        pooled_of(bank, "refit.head=memory")
    if settings.augment == "metasaug":
        if settings.loss not in BUILT_IN:
            raise AttrbankError("refit.augment=metasaug needs a second derivative, which only bce and eq4 have.")
        if not bank.has_validation:
            raise AttrbankError(
                "refit.augment=metasaug learns from validation images, and this bank has none. "
                "Run `attrbank stage1` and `attrbank stage2` again on train alone."
            )


def with_each_decay(settings: RefitSettings) -> list[RefitSettings]:
    """The heads to train for one refit."""
    return [with_fields(settings, weight_decay=decay) for decay in dict.fromkeys(settings.decay_choices)] or [settings]


@dataclass(frozen=True)
class Chosen:
    head: Head  # as it was fitted
    decay: float
    thresholds: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)

    def applied_to(self, head: Head) -> Head:
        """With the thresholds moved into its bias."""
        if self.thresholds is None:
            return head
        meta = with_fields(head.meta, details=head.meta.details | {"chosen": self.details})
        return replace(head.shifted(-self.thresholds), meta=meta)


def chosen_on_validation(by_decay: dict[float, Head | None], settings: RefitSettings) -> Chosen | None:
    """The best pair of a head and thresholds. None if every head diverged."""
    heads = {decay: head for decay, head in by_decay.items() if head}
    if not (
        tunes_on_validation(settings) and any(head.scores.can_choose(settings.least_labels) for head in heads.values())
    ):
        return next((Chosen(head, decay) for decay, head in heads.items()), None)
    asked = settings.operating_point
    pairs: list[tuple[float, np.ndarray]] = []
    missed: dict[float, dict[str, list[str]]] = {}
    figures = []
    for decay, head in heads.items():
        if parse_point(asked)[0] in SEARCHED:
            candidates = searched_thresholds(head.scores)
        else:
            point = fit_operating_point(head.scores, head.meta.attributes, asked, calibrate=False)
            candidates = np.array([point.thresholds])
            if point.too_few or point.unreachable:
                missed[decay] = {"too_few": point.too_few, "unreachable": point.unreachable}
        pairs += [(decay, thresholds.astype(np.float32)) for thresholds in candidates]
        figures.append(on_validation(head.scores, candidates))
    try:
        best = best_candidate(np.concatenate(figures), asked)
    except AttrbankError as error:  # one poor point must not end a sweep
        log.warning(f"{error} This refit takes that one.")
        asked = "best-F1"
        best = best_candidate(np.concatenate(figures), asked)
    decay, thresholds = pairs[best]
    details = {"weight_decay": decay, "operating_point": asked, **missed.get(decay, {})}
    return Chosen(heads[decay], decay, thresholds, details)


def warn_if_memorised(bank: BankReader, settings: RefitSettings) -> None:
    rows = bank.split == VAL
    if chooses_on_validation(settings) or not can_choose_on(bank.labels[rows]):
        return
    train = bank.centroids.mean()
    val = loss_centroids(bank.stage1_logits[rows], bank.labels[rows])[0].mean()
    if train < MEMORISED_LOSS_SHARE * val:
        log.warning(
            f"Stage 1's loss is {train:.3f} on train and {val:.3f} on validation: it has memorised its "
            "images, so this refit corrects too little. Let validation choose: "
            "--set refit.operating_point=mA-within-F1=3 --set refit.decay_choices=0,0.01,0.1,1"
        )


@dataclass(frozen=True)
class Together:
    attributes: list[int]
    losses: Mapping[str, Loss]
    workers: Workers
    memory_mb: int
    _fitters: dict[tuple[BankReader, str, str, int], Fitter] = field(default_factory=dict)

    def heads(self, bank: BankReader, wanted: Sequence[RefitSettings]) -> Iterator[Head | None]:
        """The head of each of `wanted`; None where it diverged."""
        if bank.first_round:
            return self._carried_over(bank, wanted, list(self._choices(bank.first_round, wanted)))
        return (chosen.applied_to(chosen.head) if chosen else None for chosen in self._choices(bank, wanted))

    def _choices(self, bank: BankReader, wanted: Sequence[RefitSettings]) -> Iterator[Chosen | None]:
        linear_heads = self._train(bank, [each for settings in wanted for each in with_each_decay(settings)])
        for settings in wanted:
            decays = [each.weight_decay for each in with_each_decay(settings)]
            fitter = self._fitter(bank, settings)
            by_decay = {decay: head and fitter(head) for decay, head in zip(decays, linear_heads, strict=False)}
            yield chosen_on_validation(by_decay, settings)

    def _carried_over(
        self, bank: BankReader, wanted: Sequence[RefitSettings], choices: list[Chosen | None]
    ) -> Iterator[Head | None]:
        """Heads of the second round, with what was chosen in the first."""
        pairs = list(zip(wanted, choices, strict=True))
        fixed = [with_fields(settings, weight_decay=chosen.decay) if chosen else settings for settings, chosen in pairs]
        for (settings, chosen), linear in zip(pairs, self._train(bank, fixed), strict=True):
            if not (chosen and linear):
                yield None
            else:
                head = chosen.applied_to(self._fitter(bank, settings)(linear, like=chosen.head))
                yield _with_first_round(head, chosen, is_child=bool(bank.result.manifest.parent))

    def _fitter(self, bank: BankReader, settings: RefitSettings) -> Fitter:
        key = bank, settings.head, settings.memory, settings.least_labels
        if key not in self._fitters:
            self._fitters[key] = FITTERS[settings.head](bank, bank.labels[:, self.attributes], settings)
        return self._fitters[key]

    def _train(self, bank: BankReader, heads: Sequence[RefitSettings]) -> Iterator[Head | None]:
        """The linear head of each, in turn; None where it diverged."""
        budget = self.memory_mb * 10**6 // min(self.workers.count, len(self.attributes))
        stage1 = stage1_scores(bank, self.attributes)
        tasks = [partial(fit_attribute, bank, attribute, heads, self.losses, budget) for attribute in self.attributes]
        with threadpool_limits(1, "blas"):  # small products; attributes are what runs in parallel
            fitted = dict(zip(self.attributes, self.workers.run(tasks, "Refit", "attributes"), strict=True))
        return (_assemble(bank, fitted, index, head, stage1) for index, head in enumerate(heads))


def _with_first_round(head: Head, chosen: Chosen, is_child: bool) -> Head:
    first = chosen.applied_to(chosen.head).scores
    if TOO_FEW in chosen.head.meta.remarks:
        head = replace(head, meta=with_fields(head.meta, remarks=[*head.meta.remarks, TOO_FEW]))
    remark = "It was trained on train and validation. Its choices come from a first round that held validation out"
    remark += ", before this bank's labels or images were changed." if is_child else "."
    details = head.meta.details | {"first_round": score(first, first.logits).summary}
    slope, intercept, _ = calibration_on_validation(first)
    calibration = list(zip(slope.tolist(), intercept.tolist(), strict=True))
    meta = with_fields(head.meta, remarks=[*head.meta.remarks, remark], details=details, calibration=calibration)
    return replace(head, meta=meta)


def _assemble(
    bank: BankReader, fitted: dict[int, Fitted | None], index: int, settings: RefitSettings, stage1: Scores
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
    is_natural = (settings.sampling, settings.reweight, settings.head) == ("natural", "none", "linear")
    can_choose = stage1.can_choose(settings.least_labels) or bank.first_round is not None
    meta = HeadMeta(
        name="refit",
        feature=bank.meta.feature,
        backbone=bank.meta.backbone,
        attributes=names,
        groups=groups,
        exclusive=exclusive,
        calibration=[(1.0, 0.0)] * len(names) if is_natural and not stage1.can_choose(LEAST_LABELS) else [],
        remarks=advised_remarks(bank) + [TOO_FEW] * (chooses_on_validation(settings) and not can_choose),
        kept_stage1=[name for name, fit in zip(names, fitted.values(), strict=True) if not fit],
        curve=list(zip(curve_steps(settings.steps), curve, strict=False)),
    )
    return Head(meta, Linear.of(meta.feature, parameters), stage1.with_logits(logits.T))
