"""CSV output in which users' names stay text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from attrbank.store.files import replacing

# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start after any of those.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[=+\-@])|^(?= *[\t\r])""")
_GUARD = re.compile(r"(^|[;\t\r\n])'")


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, so that a table of ours can be read back."""
    return bare if "'" in cell and as_text(bare := _GUARD.sub(r"\1", cell)) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Stream `rows` to `path`, which is replaced only once they are all written."""
    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        plain, quoting = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in chain([header], rows):
            cells = list(map(as_text, row))
            has_separator = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in cells)
            (quoting if has_separator else plain).writerow(cells)


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Write a CSV file with a column for each key that any record has."""
    header = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, header, (map(record.get, header) for record in records))
