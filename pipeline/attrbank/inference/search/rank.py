"""The likeliest rows, found in one pass with memory for those rows alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappush, heappushpop
from itertools import islice
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.codings import as_number
from attrbank.inference.columns import BOX, CROPS, FIRST_FRAME, FRAME, LAST_FRAME, SECONDS, attribute_of, carried_name
from attrbank.inference.search.query import Query
from attrbank.inference.search.rows import Row, Rows
from attrbank.store.spreadsheet import from_text

SCORE = "score"
AT_ONCE = 256  # rows; more would fall out of the processor's cache
Match = dict[str, Any]


@dataclass(frozen=True)
class Ranking:
    query: Query
    searched: int
    matches: list[Match]  # likeliest first


def rank(table: Rows, query: Query, top: int) -> Ranking:
    """Rows that tie keep the order of the file."""
    best: list[tuple[float, int, Row]] = []  # a heap, with the worst first
    searched = 0
    for rows in _whole_rows(table):
        scores = query.log_likelihood(_probabilities(table, rows, query, searched))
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
    return Ranking(query, searched, matches)


def _whole_rows(table: Rows) -> Iterator[list[Row]]:
    """Lists of rows that have a cell for every column."""
    width = len(table.header)
    filled = filter(any, table.rows)
    while rows := list(islice(filled, AT_ONCE)):
        for row in rows:
            if len(row) < width or (len(row) > width and any(row[width:])):
                raise AttrbankError(
                    f"{table.file} has a row of {len(row)} cells under a header of {width}, so it was cut off or "
                    f"cells have slipped. The row starts {str(row[0])[:60]!r}."
                )
        yield rows


def _probabilities(table: Rows, rows: list[Row], query: Query, rows_before: int) -> np.ndarray:
    """Shape (rows, attributes of the query)."""
    positions = table.attributes
    columns = []
    for name in query.wanted:
        place = positions[name]
        cells = [row[place] for row in rows]
        try:
            values = np.array(cells, float)
        except (ValueError, TypeError):  # decimal commas, or no number at all
            values = np.array([as_number(str(cell).strip()) for cell in cells], float)
        if len(wrong := np.flatnonzero(~((values >= 0) & (values <= 1)))):
            raise AttrbankError(
                f"{table.file}, row {rows_before + wrong[0] + 1:,} below the header, column {table.header[place]!r}: "
                f"found {str(cells[wrong[0]])[:60]!r}, expected a probability from 0 to 1."
            )
        columns.append(values)
    return np.stack(columns, axis=1)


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
