"""The rows of an xlsx file, which is a zip archive and so may hold far more than its size suggests."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrbank.core.errors import AttrbankError
from attrbank.data.limits import MAX_EXPANSION, MAX_FILE_BYTES, SMALL_UNPACKED_BYTES

EXCEL_ROWS = 1_048_576
EXCEL_CELL_LENGTH = 32_767
ADVICE = "If it is a real table, save it as CSV."


def worksheets(file: Path, wanted: str | None) -> dict[str, Iterator[tuple[int, list[str]]]]:
    """Each sheet's rows, or those of the `wanted` one, as their number and cells."""
    from openpyxl import load_workbook  # which parses with defusedxml, and so refuses entities

    most_cells = max(_unpacked_size(file), SMALL_UNPACKED_BYTES)
    with warnings.catch_warnings(action="ignore"):  # about styles and validations, which are not read
        book = load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
    if wanted is not None and wanted not in book.sheetnames:
        raise AttrbankError(f"{file} has no sheet {wanted!r}. It has: {', '.join(book.sheetnames)}.")
    sheets = book.worksheets if wanted is None else [book[wanted]]
    return {sheet.title: _rows(file, sheet, most_cells // len(sheets)) for sheet in sheets}


def _unpacked_size(file: Path) -> int:
    """As the archive declares it. zipfile gives no more than that."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    inflated = sum(part.file_size for part in parts if part.file_size > MAX_EXPANSION * part.compress_size)
    total = sum(part.file_size for part in parts)
    if inflated > SMALL_UNPACKED_BYTES or total > MAX_FILE_BYTES:
        raise AttrbankError(
            f"{file} unpacks to {total:,} bytes. The limit is {MAX_EXPANSION} times its size, "
            f"and {MAX_FILE_BYTES:,} bytes. {ADVICE}"
        )
    return total


def _rows(file: Path, sheet: Any, most_cells: int) -> Iterator[tuple[int, list[str]]]:
    """One far cell costs a few bytes, and makes openpyxl fill in every empty cell and row before it."""
    sheet.reset_dimensions()  # some programs record a wrong size
    for number, values in enumerate(sheet.values, 1):
        most_cells -= len(values)
        if most_cells < 0 or number > EXCEL_ROWS:
            raise AttrbankError(f"{file} spans more cells than the limit for a workbook of its size. {ADVICE}")
        cells = ["" if value is None else str(value) for value in values]
        if max(map(len, cells), default=0) > EXCEL_CELL_LENGTH:
            raise AttrbankError(f"{file}, row {number}: a cell is over the limit of {EXCEL_CELL_LENGTH:,} characters.")
        yield number, cells
