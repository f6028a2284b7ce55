"""Lists: a path and its labels on each line. PaddleClas's and ALM's have no names; CelebA's has a line of them."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.images import IMAGE_SUFFIXES, is_image_name
from attrbank.data.tables.codings import UNKNOWN_WORDS, as_number
from attrbank.data.tables.columns import KEY_NAMES
from attrbank.data.tables.sheets import HEADER_WITHIN, Sheet, plain_name, sheet_of_rows
from attrbank.data.text import check_size, numbered_lines

_LINE = re.compile(r"(?P<path>.+\.[A-Za-z]\w*|[^\s,;]+)[\s,;]+(?P<labels>[^\s,;].*)")


def read_list(file: Path, encoding: str, names: list[str] | None = None) -> Sheet:
    """Read a list file. `names`, if given, replace the attribute names in it."""
    lines = [(number, _unquoted(line)) for number, line in numbered_lines(file, encoding) if line.strip(',;" \t')]
    start = _first_row([line for _, line in lines])
    rows = [(number, _row(line)) for number, line in lines[start:]]
    width = max(Counter(len(cells) - 1 for _, cells in rows).most_common(1), default=(0, 0))[0]
    if not width:
        raise AttrbankError(f"{file} is no list file. Expected lines such as: images/1.jpg 0,1,0")
    check_size(file, len(rows), width)
    if names and len(names) != width:
        raise AttrbankError(f"data.names_file has {len(names)} lines, but {file} has {width} labels.")
    own_names = None if names else _names(file, [line for _, line in lines[:start]], width, len(rows))
    _check_rows(file, rows, width, numbers_only=own_names is None)
    header = ["image", *(names or own_names or (f"attribute_{index}" for index in range(width)))]
    return sheet_of_rows(file, header, iter(rows), roles=["image", *["" if own_names else "attribute"] * width])


def is_list(lines: Iterable[str]) -> bool:
    """Return whether a text file is a list and not a table: no line above its first image could be a header."""
    widest = 0
    for line in islice(lines, HEADER_WITHIN):
        if (match := _LINE.fullmatch(_unquoted(line))) and is_image_name(match["path"]):
            return widest < max(len(_cells(match["labels"])), 2)
        cells = [cell for cell in re.split("[,;\t|]", line) if cell.strip()]
        if len(cells) > 1 and not KEY_NAMES.isdisjoint(map(plain_name, cells)):
            return False
        widest = max(widest, len(cells))
    return widest < 2


def listed_path(line: str) -> str:
    """Return the path on a line of a list file, with or without labels after it."""
    line = _unquoted(line)
    match = None if is_image_name(line) else _LINE.fullmatch(line)
    return (match["path"] if match else line).replace("\\", "/")


def _unquoted(line: str) -> str:
    return line.replace('"', "").strip()


def _cells(text: str) -> list[str]:
    return re.split(r"\s*[,;]\s*|\s+", text.rstrip(",; \t"))


def _row(line: str) -> list[str]:
    match = _LINE.fullmatch(line)
    return [match["path"], *_cells(match["labels"])] if match else [line]


def _first_row(lines: list[str]) -> int:
    """Find the first line that names an image, or where names have no extension, the one below the header."""
    with_image = (index for index, line in enumerate(lines) if any(end in line.lower() for end in IMAGE_SUFFIXES))
    below_header = (index for index, line in enumerate(lines, 1) if plain_name(line.split()[0]) in KEY_NAMES)
    return next(chain(with_image, below_header), len(lines))


def _names(file: Path, above: list[str], width: int, rows: int) -> list[str] | None:
    """Return the attribute names, if the line above the rows has them and is no title."""
    if not above:
        return None
    words = _cells(above[-1].lstrip("# "))
    if len(words) == width + 1 and plain_name(words[0]) in KEY_NAMES:
        return words[1:]
    count = above[-2] if len(above) > 1 and above[-2].isdecimal() else None
    if count and len(words) != width:
        raise AttrbankError(f"{file} names {len(words)} attributes, but its rows have {width} labels.")
    if count and int(count) != rows:
        log.warning(f"{file} says that it has {int(count):,} rows, and has {rows:,}.")
    if count:
        return words
    if width > 2 and len(words) in (width, width + 1) and not any(re.search(r"\d{4}|:$", word) for word in words):
        log.info(f"Taking {above[-1][:60]!r} in {file.name} for the attributes' names. data.names_file overrules it.")
        return words[-width:]
    if not above[-1].isdecimal():
        log.info(f"Taking {above[-1][:60]!r} in {file.name} for a title. data.names_file names the attributes.")
    return None


def _check_rows(file: Path, rows: list[tuple[int, list[str]]], width: int, numbers_only: bool) -> None:
    texts = {cell for _, cells in rows for cell in cells[1:]} if numbers_only else set()
    odd = {text for text in texts if text.casefold() not in UNKNOWN_WORDS and as_number(text) is None}
    problems = []
    for number, (_, *cells) in rows:
        if len(cells) != width:
            problems.append(f"row {number}: found {len(cells)} labels, expected a path and {width} as in the others")
        elif odd and (wrong := [(index, cell) for index, cell in enumerate(cells, 1) if cell in odd]):
            problems.append(f"row {number}, label {wrong[0][0]}: found {wrong[0][1][:60]!r}, expected a number")
    if problems:
        raise AttrbankError(listing(f"{file} cannot be read:", problems))
