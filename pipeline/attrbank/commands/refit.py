"""Refit as a command: from a bank to a cached head."""

from collections.abc import Mapping
from typing import Any, Unpack

from attrbank.bank.reader import BankReader
from attrbank.commands.request import Options, Request
from attrbank.commands.resolver import choose_upstream
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.heads.head import describe_head
from attrbank.heads.refit.batch import refit_all
from attrbank.heads.refit.losses import Loss
from attrbank.heads.refit.selection import warn_if_memorised
from attrbank.settings.schema import Settings
from attrbank.store.result import Result


def run_refit(*, losses: Mapping[str, Loss] | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Train a fresh classifier per attribute from label-balanced draws, or find the head in the cache.

    `losses` adds names that `refit.loss` may take. Gives `key`, `path`, `reused` and
    `metrics[head][split][metric]` in percent.
    """
    request = Request.parse(options)
    bank, settings = choose_upstream(request, "bank")
    reader = BankReader(bank)
    description = describe_head(*refit_one(request, reader, settings, losses or {}))
    warn_if_memorised(reader, settings.refit)
    warn_of_kept(description["kept_stage1"])
    return description


def refit_one(
    request: Request, bank: BankReader, settings: Settings, losses: Mapping[str, Loss]
) -> tuple[Result, bool]:
    """The head, and whether it was reused."""
    (run,) = refit_all(request, bank, [settings], losses)
    if run.result is None:
        raise AttrbankError("The refit diverged: its loss grew or is not finite. Lower refit.lr.")
    return run.result, run.reused


def warn_of_kept(attributes: list[str]) -> None:
    if attributes:
        names = ", ".join(attributes)
        log.warning(
            f"These attributes have no positive or no negative to draw, and keep their stage-1 classifier: {names}."
        )
