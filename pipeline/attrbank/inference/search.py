"""Ranking the rows of a predictions file by a description, in one pass and with no model."""

import csv
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from heapq import heappush, heappushpop
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from attrbank.core.messages import MAX_DEPTH, AttrbankError, check_depth, too_deep
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.sheets import is_workbook, open_table, plain_name
from attrbank.data.text import stream_lines
from attrbank.execution.workers import batched
from attrbank.inference import columns
from attrbank.inference.columns import BOX, CUT_SHORT, IMAGE, SECONDS, attribute_of, probability_column
from attrbank.inference.query import Query
from attrbank.settings.schema import DataSettings
from attrbank.store.files import from_text

ROWS_AT_ONCE = 256  # as lists of cells; more would fall out of the processor's cache
LINES_AT_ONCE = 2048
SCORE = "score"
MATCH_ABOVE = 0.5  # a score
CHANCE_SHARE = 0.025  # phrases for absent things match about this share of real crops
ADVICE = "Search takes what `attrbank predict --out FILE` wrote."

Row = Sequence[Any]
Match = dict[str, Any]


@dataclass(frozen=True)
class Ranking:
    query: Query
    searched: int
    matched: int  # how many of those score over MATCH_ABOVE
    matches: list[Match]  # the likeliest first, whether they match or not
    cut_short: str | None
    plain_phrase: str | None = None  # what a searched phrase had to beat

    @property
    def may_be_chance(self) -> bool:
        """Whether a phrase has matches, but no more than one for something absent would."""
        return self.plain_phrase is not None and 0 < self.matched <= CHANCE_SHARE * self.searched


def rank_file(file: Path, where: str, top: int, allow_cut_short: bool, settings: DataSettings) -> Ranking:
    """Return the `top` rows of a predictions file that best fit the description `where`."""
    if not file.is_file():
        raise AttrbankError(f"There is no file {file}. {ADVICE}")
    search = partial(_Search, file, where, top, allow_cut_short, settings)
    if file.suffix.lower() == ".jsonl":
        return search().in_json_lines()
    if file.suffix.lower() == ".csv":
        with suppress(ValueError, csv.Error):  # as where a spreadsheet has saved the file again
            return search().in_unchanged_csv()
    return search().in_any_table()


