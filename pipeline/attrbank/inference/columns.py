"""The columns of a predictions file, as `predict` writes them and `search` reads them."""

import re
from collections import UserString
from collections.abc import Collection, Iterable
from typing import Any

from attrbank.data.tables.codings import as_number

IMAGE, FRAME, SECONDS = "image", "frame", "seconds"
BOX = ("left", "top", "right", "bottom")
CROPS, FIRST_FRAME, LAST_FRAME = "crops", "first_frame", "last_frame"
START, END = "start", "end"  # of a track, in seconds
TRACK, DIRECTION = "track", "direction"
UNCHECKED = "unchecked"  # only from a model that has such attributes, where every row names them
CUT_SHORT = "cut_short"  # only in a file that lacks frames, where every row holds the cause
NUMERIC = (*BOX, FRAME, SECONDS, CROPS, FIRST_FRAME, LAST_FRAME, START, END)
RECORD_KEYS = (IMAGE, "box", "labels", "probabilities")  # of a JSON record
_PROBABILITY = re.compile(r"p\((.+)\)", re.DOTALL | re.IGNORECASE)


def probability_column(attribute: str) -> str:
    """Return the name of the column for an attribute's probability."""
    return f"p({attribute})"


def attribute_of(column: str) -> str | None:
    """Return the attribute whose probability a column holds, if any."""
    return match[1] if (match := _PROBABILITY.fullmatch(column)) else None


def carried_name(column: str, taken: Collection[str]) -> str:
    """Return the output's name for an input's column, which must not pass for one of ours."""
    while column in taken or attribute_of(column):
        column = f"input({column})"
    return column


def csv_cells(values: Iterable[Any]) -> list[Any]:
    """Wrap text such as -1, which is no formula, so that it is written without the apostrophe that formulas get."""
    return [UserString(value) if _is_signed_number(value) else value for value in values]


def _is_signed_number(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("-", "+")) and as_number(value) is not None
