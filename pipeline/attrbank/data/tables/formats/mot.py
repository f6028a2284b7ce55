"""MOTChallenge's boxes, which have no header: frame, track, left, top, width, height, confidence and more."""

import re
from dataclasses import replace
from pathlib import Path

from attrbank.data.tables.codings import as_number
from attrbank.data.tables.columns import canonical_key
from attrbank.data.tables.sheets import Sheet, sheet_of_rows
from attrbank.data.text import numbered_lines

NAMES = ("frame", "track", "left", "top", "width", "height", "confidence")
ROLES = ("frame from 1", "identity", "box", "box", "box", "box")


def fits(first_line: str) -> bool:
    cells = _cells(first_line)
    return 6 <= len(cells) <= 10 and canonical_key(cells[0]).isdigit() and None not in map(as_number, cells)


def read(file: Path, encoding: str) -> Sheet:
    lines = [(number, line) for number, line in numbered_lines(file, encoding) if any(_cells(line))]
    width = len(_cells(lines[0][1]))
    header = [*NAMES, *(f"field {number + 1}" for number in range(len(NAMES), width))][:width]
    sheet = sheet_of_rows(file, header, ((number, _cells(line)) for number, line in lines), ragged=False)
    roles = [*ROLES, *["ignored"] * width]
    return replace(sheet, columns=[replace(column, role=roles[column.position]) for column in sheet.columns])


def _cells(line: str) -> list[str]:
    """With semicolons or tabs between cells, a comma is a decimal mark."""
    line = line.replace('"', "").rstrip(",; \t")
    return re.split(r" *[;\t] *" if re.search("[;\t]", line) else r" *, *| +", line)
