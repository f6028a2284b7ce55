"""Ranking the rows of a predictions file by a description, in one pass and with no model."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappush, heappushpop
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from attrbank.core.messages import MAX_DEPTH, AttrbankError, check_depth, nearest, too_deep
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.sheets import HEADER_WITHIN, SEPARATORS, find_header, plain_name, read_sheet
from attrbank.data.text import stream_lines, text_pieces
from attrbank.execution.workers import batched
from attrbank.inference import columns
from attrbank.inference.columns import BOX, CUT_SHORT, IMAGE, SECONDS, attribute_of, probability_column
from attrbank.store.files import from_text

EXAMPLE = 'Write attributes with commas between them, as in --where "hat, not backpack".'
# Predictions have six decimals, so a 0 means only "less than this", and must not make all such rows tie.
LEAST_PROBABILITY = 5e-7
_NEGATED = re.compile(r"(?:not|no)\s+(.+)", re.IGNORECASE | re.DOTALL)
_CONJUNCTION = re.compile(r"\s(and|or)\s|[;&|]", re.IGNORECASE)
AT_ONCE = 256  # rows that are lists of cells; more would fall out of the processor's cache
MANY_COLUMNS = 12
SCORE = "score"

Row = Sequence[Any]
Match = dict[str, Any]


@dataclass(frozen=True)
class Query:
    wanted: dict[str, bool]  # by attribute
    clauses: list[list[str]]  # all must hold, each by any of its attributes

    @classmethod
    def parse(cls, text: str, attributes: Sequence[str]) -> "Query":
        """Parse a description such as "hat or cap, not backpack"."""
        wanted: dict[str, bool] = {}
        clauses = {}
        for term in _terms(text, attributes):
            meanings = [_meaning(each, attributes) for each in _alternatives(term, attributes)]
            for name, is_wanted in meanings:
                if wanted.setdefault(name, is_wanted) != is_wanted:
                    raise AttrbankError(f"The query asks for both {name} and not {name}.")
            if len(meanings) > 1 and not meanings[0][1] and any(is_wanted for _, is_wanted in meanings):
                raise AttrbankError(
                    f"{term!r} could mean neither. For that, write each with `not` and a comma between. "
                    "Or else put the one with `not` last."
                )
            clauses[frozenset(meanings)] = list(dict(meanings))
        if not wanted:
            raise AttrbankError(f"The query is empty. {EXAMPLE}")
        return cls(wanted, list(clauses.values()))

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        """Score each row of (rows, attributes of the query), with the attributes taken as independent."""
        agreement = np.where(list(self.wanted.values()), probabilities, 1 - probabilities)
        if any(len(clause) > 1 for clause in self.clauses):
            against = dict(zip(self.wanted, 1 - agreement.T, strict=True))
            agreement = np.transpose([1 - np.prod([against[name] for name in each], axis=0) for each in self.clauses])
        return np.log(np.maximum(agreement, LEAST_PROBABILITY)).sum(axis=1)

    def __str__(self) -> str:
        return ", ".join(
            " or ".join(name if self.wanted[name] else f"not {name}" for name in each) for each in self.clauses
        )


def _alternatives(term: str, attributes: Sequence[str]) -> list[str]:
    """Split at `or`, unless that is part of an attribute's name."""
    negated = _NEGATED.fullmatch(term)
    is_a_name = _named(term, attributes) or (negated and _named(negated[1], attributes))
    return [term] if is_a_name else re.split(r"\s+or\s+", term, flags=re.IGNORECASE)


def _terms(text: str, attributes: Sequence[str]) -> list[str]:
    """Split at commas, but not at those within an attribute's name."""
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
        raise AttrbankError(f"The predictions have no attribute {word!r}.{nearest(word, attributes)}{advice}")
    return readings[0]


