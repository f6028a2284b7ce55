"""`refit`: from a bank to a cached head."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Unpack

from attrbank.bank.reader import BankReader
from attrbank.commands.answers import HeadAnswer, head_answer
from attrbank.commands.options import Options, described
from attrbank.commands.request import Request
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.execution.workers import usable_cores
from attrbank.heads.refit.batch import Run, refit_all
from attrbank.heads.refit.losses import Loss
from attrbank.heads.refit.selection import warn_if_memorised
from attrbank.report.loggers.tracking import track
from attrbank.settings.schema import Settings
from attrbank.store.result import Result


@described
def run_refit(*, losses: Mapping[str, Loss] | None = None, **options: Unpack[Options]) -> HeadAnswer:
    """Train a fresh classifier per attribute from label-balanced draws, or find the head in the cache.

    `losses` adds names that `refit.loss` may take. Gives `key`, `path`, `reused` and
    `metrics[head][split][metric]` in percent.
    """
    request = parse_request(options)
    choice = choose_upstream(request, "bank", uses=("refit.",))
    return refit_answer(request, choice.result, choice.settings, losses or {}) | {"resolved": choice.resolved}


def refit_answer(request: Request, bank: Result, settings: Settings, losses: Mapping[str, Loss]) -> HeadAnswer:
    reader = BankReader(bank)
    answer = head_answer(*refit_one(request, reader, settings, losses), bank)
    warn_if_memorised(reader, settings.refit)
    warn_of_kept(answer["kept_stage1"])
    return answer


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
