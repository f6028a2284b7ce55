"""A predictions file as a stream of rows: CSV however a spreadsheet saved it, JSON Lines, xlsx or Parquet."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from attrbank.core.errors import AttrbankError
from attrbank.data.sheets import HEADER_WITHIN, SEPARATORS, read_sheet
from attrbank.data.text import _pieces as text_pieces
from attrbank.data.text import stream_lines
from attrbank.inference.columns import BOX, IMAGE, attribute_of, probability_column
from attrbank.store.spreadsheet import from_text

Row = Sequence[Any]


@dataclass(frozen=True)
class Rows:
    file: Path
    header: list[str]
    rows: Iterator[Row]

    @property
    def attributes(self) -> dict[str, int]:
        """The position of each attribute's probability."""
        return {name: place for place, column in enumerate(self.header) if (name := attribute_of(column))}


def read_predictions(file: Path) -> Rows:
    if not file.is_file():
        raise AttrbankError(f"There is no file {file}. Search takes what `attrbank predict --out FILE` wrote.")
    suffix = file.suffix.lower()
    reader = _json_lines if suffix == ".jsonl" else _sheet if suffix in (".xlsx", ".xlsm", ".parquet") else _separated
    rows = reader(file)
    header = [from_text(name.strip()) for name in next(rows, [])]
    header = [IMAGE if name.casefold() == IMAGE and IMAGE not in header else name for name in header]
    probabilities = [name for name in header if attribute_of(name)]
    if not probabilities:
        raise AttrbankError(
            f"{file} has no column such as p(hat). Search takes what `attrbank predict --out FILE` wrote."
        )
    if len(set(probabilities)) < len(probabilities):
        raise AttrbankError(f"{file} has the column {max(probabilities, key=probabilities.count)} twice.")
    return Rows(file, header, rows)


def _separated(file: Path) -> Iterator[Row]:
    """The header, which is the first line with a probability's column, and then the rows."""
    lines = _whole_lines(file)
    try:
        for line in islice(lines, HEADER_WITHIN):
            readings = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in SEPARATORS}
            separator = max(readings, key=lambda mark: (_probabilities(readings[mark]), len(readings[mark])))
            header = readings[separator]
            if _probabilities(header) and len(header) > 1:
                yield header
                rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
                yield from (row for row in rows if row != header)  # it recurs in files that were joined
    except csv.Error as error:
        raise AttrbankError(f"{file} cannot be read as a table: {error}") from error


def _whole_lines(file: Path) -> Iterator[str]:
    """Lines with their ends and tabs, since those may belong to a cell or part empty ones."""
    rest = ""
    for piece in text_pieces(file, "utf-8"):
        *lines, rest = io.StringIO(rest + piece, newline="").readlines() or [""]
        yield from lines
    yield rest


def _probabilities(cells: list[str]) -> int:
    return sum(attribute_of(cell.strip()) is not None for cell in cells)


def _sheet(file: Path) -> Iterator[Row]:
    columns = read_sheet(file, [IMAGE]).columns
    return chain([[column.name for column in columns]], zip(*(column.texts() for column in columns), strict=True))


def _json_lines(file: Path) -> Iterator[Row]:
    """Records as the rows of the CSV form."""
    header: list[str] = []
    attributes: list[str] = []
    for number, line in enumerate(stream_lines(file), 1):
        try:
            record = msgspec.json.decode(line, type=dict)
            image, box = record.pop(IMAGE), record.pop("box", ())
            labels, probabilities = record.pop("labels"), record.pop("probabilities")
            if not header:
                attributes, others, has_box = list(probabilities), list(record), bool(box)
                header = [IMAGE, *attributes, *map(probability_column, attributes), *BOX * has_box, *others]
                yield header
            answers = [*map(labels.__getitem__, attributes), *map(probabilities.__getitem__, attributes)]
            yield [image, *answers, *box, *map(record.get, others)]
        except (msgspec.DecodeError, KeyError, TypeError, AttributeError) as error:
            raise AttrbankError(f"{file}, line {number}: this is no record of `attrbank predict` ({error}).") from error
