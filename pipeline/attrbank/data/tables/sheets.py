"""CSV, TSV, xlsx and Parquet files as one kind of table, with the header found below any title."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.messages import SHOWN_PROBLEMS, AttrbankError, listing, needs_extra
from attrbank.data.images import is_image_name
from attrbank.data.tables.codings import as_number
from attrbank.data.text import MAX_FILE_BYTES, check_file_size, check_size, read_text
from attrbank.store.files import from_text

MAX_EXPANSION = 100  # real workbooks unpack to some ten times their size
SMALL_UNPACKED_BYTES = 10_000_000  # below which any expansion is harmless
EXCEL_ROWS = 1_048_576
EXCEL_CELL_LENGTH = 32_767
SAVE_AS_CSV = "If it is a real table, save it as CSV."

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet")
SEPARATORS = ",;\t|"
HEADER_WITHIN = 50
CHECKED_EVERY = 1024  # rows

Row = tuple[int, Sequence[str]]  # its number as the user's program shows it, and its cells


@dataclass(frozen=True)
class Column:
    """A column that stores each distinct text once, so that a million rows are interpreted as a few values."""

    name: str
    position: int
    values: list[str]
    codes: np.ndarray  # for each row, an index into `values`
    role: str = ""  # where the file's format fixes it
    declared_tags: tuple[str, ...] = ()  # where the file lists them

    @property
    def title(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position + 1}"

    def texts(self) -> list[str]:
        return [self.values[code] for code in self.codes.tolist()]

    def take(self, rows: np.ndarray) -> "Column":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, values=[self.values[code] for code in used.tolist()], codes=codes)


@dataclass(frozen=True)
class Sheet:
    """The cells of a label file as text, whatever its format."""

    file: Path
    columns: list[Column]
    row_numbers: np.ndarray
    unit: str = "row"  # what the file's format calls a row
    parts: tuple[Path, ...] = ()  # the files that were joined, if several
    origins: np.ndarray | None = None  # for each row, an index into `parts`
    row_files: np.ndarray | None = None  # each row's own file, where `file` is a folder with one for each image
    in_shares: bool = False  # whether boxes are in shares of their image, and not in pixels
    is_ticked: bool = False  # whether cells hold what a person ticked, so that an empty one means no

    @property
    def folder(self) -> Path:
        """Return the folder from which the images' names start."""
        return self.file if self.file.is_dir() else self.file.parent

    def __len__(self) -> int:
        return len(self.row_numbers)

    def place(self, row: int) -> str:
        if self.row_files is not None:
            return str(self.row_files[row])
        within = f"{self.unit} {self.row_numbers[row]}"
        return within if self.origins is None else f"{self.parts[self.origins[row]]}, {within}"

    def take(self, rows: np.ndarray) -> "Sheet":
        columns = [column.take(rows) for column in self.columns]
        origins = None if self.origins is None else self.origins[rows]
        files = None if self.row_files is None else self.row_files[rows]
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows], origins=origins, row_files=files)

    def problems(self, column: Column, wrong: Sequence[bool], expected: str) -> list[str]:
        """Describe the first cells of `column` that hold one of the values marked `wrong`."""
        rows = np.flatnonzero(np.array(wrong, bool)[column.codes])[:SHOWN_PROBLEMS]
        found = [column.values[column.codes[row]] for row in rows]
        return [
            f"{self.place(row)}, {column.title}: found {_shown(text)}, expected {expected}"
            for row, text in zip(rows, found, strict=True)
        ]

    def refuse(self, problems: list[str], advice: str = "") -> None:
        """Raise an error that lists `problems`, if there are any."""
        if problems:
            raise AttrbankError(listing(f"{self.file} cannot be read:", problems) + (f"\n{advice}" if advice else ""))


def _shown(text: str) -> str:
    return repr(text[:60]) if text else "an empty cell"


def plain_name(name: str) -> str:
    """Return a column's name without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_sheet(file: Path, key_names: Collection[str], encoding: str = "utf-8", sheet: str | None = None) -> Sheet:
    """Read a table. Its header is told from a title by a column with one of the plain `key_names`."""
    with open_table(file, lambda name: plain_name(name) in key_names, encoding, sheet) as (header, rows):
        return sheet_of_rows(file, header, rows, ragged=is_workbook(file))


def is_workbook(file: Path) -> bool:
    """Return whether a table is a workbook, whose rows end at their last filled cell."""
    return file.suffix.lower() in (".xlsx", ".xlsm")


@contextmanager
def open_table(
    file: Path, is_key: Callable[[str], bool], encoding: str = "utf-8", sheet: str | None = None
) -> Iterator[tuple[Sequence[str], Iterator[Row]]]:
    """Give a table's header and the rows below it. A cell for which `is_key` holds tells the header from a title."""
    check_file_size(file)
    try:
        if file.suffix.lower() == ".parquet":
            rows = _parquet_rows(file)
            yield next(rows)[1], rows
        else:
            yield _below_header(file, is_key, encoding, sheet)
    except (AttrbankError, MemoryError, PermissionError):
        raise
    except Exception as error:  # csv, openpyxl and pyarrow each fail on a damaged file in their own ways
        raise AttrbankError(f"{file} cannot be read as {file.suffix.lower() or 'a table'}: {error}") from error


