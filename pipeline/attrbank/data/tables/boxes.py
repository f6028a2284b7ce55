"""Which of a table's columns hold a box, and the numbers in them."""

import re
from dataclasses import dataclass, replace

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.data.tables.codings import UNKNOWN_WORDS, as_number, cell_label
from attrbank.data.tables.columns import named_column
from attrbank.data.tables.geometry import MEANINGS, OVERHANG, Boxes, edges_of
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.settings.schema import DataSettings

_SIZES = (("width", "height"), ("w", "h"))
_TOP_LEFTS = (("x", "y"), ("left", "top"), ("xmin", "ymin"), ("x1", "y1"), ("x0", "y0"))
_CENTRES = (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"), ("xcentre", "ycentre"))
# Corners come first, since a width and height beside them are more likely the frame's.
BOX_NAMES: dict[tuple[str, ...], str] = {
    ("left", "top", "right", "bottom"): "corners",
    ("x1", "y1", "x2", "y2"): "corners",
    ("xmin", "ymin", "xmax", "ymax"): "corners",
    ("x0", "y0", "x1", "y1"): "corners",
    ("xtl", "ytl", "xbr", "ybr"): "corners",
    **{(*place, *size): "size" for place in _TOP_LEFTS for size in _SIZES},
    **{(*place, *size): "centre" for place in _CENTRES for size in _SIZES},
}
_PICTURE_PREFIXES = ("image", "img", "frame", "original", "")
_PREFIX = re.compile(r"^(boundingbox|bbox|box|bb|roi|rect)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class BoxColumns:
    columns: list[Column]  # four, or one with four numbers in each cell
    form: str  # a key of MEANINGS
    is_confirmed: bool  # whether data.box_format gave the form

    def read(self, sheet: Sheet) -> Boxes:
        """Parse the numbers, and refuse those that cannot be boxes in pixels."""
        four = self.columns if len(self.columns) == 4 else _four_from_one(sheet, self.columns[0])
        numbers = cell_numbers(sheet, four)
        empty = np.isnan(numbers)
        partial = np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1)).tolist()
        sheet.refuse([f"{sheet.place(row)}: found a part of a box, expected four numbers" for row in partial])
        if not (empty.all() or sheet.in_shares) and np.nanmax(numbers) < 1.5:
            raise AttrbankError(
                f"No number in the boxes of {sheet.file} is much above 1. "
                "They must be in pixels, not shares of the frame."
            )
        is_headless = sheet.unit == "row" and all(column.role == "box" for column in self.columns)
        if is_headless and not self.is_confirmed and _move_as_corners(numbers):
            raise AttrbankError(
                f"The widths and heights in {sheet.file} may be right and bottom edges, as some trackers write. "
                "Say which with --set data.box_format=corners or --set data.box_format=size."
            )
        sizes = self._stated_sizes(sheet, edges_of(numbers, self.form))
        return Boxes(sheet.file, numbers, self.form, self.is_confirmed, sizes, sheet.in_shares)

    def _stated_sizes(self, sheet: Sheet, edges: np.ndarray) -> np.ndarray:
        """Return the size of each row's picture, from a format's own column or from a table's width and height."""
        for column in sheet.columns:
            if column.role == "size":
                return np.array([value.split() or ["nan", "nan"] for value in column.values], float)[column.codes]
        used = {column.position for column in self.columns}
        free = {plain_name(each.name): each for each in sheet.columns if each.position not in used and not each.role}
        for prefix in _PICTURE_PREFIXES if sheet.unit != "box" else ():
            sides = [free[name] for side in ("width", "height") if (name := prefix + side) in free]
            if len(sides) == 2:
                sizes = np.stack([_numbers_or_nan(side) for side in sides], axis=1)
                # A bare width and height may as well be the box's own, or the person's.
                holds_box = (edges[:, 2:] <= sizes + OVERHANG).all(axis=1)
                is_box = (abs(edges[:, 2:] - edges[:, :2] - sizes) <= OVERHANG).all(axis=1)
                if prefix or (holds_box.mean() > 0.9 and is_box.mean() < 0.5):
                    return np.where((sizes > 0).all(axis=1, keepdims=True), sizes, np.nan)
        return np.full((len(sheet), 2), np.nan)


def _numbers_or_nan(column: Column) -> np.ndarray:
    return np.array(list(map(as_number, column.values)), float)[column.codes]


