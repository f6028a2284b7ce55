"""CSV output in which users' names stay text."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrbank.store.files import replacing

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, so that a table of ours can be read back."""
    return cell[1:] if cell.startswith("'") and as_text(cell[1:]) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Stream `rows` to `path`, which is replaced only once they are all written."""
    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_text, header))
        writer.writerows(map(as_text, row) for row in rows)


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    header = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, header, (map(record.get, header) for record in records))
