"""What `audit` and `suggest` share: where their lists may be written."""

import shlex
from pathlib import Path

from attrbank.commands.options import PathLike
from attrbank.commands.outputs import check_output, check_output_beside
from attrbank.commands.pictures import pictures_of
from attrbank.commands.request import Request
from attrbank.commands.resolver import Choice
from attrbank.core.errors import AttrbankError
from attrbank.report.pictures import Pictures
from attrbank.store.files import replacing
from attrbank.store.result import Result


def check_list_output(out: PathLike | None, request: Request, bank: Result, table: PathLike | None = None) -> None:
    if not out:
        return
    if Path(out).suffix.lower() not in (".csv", ".html"):
        raise AttrbankError(f"The output {out} must end in .csv or .html.")
    check_output(out, [table])
    check_output_beside(out, request, [bank])


def is_page(out: PathLike | None) -> bool:
    return Path(out or "").suffix.lower() == ".html"


def pictures_for_page(choice: Choice) -> Pictures:
    pictures = pictures_of(choice.data, choice.result)
    if pictures is None:
        raise AttrbankError(
            "A page needs the bank's images, which are not at hand. Name their folder with --data, or write a .csv."
        )
    return pictures


def write_page(out: PathLike, page: str) -> None:
    with replacing(Path(out).expanduser()) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def command_on(bank: Result, *words: str) -> str:
    """A command on this bank, for a page that may be opened anywhere, and so with no path of this machine."""
    return shlex.join(["attrbank", *words, "--from", bank.key])
