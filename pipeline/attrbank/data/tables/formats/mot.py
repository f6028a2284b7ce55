"""MOTChallenge's boxes, which have no header: frame, track, left, top, width, height, confidence and more."""

import re
from dataclasses import replace

import numpy as np

from attrbank.core.messages import log
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.columns import canonical_key
from attrbank.data.tables.formats.registry import LabelFile, register
from attrbank.data.tables.sheets import Column, Sheet, sheet_of_rows
from attrbank.data.text import numbered_lines, stream_lines

NAMES = ("frame", "track", "left", "top", "width", "height", "confidence")
ROLES = ("frame from 1", "identity", "box", "box", "box", "box")


def _fits(file: LabelFile) -> bool:
    cells = _cells(next(stream_lines(file.path, file.encoding), ""))
    return 6 <= len(cells) <= 10 and canonical_key(cells[0]).isdigit() and None not in map(as_number, cells[:7])


@register("MOTChallenge's boxes", ".txt", ".csv", fits=_fits)
def _read(file: LabelFile) -> Sheet:
    lines = [(number, line) for number, line in numbered_lines(file.path, file.encoding) if any(_cells(line))]
    width = len(_cells(lines[0][1]))
    header = [*NAMES, *(f"field {number + 1}" for number in range(len(NAMES), width))][:width]
    rows = ((number, _cells(line)) for number, line in lines)
    sheet = sheet_of_rows(file.path, header, rows, roles=[*ROLES, *["ignored"] * width])
    frame, track, *others = sheet.columns
    has_fraction = [(as_number(value) or 0) % 1 != 0 for value in track.values]
    advice = "If it is not MOTChallenge's, give it a header, such as frame,left,top,right,bottom."
    sheet.refuse(sheet.problems(track, has_fraction, "a track's number"), advice)
    if 0 in map(as_number, frame.values):  # as some trackers count
        sheet = replace(sheet, columns=[replace(frame, role="frame"), track, *others])
    return _without_ignored(_with_class(sheet)) if width >= len(NAMES) else sheet


def _with_class(sheet: Sheet) -> Sheet:
    """Name the column of classes. It is the first after the confidence that is in use, unless it is a coordinate."""
    columns, seventh = list(sheet.columns), len(NAMES) - 1
    place = next((n for n in range(len(NAMES), len(columns)) if set(map(as_number, columns[n].values)) != {-1}), None)
    if place is None:
        return sheet
    numbers = [as_number(value) or 0 for value in columns[place].values]
    if _holds_classes(columns[place]):
        columns[place] = replace(columns[place], name="class")
    elif place == seventh + 1 and _holds_classes(columns[seventh]) and 0 <= min(numbers) <= max(numbers) <= 1:
        # Some trackers write the class before the confidence.
        columns[seventh] = replace(columns[seventh], name="class")
        columns[place] = replace(columns[place], name="confidence")
    return replace(sheet, columns=columns)


def _holds_classes(column: Column) -> bool:
    """Classes are names or whole numbers, while the world coordinates of MOT15 have fractions."""
    return not any((as_number(value) or 0) % 1 for value in column.values)


def _without_ignored(sheet: Sheet) -> Sheet:
    """In ground truth the seventh column is no confidence. A 0 marks a box that is nobody, such as a reflection."""
    column = sheet.columns[NAMES.index("confidence")]
    flags = list(map(as_number, column.values))
    if column.name != "confidence" or set(flags) != {0, 1}:
        return sheet
    kept = np.flatnonzero(np.array(flags)[column.codes])
    log.info(f"Leaving out {len(sheet) - len(kept):,} boxes of {sheet.file.name}, which are marked to be ignored.")
    return sheet.take(kept)


def _cells(line: str) -> list[str]:
    """With semicolons or tabs between cells, a comma is a decimal mark."""
    line = line.replace('"', "").rstrip(",; \t")
    return re.split(r" *[;\t] *" if re.search("[;\t]", line) else r" *, *| +", line)