def _named(word: str, attributes: Sequence[str]) -> list[str]:
    """Return the attribute of this name, or else those that differ in letter case, spaces and punctuation alone."""
    if word in attributes:
        return [word]
    if re.search(r"^\W|[<>=+]", word):  # signs such as the one of -hat have a meaning, and must not be dropped
        return [name for name in attributes if name.casefold() == word.casefold()]
    return [name for name in attributes if plain_name(name) == plain_name(word)]


@dataclass(frozen=True)
class _PlainLines:
    """Whole rows with no quotes. Most cells of most rows are never needed, so a line is split only on demand."""

    lines: list[str]
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, index: int) -> Row:
        return self.lines[index].split(self.separator)

    def __iter__(self) -> Iterator[Row]:
        return (line.split(self.separator) for line in self.lines)

    def numbers(self, places: list[int]) -> np.ndarray:
        """Parse these columns to (rows, places). A cell that is no plain number raises ValueError or DecodeError."""
        if len(places) < MANY_COLUMNS:
            return np.loadtxt(self.lines, delimiter=self.separator, usecols=places, comments=None, ndmin=2)
        # As one JSON list, a whole span of columns is parsed in less time than loadtxt takes for a third of them.
        mark, first = self.separator, min(places)
        after = self.lines[0].count(mark) - max(places)
        spans = [line.split(mark, first)[-1].rsplit(mark, after)[0] for line in self.lines]
        values = msgspec.json.decode(f"[{mark.join(spans).replace(mark, ',')}]", type=list[float])
        table = np.fromiter(values, float, len(values)).reshape(len(spans), max(places) - first + 1)
        return table[:, np.subtract(places, first)]


Block = _PlainLines | list[Row]


@dataclass(frozen=True)
class Ranking:
    query: Query
    searched: int
    matches: list[Match]  # likeliest first
    cut_short: str | None