def _move_as_corners(numbers: np.ndarray) -> bool:
    """Whether each row's last two numbers lie past its first two, and follow those as the box moves."""
    starts, ends = numbers[:, :2], numbers[:, 2:]
    return bool((ends > starts).all() and (ends - starts).var(axis=0).sum() < ends.var(axis=0).sum() / 2)


def find_box_columns(sheet: Sheet, settings: DataSettings) -> BoxColumns | None:
    """Find the columns that hold a box, by the settings or by their names."""
    if settings.box_columns:
        columns = [named_column(sheet, name, "data.box_columns") for name in settings.box_columns]
        if len(columns) not in (1, 4):
            raise AttrbankError(
                f"data.box_columns names {len(columns)} columns, expected four, or one of four numbers."
            )
    else:
        columns = _by_name(sheet, settings)
    if not columns:
        return None
    form = BOX_NAMES.get(tuple(map(_short_name, columns))) if settings.box_format == "auto" else settings.box_format
    if form is None:
        forms = "; ".join(f"{name} for {', '.join(meaning)}" for name, meaning in MEANINGS.items())
        raise AttrbankError(
            f"{sheet.file} does not say what the numbers in {', '.join(column.name for column in columns)} are. "
            f"Set data.box_format: {forms}."
        )
    return BoxColumns(columns, form, settings.box_format != "auto")


def _short_name(column: Column) -> str:
    return _PREFIX.sub("", plain_name(column.name))


def _by_name(sheet: Sheet, settings: DataSettings) -> list[Column]:
    others = [*settings.ignore_columns, *settings.metadata, *settings.categorical, *settings.attribute_columns]
    taken = {name.casefold() for name in others}
    free = [column for column in sheet.columns if column.name and column.name.casefold() not in taken]
    if len(fixed := [column for column in free if column.role == "box"]) == 4:
        return fixed
    # With `bbox_width` beside `width`, the longer name is the box's.
    named = {_short_name(column): column for column in sorted(free, key=lambda column: len(column.name))}
    found: dict[tuple[str, ...], list[Column]] = {}
    for names in BOX_NAMES:
        if named.keys() >= set(names) and not any(set(names[:2]) <= set(known) for known in found):
            found[names] = [named[name] for name in names]
    boxes = [columns for columns in found.values() if _hold_pixels(columns, settings.coding)]
    if len(boxes) > 1:
        titles = " and ".join(",".join(column.name for column in columns) for columns in boxes)
        raise AttrbankError(f"In {sheet.file}, {titles} could each be the box. Name one with data.box_columns.")
    if boxes:
        return boxes[0]
    whole = named.get("")
    return [whole] if whole and any(len(_parts(value)) == 4 for value in whole.values[:100]) else []


def _hold_pixels(columns: list[Column], coding: str) -> bool:
    """Columns called left, top, right and bottom may as well be views, or clothes."""
    samples = [value for column in columns for value in column.values[:100]]
    return any(as_number(value) is not None and cell_label(value, coding) is None for value in samples)


def _parts(cell: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", cell)


def _four_from_one(sheet: Sheet, column: Column) -> list[Column]:
    parts = [_parts(value) or [""] * 4 for value in column.values]
    sheet.refuse(sheet.problems(column, [len(numbers) != 4 for numbers in parts], "four numbers"))
    return [replace(column, values=list(values)) for values in zip(*parts, strict=True)]


def cell_numbers(sheet: Sheet, columns: list[Column]) -> np.ndarray:
    """Parse to shape (rows, columns). A mark before three digits is a decimal mark only if other cells agree."""
    texts = [text for column in columns for text in column.values]
    decimal_marks = {mark for text in texts for mark in ".," if mark in text and not _GROUPED.fullmatch(text)} or {"."}
    problems, numbers = [], []
    for column in columns:
        values = [np.nan if text.casefold() in UNKNOWN_WORDS else as_number(text) for text in column.values]
        problems += sheet.problems(column, [value is None for value in values], "a number")
        unsure = [bool(_GROUPED.fullmatch(text)) and text[-4] not in decimal_marks for text in column.values]
        problems += sheet.problems(column, unsure, "a number without a thousands separator")
        numbers.append(np.array(values, float)[column.codes])
    sheet.refuse(problems)
    return np.stack(numbers, axis=1)
