"""The rows of a CSV or TSV file."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.data.images import is_image_name


def separated_rows(file: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells. A quote that would swallow the rows below it is refused."""
    spanned: list[str] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text):
            spanned.append(line[0])
            if len(spanned) > 1 and _is_another_row(spanned[0], line[0], separator):
                raise AttrbankError(
                    f'{file}, row {reader.line_num - len(spanned) + 2}: a quote (") opens a cell and is not closed, '
                    "so the rows below would become part of that cell. Remove it, or close it."
                )
            yield line[0]

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, cells
        spanned.clear()


def _is_another_row(first: str, later: str, separator: str) -> bool:
    """Whether a later line within a quoted cell has the shape of the first, unlike the second line of a remark."""
    above, below = (re.sub(r'"[^"]*"', _as_one_cell(separator), line).split(separator) for line in (first, later))
    if len(above) < 2 or len(below) < 2:
        return False
    if any(map(_names_an_image, above)):
        return len(below) >= len(above) and any(map(_names_an_image, below))
    return len(below) == len(above)


def _as_one_cell(separator: str) -> Callable[[re.Match[str]], str]:
    return lambda quoted: quoted[0].replace(separator, " ")


def _names_an_image(cell: str) -> bool:
    return is_image_name(cell.strip().strip('"'))
