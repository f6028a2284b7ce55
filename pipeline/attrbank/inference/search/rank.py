"""The likeliest rows, found in one pass with memory for those rows alone."""

import math
from contextlib import suppress
from dataclasses import dataclass
from heapq import heappush, heappushpop
from typing import Any

import msgspec
import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.codings import as_number
from attrbank.inference.columns import BOX, CROPS, FIRST_FRAME, FRAME, LAST_FRAME, SECONDS, attribute_of, carried_name
from attrbank.inference.search.query import Query
from attrbank.inference.search.rows import Block, PlainLines, Row, Rows
from attrbank.store.spreadsheet import from_text

SCORE = "score"
Match = dict[str, Any]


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