class _Table:
    """A file that `predict` wrote, perhaps saved again by a spreadsheet. Its rows can be read once."""

    def __init__(self, file: Path, allow_cut_short: bool = False) -> None:
        advice = "Search takes what `attrbank predict --out FILE` wrote."
        if not file.is_file():
            raise AttrbankError(f"There is no file {file}. {advice}")
        self.file, self.allow_cut_short = file, allow_cut_short
        self.cut_short: str | None = None  # why it lacks rows, once reading has found that out
        names, self._blocks = self._open()
        header = [from_text(name.strip()) for name in names]
        self.header = [_respelt(name) if _respelt(name) not in header else name for name in header]
        # The position of each attribute's probability.
        self.attributes = {name: place for place, column in enumerate(self.header) if (name := attribute_of(column))}
        probabilities = list(filter(attribute_of, self.header))
        if not probabilities:
            raise AttrbankError(f"{file} has no column such as p(hat). {advice}")
        if len(set(probabilities)) < len(probabilities):
            raise AttrbankError(f"{file} has the column {max(probabilities, key=probabilities.count)} twice.")

    def rank(self, query: Query, top: int) -> Ranking:
        """Return the `top` likeliest rows. Those that tie keep the order of the file."""
        best: list[tuple[float, int, Row]] = []  # a heap, with the worst first
        searched = 0
        places = [self.attributes[name] for name in query.wanted]
        for rows in self._blocks:
            if CUT_SHORT in self.header and CUT_SHORT not in self.attributes and not self.cut_short:
                place = self.header.index(CUT_SHORT)
                self._note_cut(from_text(next(filter(None, (str(row[place] or "").strip() for row in rows)), "")))
            scores = query.log_likelihood(self._probabilities(rows, places, searched))
            least = best[0][0] if len(best) == top else -math.inf
            for index in np.flatnonzero(scores > least).tolist():
                entry = (float(scores[index]), -(searched + index), rows[index])
                (heappush if len(best) < top else heappushpop)(best, entry)
            searched += len(rows)
        if not searched:
            raise AttrbankError(f"{self.file} has a header but no rows.")
        numeric = {*self.attributes, *columns.NUMERIC, *filter(attribute_of, self.header)}
        matches = [_match(self.header, numeric, row, score) for score, _, row in sorted(best, reverse=True)]
        return Ranking(query, searched, matches, self.cut_short)

    def _probabilities(self, rows: Block, places: list[int], rows_before: int) -> np.ndarray:
        values = _numbers(rows, places)
        for row, column in np.argwhere(~((values >= 0) & (values <= 1))):
            place = places[column]
            raise AttrbankError(
                f"{self.file}, row {rows_before + row + 1:,} below the header, column {self.header[place]!r}: "
                f"found {str(rows[row][place])[:60]!r}, expected a probability from 0 to 1."
            )
        return values

    def _note_cut(self, cause: str) -> None:
        if cause and not self.allow_cut_short:
            raise AttrbankError(
                f"{self.file} is cut short, so a search would miss people ({cause}). "
                "Predict again, or search the rows that it has with --allow-cut-short."
            )
        self.cut_short = self.cut_short or cause or None

    def _open(self) -> tuple[Row, Iterator[Block]]:
        """Return the header, and the rows below it a block at a time."""
        suffix = self.file.suffix.lower()
        if suffix == ".jsonl":
            rows = self._json_rows()
            return next(rows, []), self._whole_rows(rows)
        if suffix in (".xlsx", ".xlsm", ".parquet"):
            found = read_sheet(self.file, [IMAGE]).columns
            return [each.name for each in found], self._whole_rows(zip(*(each.texts() for each in found), strict=True))
        texts = _whole_lines(self.file)
        first = next(texts, "")
        start = list(islice(io.StringIO(first, newline=""), HEADER_WITHIN))
        keys = {IMAGE, *map(plain_name, re.findall(r"p\(.+?\)", "".join(start), re.IGNORECASE))}
        headers = {mark: find_header(enumerate(_csv_rows(start, mark)), keys) for mark in SEPARATORS}
        separator = max(headers, key=lambda mark: headers[mark][0])
        header, below = list(headers[separator][1]), io.StringIO(first, newline="")
        if len(header) < 2 or header not in _csv_rows(below, separator):  # which reads `below` up to the header
            return [], iter(())
        return header, self._csv_blocks(chain([below.read()], texts), header, separator)

    def _csv_blocks(self, texts: Iterator[str], header: list[str], separator: str) -> Iterator[Block]:
        odd_starts = (header[0] + separator, separator)  # of the header again, as in joined files, or of an empty row
        for text in texts:
            end = _end_of_lines(text)
            # A last row with all its cells only lacks its line break.
            if text[end:].strip() and len(next(_csv_rows([text[end:]], separator))) < len(header):
                self._note_cut("its last row is cut off")
                text = text[:end]
            lines = text.rstrip("\r\n").split("\n")
            is_odd = (line.count(separator) != len(header) - 1 or line.startswith(odd_starts) for line in lines)
            if '"' in text or any(is_odd):
                rows = _csv_rows(io.StringIO(text, newline=""), separator)
                yield from self._whole_rows(row for row in rows if row != header)
            else:
                yield _PlainLines(lines, separator)

    def _json_rows(self) -> Iterator[Row]:
        """Yield records as the header and the rows of the CSV form."""
        attributes: list[str] | None = None
        lines = stream_lines(self.file)
        for number, line in enumerate(lines, 1):
            try:
                record = msgspec.json.decode(line, type=dict)
                if line.count("[") + line.count("{") > MAX_DEPTH:
                    check_depth(record, f"{self.file}, line {number},")
                image, box = record.pop(IMAGE), record.pop("box", ())
                labels, probabilities = record.pop("labels"), record.pop("probabilities")
                self._note_cut(str(record.get(CUT_SHORT) or ""))  # in files that were joined, the header may lack it
                if attributes is None:
                    attributes, others = list(probabilities), list(record)
                    yield [IMAGE, *attributes, *map(probability_column, attributes), *BOX * bool(box), *others]
                answers = [*map(labels.__getitem__, attributes), *map(probabilities.__getitem__, attributes)]
                yield [image, *answers, *box, *map(record.get, others)]
            except RecursionError as error:
                raise too_deep(f"{self.file}, line {number},") from error
            except (msgspec.DecodeError, KeyError, TypeError, AttributeError) as error:
                if not (attributes and isinstance(error, msgspec.DecodeError)) or next(lines, ""):
                    reason = f"this is no record of `attrbank predict` ({error})"
                    raise AttrbankError(f"{self.file}, line {number}: {reason}.") from error
                self._note_cut("its last record is cut off")

    def _whole_rows(self, rows: Iterator[Row]) -> Iterator[list[Row]]:
        """Yield blocks of rows that have a cell for every column. Empty rows are dropped."""
        width = len(self.header)
        for block in batched((row for row in rows if any(str(cell).strip() for cell in row)), AT_ONCE):
            for row in block:
                if len(row) < width or any(row[width:]):
                    raise AttrbankError(
                        f"{self.file} has a row of {len(row)} cells under a header of {width}, so it was cut off or "
                        f"cells have slipped. The row starts {str(row[0])[:60]!r}."
                    )
            yield block