def _below_header(
    file: Path, is_key: Callable[[str], bool], encoding: str, sheet: str | None
) -> tuple[Sequence[str], Iterator[Row]]:
    """Try each worksheet, or each separator, and take the one that gives the most convincing header."""
    if is_workbook(file):
        readings = _worksheets(file, sheet)
    else:
        text = read_text(file, encoding)
        readings = {separator: _separated_rows(file, text, separator) for separator in SEPARATORS}
    found = {name: _find_header(rows, is_key) for name, rows in readings.items()}
    if is_workbook(file) and len(tables := [name for name in found if found[name][0][0]]) > 1:
        raise AttrbankError(f"{file} has a table on several sheets: {', '.join(tables)}. Name one with data.sheet.")
    _, header, rows = max(found.values(), key=lambda each: each[0])
    if not header:
        raise AttrbankError(f"{file} has no header. Its first row must name the columns, such as: image,hat,backpack")
    return header, rows


def _parquet_rows(file: Path) -> Iterator[Row]:
    with needs_extra(f"Reading {file.name}", "parquet"):
        from pyarrow.parquet import ParquetFile

    with ParquetFile(file) as table:
        check_size(file, table.metadata.num_rows, 0)
        yield 0, table.schema_arrow.names
        batches = (
            zip(*(map(_text, column.to_pylist()) for column in batch), strict=True)
            for batch in table.iter_batches(8192)
        )
        yield from enumerate(chain.from_iterable(batches), 1)


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def cleaned(text: str) -> str:
    """Strip a cell of blanks and of the apostrophe that guards a formula."""
    return from_text(text.strip(" \t\r\n\xa0\u200b\ufeff"))


def _find_header(
    rows: Iterator[Row], is_key: Callable[[str], bool]
) -> tuple[tuple[bool, int], Sequence[str], Iterator[Row]]:
    """Return how much the best of the first rows looks like a header, that row, and the rows below it."""
    rows = (row for row in rows if any(map(str.strip, row[1])))
    start = list(islice(rows, HEADER_WITHIN))
    best, below = (False, 0), 0
    for index, (_, cells) in enumerate(start):
        filled = [text for text in map(cleaned, cells) if text]
        if any(map(is_image_name, filled)):
            break  # the data has begun
        if len(filled) == 1 and any(separator in filled[0] for separator in SEPARATORS):
            continue  # a title, or a line read with the wrong separator
        has_key = len(filled) > 1 and any(map(is_key, filled))
        likeness = (has_key, len({text for text in filled if as_number(text) is None}))
        if likeness > best:
            best, below = likeness, index + 1
    return best, start[below - 1][1] if below else [], chain(start[below:], rows)


def sheet_of_rows(
    file: Path, header: Sequence[str], rows: Iterator[Row], ragged: bool = False, roles: Sequence[str] = ()
) -> Sheet:
    """Build a sheet from numbered rows, which may differ in length if `ragged`. `roles` are by position."""
    names = [unicodedata.normalize("NFC", cleaned(name)) for name in header]
    while names and not names[-1]:
        names.pop()
    check_size(file, 0, len(names) - 8)  # allowing for columns that are no attributes
    first = next(rows, None)
    if first is None:
        raise AttrbankError(f"{file} has a header but no rows.")
    if not ragged and _lacks_first_name(names, first[1]):
        names.insert(0, "")
    problems: list[str] = []
    vocabulary: dict[str, int] = defaultdict(count().__next__)
    regular = _regular_rows(chain([first], rows), header, len(names), ragged, problems)
    # No row is kept as a Python list: the garbage collector's passes over them would make the time quadratic.
    numbers, cells = array("q"), array("i")
    for number, row in regular:
        numbers.append(number)
        cells.extend(map(vocabulary.__getitem__, row))
        if not len(numbers) % CHECKED_EVERY:
            check_size(file, len(numbers), len(names) - 8)
    grid = np.frombuffer(cells, np.intc).reshape(len(numbers), len(names))
    if problems:
        raise AttrbankError(
            listing(f"{file} has rows that do not fit its header, so cells may have slipped:", problems)
        )
    words, columns = list(vocabulary), []
    for position, name in enumerate(names):
        distinct, codes = np.unique(grid[:, position], return_inverse=True)
        values = [cleaned(words[word]) for word in distinct.tolist()]
        role = roles[position] if roles else ""
        columns.append(Column(name, position, values, codes.astype(np.min_scalar_type(len(values))), role))
    return Sheet(file, columns, np.array(numbers))


