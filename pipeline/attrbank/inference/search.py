"""Ranking the rows of a predictions file by a description, in one pass and with no model."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappush, heappushpop
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from attrbank.core.errors import AttrbankError, nearest
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.sheets import HEADER_WITHIN, SEPARATORS, plain_name, read_sheet
from attrbank.data.text import stream_lines, text_pieces
from attrbank.inference.columns import (
    BOX,
    CROPS,
    CUT_SHORT,
    FIRST_FRAME,
    FRAME,
    IMAGE,
    LAST_FRAME,
    SECONDS,
    attribute_of,
    carried_name,
    probability_column,
)
from attrbank.store.spreadsheet import from_text

EXAMPLE = 'Write attributes with commas between them, as in --where "hat, not backpack".'
# Predictions have six decimals, so a 0 means only "less than this", and must not make all such rows tie.
LEAST_PROBABILITY = 5e-7
_NEGATED = re.compile(r"(?:not|no)\s+(.+)", re.IGNORECASE | re.DOTALL)
_CONJUNCTION = re.compile(r"\s(and|or)\s|[;&|]", re.IGNORECASE)

AT_ONCE = 256  # rows that are lists of cells; more would fall out of the processor's cache
MANY_COLUMNS = 12
Row = Sequence[Any]

SCORE = "score"
Match = dict[str, Any]


@dataclass(frozen=True)
class Query:
    wanted: dict[str, bool]  # by attribute

    @classmethod
    def parse(cls, text: str, attributes: Sequence[str]) -> "Query":
        wanted: dict[str, bool] = {}
        for term in _terms(text, attributes):
            name, is_wanted = _meaning(term, attributes)
            if wanted.setdefault(name, is_wanted) != is_wanted:
                raise AttrbankError(f"The query asks for both {name} and not {name}.")
        if not wanted:
            raise AttrbankError(f"The query is empty. {EXAMPLE}")
        return cls(wanted)

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row of (rows, attributes of the query), with the attributes taken as independent."""
        agreement = np.where(list(self.wanted.values()), probabilities, 1 - probabilities)
        return np.log(np.maximum(agreement, LEAST_PROBABILITY)).sum(axis=1)

    def __str__(self) -> str:
        return ", ".join(name if is_wanted else f"not {name}" for name, is_wanted in self.wanted.items())


def _terms(text: str, attributes: Sequence[str]) -> list[str]:
    """The text between commas, but for commas within an attribute's name."""
    with_commas = sorted((name for name in attributes if "," in name), key=len, reverse=True)
    term = "|".join([*map(re.escape, with_commas), "[^,]"])
    return [found.strip() for found in re.findall(f"(?:{term})+", text, re.IGNORECASE) if found.strip()]


def _meaning(term: str, attributes: Sequence[str]) -> tuple[str, bool]:
    if term in attributes:
        return term, True
    negated = _NEGATED.fullmatch(term)
    readings = [(name, True) for name in _named(term, attributes)]
    readings += [(name, False) for name in _named(negated[1], attributes)] if negated else []
    if len(readings) > 1:
        choices = " or ".join(repr(name if is_wanted else f"not {name}") for name, is_wanted in readings)
        raise AttrbankError(f"In the query, {term!r} could mean {choices}. Spell it as the predictions do.")
    if not readings:
        word = negated[1] if negated else term
        advice = f" {EXAMPLE}" if _CONJUNCTION.search(word) or not word[0].isalnum() else ""
        raise AttrbankError(f"The predictions have no attribute {word!r}.{_suggestion(word, attributes)}{advice}")
    return readings[0]


def _named(word: str, attributes: Sequence[str]) -> list[str]:
    """The attribute of this name, or else those that differ from it in letter case, spaces and punctuation alone."""
    if word in attributes:
        return [word]
    if re.search(r"^\W|[<>=+]", word):  # signs such as the one of -hat have a meaning, and must not be dropped
        return [name for name in attributes if name.casefold() == word.casefold()]
    return [name for name in attributes if plain_name(name) == plain_name(word)]