def _respelt(column: str) -> str:
    """Spell one of our own columns as `predict` does, whatever its letter case has become."""
    if attribute := attribute_of(column):
        return probability_column(attribute)
    return column.casefold() if column.casefold() in (IMAGE, SECONDS, CUT_SHORT, *BOX) else column


def _csv_rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _whole_lines(file: Path) -> Iterator[str]:
    """Yield a file in pieces that, but for the last, end at a line break outside quotes."""
    rest = ""
    for piece in text_pieces(file, "utf-8"):
        text = rest + piece
        end = _end_of_lines(text)
        is_in_quotes = '"' in text and text.count('"', 0, end) % 2
        if is_in_quotes and len(text) - text.rindex('"', 0, end) < csv.field_size_limit():  # or it is a lone quote
            end = 0
        rest = text[end:]
        if end:
            yield text[:end]
    yield rest


def _end_of_lines(text: str) -> int:
    return text.rfind("\n") + 1 or text.rfind("\r") + 1


def _numbers(rows: Block, places: list[int]) -> np.ndarray:
    """Parse these columns to (rows, places), with NaN for a cell that holds no number."""
    if isinstance(rows, _PlainLines):
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            return rows.numbers(places)
    cells = [[row[place] for place in places] for row in rows]
    with suppress(ValueError, TypeError):
        return np.array(cells, float)
    return np.array([[as_number(str(cell).strip()) for cell in row] for row in cells], float)  # decimal commas


def _match(header: list[str], numeric: set[str], row: Row, log_likelihood: float) -> Match:
    cells: Match = {}
    for name, cell in zip(header, row, strict=False):
        if name:
            own_name = columns.carried_name(name, [SCORE, *cells]) if name == SCORE or name in cells else name
            cells[own_name] = _value(cell, name in numeric)
    first = {name: cells.pop(name) for name in [IMAGE] if name in cells}
    return first | {SCORE: float(f"{math.exp(log_likelihood):.6g}")} | cells


def _value(cell: Any, is_numeric: bool) -> Any:
    """Our own columns hold numbers, and the user's stay text."""
    if not isinstance(cell, str):
        return cell
    text = from_text(cell.strip())
    number = as_number(text) if is_numeric else None
    return text if number is None else int(number) if text.isdigit() else number


def rank_file(file: Path, where: str, top: int, allow_cut_short: bool = False) -> Ranking:
    """Return the `top` rows of a predictions file that best fit the description `where`."""
    try:
        table = _Table(file, allow_cut_short)
        return table.rank(Query.parse(where, list(table.attributes)), top)
    except csv.Error as error:
        raise AttrbankError(f"{file} cannot be read as a table: {error}") from error
