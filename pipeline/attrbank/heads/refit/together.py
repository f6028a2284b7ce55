"""Heads that share their draws, trained as one product and then each chosen on validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from msgspec.structs import replace as with_fields
from threadpoolctl import threadpool_limits

from attrbank.bank.reader import BankReader
from attrbank.core.groups import restricted
from attrbank.core.labels import LEAST_LABELS
from attrbank.evaluation.calibration import calibration_on_validation
from attrbank.evaluation.scores import Scores, score
from attrbank.execution.workers import Workers
from attrbank.heads.baseline import advised_remarks, stage1_scores
from attrbank.heads.fitters import FITTERS, Fitter
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.linear import Linear
from attrbank.heads.refit.losses import Loss
from attrbank.heads.refit.selection import Chosen, chosen_on_validation, with_each_decay
from attrbank.heads.refit.solver import curve_steps
from attrbank.heads.refit.task import Fitted, fit_attribute
from attrbank.settings.conflicts import chooses_on_validation
from attrbank.settings.schema import RefitSettings

DIVERGED_LOSS_RATIO = 10
TOO_FEW = (
    "Nothing was chosen on validation, which has too few labels. "
    "The decay, the blend and the thresholds are the usual ones."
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