def _suggestion(word: str, attributes: Sequence[str]) -> str:
    """Benchmarks' names have prefixes, so `hat` is nearer to accessoryHat than to a name of its own length."""
    ending = [name for name in attributes if plain_name(name).endswith(plain_name(word))]
    return nearest(word, ending or attributes)


@dataclass(frozen=True)
class PlainLines:
    """Whole rows with no quotes. Most cells of most rows are never needed, so a line is split only on demand."""

    lines: list[str]
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Row:
        return self.lines[index].split(self.separator)

    def numbers(self, places: list[int]) -> np.ndarray:
        """Shape (rows, places). Raises ValueError or msgspec's DecodeError for a cell that is no plain number."""
        if len(places) < MANY_COLUMNS:
            return np.loadtxt(self.lines, delimiter=self.separator, usecols=places, comments=None, ndmin=2)
        # As one JSON list, a whole span of columns is parsed in less time than loadtxt takes for a third of them.
        mark, first = self.separator, min(places)
        after = self.lines[0].count(mark) - max(places)
        spans = [line.split(mark, first)[-1].rsplit(mark, after)[0] for line in self.lines]
        values = msgspec.json.decode(f"[{mark.join(spans).replace(mark, ',')}]", type=list[float])
        table = np.fromiter(values, float, len(values)).reshape(len(spans), max(places) - first + 1)
        return table[:, np.subtract(places, first)]


Block = PlainLines | list[Row]


@dataclass
class Shortfall:
    """Why a file lacks rows, once its reader has found that out."""

    file: Path
    is_allowed: bool
    cause: str | None = None

    def note(self, cause: str) -> None:
        if not self.is_allowed:
            raise AttrbankError(
                f"{self.file} is cut short, so a search would miss people ({cause}). "
                "Predict again, or search the rows that it has with --allow-cut-short."
            )
        self.cause = self.cause or cause


@dataclass(frozen=True)
class Rows:
    file: Path
    header: list[str]
    blocks: Iterator[Block]
    shortfall: Shortfall

    @property
    def attributes(self) -> dict[str, int]:
        """The position of each attribute's probability."""
        return {name: place for place, column in enumerate(self.header) if (name := attribute_of(column))}


def read_predictions(file: Path, allow_cut_short: bool = False) -> Rows:
    if not file.is_file():
        raise AttrbankError(f"There is no file {file}. Search takes what `attrbank predict --out FILE` wrote.")
    suffix, shortfall = file.suffix.lower(), Shortfall(file, allow_cut_short)
    if suffix in (".jsonl", ".xlsx", ".xlsm", ".parquet"):
        rows = _json_lines(file, shortfall) if suffix == ".jsonl" else _sheet(file)
        names = next(rows, [])
        blocks: Iterator[Block] = _whole_rows(file, rows, len(names))
    else:
        names, blocks = _separated(file, shortfall)
    header = [from_text(name.strip()) for name in names]
    header = [_respelt(name) if _respelt(name) not in header else name for name in header]
    probabilities = [name for name in header if attribute_of(name)]
    if not probabilities:
        raise AttrbankError(
            f"{file} has no column such as p(hat). Search takes what `attrbank predict --out FILE` wrote."
        )
    if len(set(probabilities)) < len(probabilities):
        raise AttrbankError(f"{file} has the column {max(probabilities, key=probabilities.count)} twice.")
    if CUT_SHORT in header and probability_column(CUT_SHORT) not in header:
        blocks = _noting_marks(blocks, header.index(CUT_SHORT), shortfall)
    return Rows(file, header, blocks, shortfall)


def _noting_marks(blocks: Iterator[Block], place: int, shortfall: Shortfall) -> Iterator[Block]:
    for rows in blocks:
        marks = (str(rows[index][place] or "").strip() for index in range(len(rows)))
        if not shortfall.cause and (cause := next(filter(None, marks), None)):
            shortfall.note(from_text(cause))
        yield rows


def _respelt(column: str) -> str:
    """One of our own columns as `predict` spells it, whatever its letter case has become."""
    if attribute := attribute_of(column):
        return probability_column(attribute)
    return column.casefold() if column.casefold() in (IMAGE, SECONDS, CUT_SHORT, *BOX) else column