class _Search:
    """One pass over a file, which keeps its `top` likeliest rows. Those that tie keep the order of the file."""

    def __init__(self, file: Path, where: str, top: int, allow_cut_short: bool, settings: DataSettings) -> None:
        self.file, self.where, self.top, self.allow_cut_short = file, where, top, allow_cut_short
        self.encoding, self.sheet = settings.encoding, settings.sheet
        self.cut_short: str | None = None  # why the file lacks rows, once reading has found that out
        self.best: list[tuple[float, int, Any]] = []  # a heap of score, negated row number and row, the worst first
        self.searched = self.matched = 0

    def in_unchanged_csv(self) -> Ranking:
        """NumPy parses the file as `predict` wrote it several times as fast. Any other file raises ValueError."""
        lines = stream_lines(self.file, self.encoding)
        names = next(csv.reader(lines), [])
        if names[:1] != [IMAGE] or CUT_SHORT in names or not any(map(attribute_of, names)):
            raise ValueError("the header is not that of a whole file of predictions")
        self._start(names)
        # The other columns get fields of no bytes, so that a row with too few or too many cells is noticed.
        fields = [(str(place), float if place in self.places else "S0") for place in range(len(names))]
        for batch in batched(lines, LINES_AT_ONCE):
            table = np.loadtxt(batch, fields, delimiter=",", quotechar='"', comments=None, ndmin=1)
            values = np.stack([table[str(place)] for place in self.places], axis=1)
            if len(values) != len(batch) or not _are_probabilities(values).all():
                raise ValueError("a cell has several lines, or no probability")
            self._keep_best(batch, values)
        self.best = [(score, number, next(csv.reader([line]))) for score, number, line in self.best]
        return self._ranking()

    def in_any_table(self) -> Ranking:
        with open_table(self.file, _is_own_column, self.encoding, self.sheet) as (names, rows):
            return self._in_rows(names, self._whole_rows(names, (cells for _, cells in rows)))

    def in_json_lines(self) -> Ranking:
        rows = self._json_rows()
        names = next(rows, [])
        return self._in_rows(names, self._whole_rows(names, rows))

    def _start(self, names: Row) -> None:
        """Read the header, and find the columns of the query's probabilities."""
        header = [from_text(name.strip()) for name in names]
        self.header = [_respelt(name) if _respelt(name) not in header else name for name in header]
        self.attributes = {name: place for place, column in enumerate(self.header) if (name := attribute_of(column))}
        probabilities = list(filter(attribute_of, self.header))
        if not probabilities:
            raise AttrbankError(f"{self.file} has no column such as p(hat). {ADVICE}")
        if len(set(probabilities)) < len(probabilities):
            raise AttrbankError(f"{self.file} has the column {max(probabilities, key=probabilities.count)} twice.")
        self.query = Query.parse(self.where, list(self.attributes))
        self.places = [self.attributes[name] for name in self.query.wanted]

    def _in_rows(self, names: Row, rows: Iterator[Row]) -> Ranking:
        self._start(names)
        for batch in batched(rows, ROWS_AT_ONCE):
            if CUT_SHORT in self.header and CUT_SHORT not in self.attributes and not self.cut_short:
                place = self.header.index(CUT_SHORT)
                self._note_cut(from_text(next(filter(None, (str(row[place] or "").strip() for row in batch)), "")))
            values = _numbers(batch, self.places)
            for row, column in np.argwhere(~_are_probabilities(values)):
                place = self.places[column]
                raise AttrbankError(
                    f"{self.file}, row {self.searched + row + 1:,} below the header, column {self.header[place]!r}: "
                    f"found {str(batch[row][place])[:60]!r}, expected a probability from 0 to 1."
                )
            self._keep_best(batch, values)
        return self._ranking()

    def _keep_best(self, rows: Sequence[Any], probabilities: np.ndarray) -> None:
        scores = self.query.log_likelihood(probabilities)
        least = self.best[0][0] if len(self.best) == self.top else -math.inf
        for index in np.flatnonzero(scores > least).tolist():
            entry = (float(scores[index]), -(self.searched + index), rows[index])
            (heappush if len(self.best) < self.top else heappushpop)(self.best, entry)
        self.searched += len(rows)
        self.matched += int((scores > math.log(MATCH_ABOVE)).sum())

    def _ranking(self) -> Ranking:
        if not self.searched:
            raise AttrbankError(f"{self.file} has a header but no rows.")
        numeric = {*self.attributes, *columns.NUMERIC, *filter(attribute_of, self.header)}
        matches = [_match(self.header, numeric, row, score) for score, _, row in sorted(self.best, reverse=True)]
        return Ranking(self.query, self.searched, self.matched, matches, self.cut_short)

    def _note_cut(self, cause: str) -> None:
        if cause and not self.allow_cut_short:
            raise AttrbankError(
                f"{self.file} is cut short, so a search would miss people ({cause}). "
                "Predict again, or search the rows that it has with --allow-cut-short."
            )
        self.cut_short = self.cut_short or cause or None

    def _json_rows(self) -> Iterator[Row]:
        """Yield records as the header and the rows of the CSV form."""
        attributes: list[str] | None = None
        lines = stream_lines(self.file, self.encoding)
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

    def _whole_rows(self, header: Row, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield the rows that have a cell for every column, without the header again, as joined files have it."""
        width, is_ragged = len(header), is_workbook(self.file)
        for row in rows:
            if any(row[width:]) or (len(row) < width and not is_ragged and next(rows, None)):
                raise AttrbankError(
                    f"{self.file} has a row of {len(row)} cells under a header of {width}, so it was cut off or "
                    f"cells have slipped. The row starts {str(row[0])[:60]!r}."
                )
            if len(row) < width and not is_ragged:
                self._note_cut("its last row is cut off")
            elif row != header:
                yield [*row, *[""] * (width - len(row))]


def _is_own_column(name: str) -> bool:
    return plain_name(name) == IMAGE or bool(attribute_of(name))


def _respelt(column: str) -> str:
    """Spell one of our own columns as `predict` does, whatever its letter case has become."""
    if attribute := attribute_of(column):
        return probability_column(attribute)
    return column.casefold() if column.casefold() in (IMAGE, SECONDS, CUT_SHORT, *BOX) else column


def _are_probabilities(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values <= 1)


def _numbers(rows: list[Row], places: list[int]) -> np.ndarray:
    """Parse these columns to (rows, places), with NaN for a cell that holds no number."""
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
