"""Refit settings that cannot go together, or that a bank cannot serve, refused before any work."""

from collections.abc import Mapping

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Draws
from attrbank.core.errors import AttrbankError
from attrbank.core.groups import check_names
from attrbank.evaluation.operating import parse_point
from attrbank.heads.memory.embedding import pooled_of
from attrbank.heads.refit.losses import BUILT_IN, Loss
from attrbank.settings.conflicts import check_refit_conflicts
from attrbank.settings.schema import RefitSettings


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