def _separated(file: Path, shortfall: Shortfall) -> tuple[Row, Iterator[Block]]:
    """The header, which is the first line with a probability's column, and the rows below it."""
    texts = _texts_of_whole_rows(file, shortfall)
    start = io.StringIO(next(texts, ""), newline="")
    for line in islice(start, HEADER_WITHIN):
        readings = {mark: next(_cells(file, line, mark), []) for mark in SEPARATORS}
        separator = max(readings, key=lambda mark: (_count_probabilities(readings[mark]), len(readings[mark])))
        if _count_probabilities(header := readings[separator]) and len(header) > 1:
            return header, _blocks(file, chain([start.read()], texts), header, separator)
    return [], iter(())


def _blocks(file: Path, texts: Iterator[str], header: list[str], separator: str) -> Iterator[Block]:
    odd_starts = (
        header[0] + separator,
        separator,
    )  # of the header again, as in files that were joined, or an empty row
    for text in texts:
        lines = text.rstrip("\r\n").split("\n")
        if '"' in text or any(
            line.count(separator) != len(header) - 1 or line.startswith(odd_starts) for line in lines
        ):
            yield from _whole_rows(file, (row for row in _cells(file, text, separator) if row != header), len(header))
        else:
            yield PlainLines(lines, separator)


def _cells(file: Path, text: str, separator: str) -> Iterator[list[str]]:
    try:
        yield from csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise AttrbankError(f"{file} cannot be read as a table: {error}") from error


def _texts_of_whole_rows(file: Path, shortfall: Shortfall) -> Iterator[str]:
    """The file in pieces that end at a line break outside quotes."""
    rest, width = "", 0
    for piece in text_pieces(file, "utf-8"):
        width = width or _count_cells(file, piece)
        text = rest + piece
        end = text.rfind("\n") + 1 or text.rfind("\r") + 1
        is_in_quotes = '"' in text and text.count('"', 0, end) % 2
        if is_in_quotes and len(text) - text.rindex('"', 0, end) < csv.field_size_limit():  # or it is a lone quote
            end = 0
        rest = text[end:]
        if end:
            yield text[:end]
    end = rest.rfind("\n") + 1 or rest.rfind("\r") + 1
    if not rest[end:].strip() or _count_cells(file, rest[end:]) >= width:  # which only lacks its line break
        yield rest
        return
    shortfall.note("its last row is cut off")
    yield rest[:end]


def _count_cells(file: Path, text: str) -> int:
    """In its first row, under whichever separator gives most."""
    return max(len(next(_cells(file, text, mark), [])) for mark in SEPARATORS)


def _whole_rows(file: Path, rows: Iterator[Row], width: int) -> Iterator[list[Row]]:
    """Lists of rows that have a cell for every column. Empty rows are dropped."""
    filled = (row for row in rows if any(str(cell).strip() for cell in row))
    while some := list(islice(filled, AT_ONCE)):
        for row in some:
            if len(row) < width or any(row[width:]):
                raise AttrbankError(
                    f"{file} has a row of {len(row)} cells under a header of {width}, so it was cut off or "
                    f"cells have slipped. The row starts {str(row[0])[:60]!r}."
                )
        yield some


def _count_probabilities(cells: list[str]) -> int:
    return sum(attribute_of(cell.strip()) is not None for cell in cells)


def _sheet(file: Path) -> Iterator[Row]:
    columns = read_sheet(file, [IMAGE]).columns
    return chain([[column.name for column in columns]], zip(*(column.texts() for column in columns), strict=True))