def _lacks_first_name(names: list[str], cells: Sequence[str]) -> bool:
    """Some UPAR files, and R, leave out the name of the first column."""
    if len(cells) != len(names) + 1:
        return False
    named_image = any(word in plain_name(names[0]) for word in ("image", "img", "file", "path", "photo", "pic", "name"))
    return not named_image if is_image_name(cells[0].strip()) else named_image and is_image_name(cells[1].strip())


def _regular_rows(
    rows: Iterable[Row], header: Sequence[str], width: int, ragged: bool, problems: list[str]
) -> Iterator[Row]:
    for number, cells in rows:
        if cells == header:
            continue  # as in files that were joined
        if len(cells) == width:
            yield number, cells
        elif (len(cells) < width and not ragged) or "".join(cells[width:]).strip():
            problems.append(f"row {number}: found {len(cells)} cells, expected {width}; it starts {cells[0][:60]!r}")
        else:
            yield number, [*cells[:width], *[""] * (width - len(cells))]


def _separated_rows(file: Path, text: str, separator: str) -> Iterator[Row]:
    """Yield each row's line number and cells. A quote that would swallow the rows below it is refused."""
    spanned: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text):
            spanned.append(line[0])
            if len(spanned) > 1 and _is_another_row(spanned[0], line[0], separator):
                raise AttrbankError(
                    f'{file}, row {reader.line_num - len(spanned) + 2}: a quote (") opens a cell and is not closed, '
                    "so the rows below would become part of that cell. Remove it, or close it."
                )
            yield line[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, cells
        spanned.clear()


def _is_another_row(first: str, later: str, separator: str) -> bool:
    """Whether a later line within a quoted cell has the shape of the first, unlike the second line of a remark."""
    unquoted = (re.sub(r'"[^"]*"', lambda cell: cell[0].replace(separator, " "), line) for line in (first, later))
    above, below = (line.split(separator) for line in unquoted)
    if len(above) < 2 or len(below) < 2:
        return False
    if any(map(_names_an_image, above)):
        return len(below) >= len(above) and any(map(_names_an_image, below))
    return len(below) == len(above)


def _names_an_image(cell: str) -> bool:
    return is_image_name(cell.strip().strip('"'))


def _worksheets(file: Path, wanted: str | None) -> dict[str, Iterator[Row]]:
    """Return each sheet's rows, or those of the `wanted` one, as their number and cells."""
    from openpyxl import load_workbook  # which parses with defusedxml, and so refuses entities

    most_cells = max(_unpacked_size(file), SMALL_UNPACKED_BYTES)
    with warnings.catch_warnings(action="ignore"):  # about styles and validations, which are not read
        book = load_workbook(io.BytesIO(file.read_bytes()), read_only=True, data_only=True)
    if wanted is not None and wanted not in book.sheetnames:
        raise AttrbankError(f"{file} has no sheet {wanted!r}. It has: {', '.join(book.sheetnames)}.")
    sheets = book.worksheets if wanted is None else [book[wanted]]
    return {sheet.title: _worksheet_rows(file, sheet, most_cells // len(sheets)) for sheet in sheets}


def _unpacked_size(file: Path) -> int:
    """Return the size that the archive declares, which is all that zipfile will unpack."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    inflated = sum(part.file_size for part in parts if part.file_size > MAX_EXPANSION * part.compress_size)
    total = sum(part.file_size for part in parts)
    if inflated > SMALL_UNPACKED_BYTES or total > MAX_FILE_BYTES:
        raise AttrbankError(
            f"{file} unpacks to {total:,} bytes. The limit is {MAX_EXPANSION} times its size, "
            f"and {MAX_FILE_BYTES:,} bytes. {SAVE_AS_CSV}"
        )
    return total


def _worksheet_rows(file: Path, sheet: Any, most_cells: int) -> Iterator[Row]:
    """One far cell costs a few bytes, and makes openpyxl fill in every empty cell and row before it."""
    sheet.reset_dimensions()  # some programs record a wrong size
    for number, values in enumerate(sheet.values, 1):
        most_cells -= len(values)
        if most_cells < 0 or number > EXCEL_ROWS:
            raise AttrbankError(f"{file} spans more cells than the limit for a workbook of its size. {SAVE_AS_CSV}")
        cells = list(map(_text, values))
        if max(map(len, cells), default=0) > EXCEL_CELL_LENGTH:
            raise AttrbankError(f"{file}, row {number}: a cell is over the limit of {EXCEL_CELL_LENGTH:,} characters.")
        yield number, cells
