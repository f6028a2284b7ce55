"""What `audit` and `suggest` share: where their lists may be written."""

import shlex
from pathlib import Path

from attrbank.commands.options import PathLike
from attrbank.commands.outputs import Output, check_output, check_output_beside
from attrbank.commands.pictures import pictures_of
from attrbank.commands.request import Request
from attrbank.commands.resolver import Choice
from attrbank.core.errors import AttrbankError
from attrbank.report.pictures import Pictures
from attrbank.store.result import Result


def list_output(
    out: PathLike | None, command: str, overwrite: bool, request: Request, bank: Result, table: PathLike | None = None
) -> Output | None:
    if not out:
        return None
    check_output(out, [table])
    check_output_beside(out, request, [bank])
    return Output.claim(out, command, (".csv", ".html"), overwrite)


def is_page(out: PathLike | None) -> bool:
    return Path(out or "").suffix.lower() == ".html"


def pictures_for_page(choice: Choice) -> Pictures:
    pictures = pictures_of(choice.data, choice.result)
    if pictures is None:
        raise AttrbankError(
            "A page needs the bank's images, which are not at hand. Name their folder with --data, or write a .csv."
        )
    return pictures


def command_on(bank: Result, *words: str) -> str:
    """A command on this bank, for a page that may be opened anywhere, and so with no path of this machine."""
    return shlex.join(["attrbank", *words, "--from", bank.key])