def _json_lines(file: Path, shortfall: Shortfall) -> Iterator[Row]:
    """Records as the rows of the CSV form."""
    header: list[str] = []
    attributes: list[str] = []
    lines = stream_lines(file)
    for number, line in enumerate(lines, 1):
        try:
            record = msgspec.json.decode(line, type=dict)
            image, box = record.pop(IMAGE), record.pop("box", ())
            labels, probabilities = record.pop("labels"), record.pop("probabilities")
            if record.get(CUT_SHORT):  # in files that were joined, the first record may lack it
                shortfall.note(str(record[CUT_SHORT]))
            if not header:
                attributes, others, has_box = list(probabilities), list(record), bool(box)
                header = [IMAGE, *attributes, *map(probability_column, attributes), *BOX * has_box, *others]
                yield header
            answers = [*map(labels.__getitem__, attributes), *map(probabilities.__getitem__, attributes)]
            yield [image, *answers, *box, *map(record.get, others)]
        except (msgspec.DecodeError, KeyError, TypeError, AttributeError) as error:
            if header and isinstance(error, msgspec.DecodeError) and not next(lines, ""):
                shortfall.note("its last record is cut off")
                return
            raise AttrbankError(f"{file}, line {number}: this is no record of `attrbank predict` ({error}).") from error


@dataclass(frozen=True)
class Ranking:
    query: Query
    searched: int
    matches: list[Match]  # likeliest first
    cut_short: str | None = None


def rank(table: Rows, query: Query, top: int) -> Ranking:
    """Rows that tie keep the order of the file."""
    best: list[tuple[float, int, Row]] = []  # a heap, with the worst first
    searched = 0
    places = [table.attributes[name] for name in query.wanted]
    for rows in table.blocks:
        scores = query.log_likelihood(_probabilities(table, rows, places, searched))
        least = best[0][0] if len(best) == top else -math.inf
        for index in np.flatnonzero(scores > least).tolist():
            entry = (float(scores[index]), -(searched + index), rows[index])
            (heappush if len(best) < top else heappushpop)(best, entry)
        searched += len(rows)
    if not searched:
        raise AttrbankError(f"{table.file} has a header but no rows.")
    numeric = {*table.attributes, *BOX, FRAME, SECONDS, CROPS, FIRST_FRAME, LAST_FRAME}
    numeric |= set(filter(attribute_of, table.header))
    matches = [_match(table.header, numeric, row, score) for score, _, row in sorted(best, reverse=True)]
    return Ranking(query, searched, matches, table.shortfall.cause)


def _probabilities(table: Rows, rows: Block, places: list[int], rows_before: int) -> np.ndarray:
    """Shape (rows, places)."""
    values = _numbers(rows, places)
    is_probability = (values >= 0) & (values <= 1)
    if not is_probability.all():
        row, column = np.argwhere(~is_probability)[0].tolist()
        place = places[column]
        raise AttrbankError(
            f"{table.file}, row {rows_before + row + 1:,} below the header, column {table.header[place]!r}: "
            f"found {str(rows[row][place])[:60]!r}, expected a probability from 0 to 1."
        )
    return values


def _numbers(rows: Block, places: list[int]) -> np.ndarray:
    """NaN for a cell that holds none."""
    if isinstance(rows, PlainLines):
        with suppress(ValueError, msgspec.DecodeError):
            return rows.numbers(places)
    cells = [[row[place] for place in places] for row in map(rows.__getitem__, range(len(rows)))]
    with suppress(ValueError, TypeError):
        return np.array(cells, float)
    return np.array([[as_number(str(cell).strip()) for cell in row] for row in cells], float)  # decimal commas


def _match(header: list[str], numeric: set[str], row: Row, log_likelihood: float) -> Match:
    cells: Match = {}
    for name, cell in zip(header, row, strict=False):
        if name:
            own_name = carried_name(name, [SCORE, *cells]) if name == SCORE or name in cells else name
            cells[own_name] = _value(cell, name in numeric)
    first = {name: cells.pop(name) for name in ["image"] if name in cells}
    return first | {SCORE: float(f"{math.exp(log_likelihood):.6g}")} | cells


def _value(cell: Any, is_numeric: bool) -> Any:
    """Our own columns hold numbers, and the user's stay text."""
    if not isinstance(cell, str):
        return cell
    text = from_text(cell.strip())
    number = as_number(text) if is_numeric else None
    return text if number is None else int(number) if text.isdigit() else number
