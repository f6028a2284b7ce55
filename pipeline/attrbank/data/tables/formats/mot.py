"""MOTChallenge's boxes, which have no header: frame, track, left, top, width, height, confidence and more."""

import re

from attrbank.data.tables.codings import as_number
from attrbank.data.tables.columns import canonical_key
from attrbank.data.tables.formats.registry import LabelFile, register
from attrbank.data.tables.sheets import Sheet, sheet_of_rows
from attrbank.data.text import numbered_lines, stream_lines

NAMES = ("frame", "track", "left", "top", "width", "height", "confidence")
ROLES = ("frame from 1", "identity", "box", "box", "box", "box")


def _fits(file: LabelFile) -> bool:
    cells = _cells(next(stream_lines(file.path, file.encoding), ""))
    return 6 <= len(cells) <= 10 and canonical_key(cells[0]).isdigit() and None not in map(as_number, cells)


@register("MOTChallenge's boxes", ".txt", ".csv", fits=_fits)
def _read(file: LabelFile) -> Sheet:
    lines = [(number, line) for number, line in numbered_lines(file.path, file.encoding) if any(_cells(line))]
    width = len(_cells(lines[0][1]))
    header = [*NAMES, *(f"field {number + 1}" for number in range(len(NAMES), width))][:width]
    rows = ((number, _cells(line)) for number, line in lines)
    return sheet_of_rows(file.path, header, rows, roles=[*ROLES, *["ignored"] * width])


def _cells(line: str) -> list[str]:
    """With semicolons or tabs between cells, a comma is a decimal mark."""
    line = line.replace('"', "").rstrip(",; \t")
    return re.split(r" *[;\t] *" if re.search("[;\t]", line) else r" *, *| +", line)
