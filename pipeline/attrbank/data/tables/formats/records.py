"""From the records of a JSON or XML file to a Sheet, and JSON that has a plain record for each image."""

import json
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.tables.sheets import CHECKED_EVERY, Column, Sheet, cleaned
from attrbank.data.text import check_size

Record = dict[str, Any]
CORNERS = ("x1", "y1", "x2", "y2")
BOX_ROLES = dict.fromkeys(CORNERS, "box") | {"image": "image", "frame": "frame", "track": "identity", "label": "class"}


def sheet_of_records(
    file: Path,
    records: Iterable[Record],
    unit: str,
    roles: Mapping[str, str] | None = None,
    declared_tags: Mapping[str, Sequence[str]] | None = None,
) -> Sheet:
    """A row for each record and a column for each key. `roles` are those that the format fixes."""
    found: dict[str, tuple[dict[str, int], array[int], array[int]]] = {}  # texts, and the rows and codes that have them
    count = 0
    for count, record in enumerate(records, 1):
        for name, value in record.items():
            if name not in found:
                found[name] = ({"": 0}, array("i"), array("i"))
                check_size(file, count, len(found) - 8)
            texts, rows, codes = found[name]
            rows.append(count - 1)
            codes.append(texts.setdefault(_text(value), len(texts)))
        if not count % CHECKED_EVERY:
            check_size(file, count, len(found) - 8)
    if not count:
        raise AttrbankError(f"{file} holds no {unit}.")
    columns = []
    for position, (name, (texts, rows, codes)) in enumerate(found.items()):
        every = np.zeros(count, np.min_scalar_type(len(texts)))
        every[np.frombuffer(rows, np.intc)] = np.frombuffer(codes, np.intc)
        role, tags = (roles or {}).get(name, ""), tuple((declared_tags or {}).get(name, ()))
        column = Column(cleaned(name), position, list(map(cleaned, texts)), every, role, tags)
        columns.append(column.take(np.arange(count)))
    return Sheet(file, columns, np.arange(1, count + 1), unit)


def with_attributes(record: Record, attributes: Mapping[str, Any]) -> Record:
    """A user's attribute may have the name of one of the format's own columns, such as `label`."""
    return record | {
        f"attribute {name}" if name in record or name in BOX_ROLES else name: value
        for name, value in attributes.items()
    }


def corners(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Record:
    """The columns of a box, or of the upright box around one that is turned about its centre."""
    if not all(map(math.isfinite, (left, top, right, bottom, degrees))):
        raise ValueError(f"the box {left, top, right, bottom}, turned by {degrees} degrees, is not finite")
    if degrees:
        cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        width, height = right - left, bottom - top
        wider, taller = (width * cosine + height * sine - width) / 2, (width * sine + height * cosine - height) / 2
        left, top, right, bottom = (
            round(edge, 2) for edge in (left - wider, top - taller, right + wider, bottom + taller)
        )
    return dict(zip(CORNERS, (left, top, right, bottom), strict=True))


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
