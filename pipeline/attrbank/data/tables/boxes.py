"""Boxes in a table's columns, and a file of boxes for `predict`."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError, log
from attrbank.data.tables.codings import UNKNOWN_WORDS, as_number, cell_label
from attrbank.data.tables.columns import (
    canonical_key,
    find_roles,
    frame_column,
    frame_numbers,
    image_names,
    named_column,
)
from attrbank.data.tables.formats.reading import read_rows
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
MEANINGS = {
    "corners": ("left", "top", "right", "bottom"),
    "size": ("left", "top", "width", "height"),
    "centre": ("centre x", "centre y", "width", "height"),
}
CLASSES = ("classname", "class", "category", "classid", "categoryid", "cls")  # the most telling first
CONFIDENCES = ("confidence", "conf", "score")
_PREFIX = re.compile(r"^(boundingbox|bbox|box|bb|roi|rect)")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class BoxColumns:
    columns: list[Column]  # four, or one with four numbers in each cell
    form: str  # a key of MEANINGS
    may_be_corners: bool = False  # no header says that they are sizes, and no setting

    def edges(self, sheet: Sheet) -> np.ndarray:
        """Return left, top, right and bottom, shape (rows, 4). NaN where a row leaves its box empty."""
        edges = _numbers(sheet, self.columns if len(self.columns) == 4 else _four_from_one(sheet, self.columns[0]))
        empty = np.isnan(edges)
        partial = np.flatnonzero(empty.any(axis=1) & ~empty.all(axis=1)).tolist()
        sheet.refuse([f"{sheet.place(row)}: found a part of a box, expected four numbers" for row in partial])
        if not (empty.all() or sheet.in_shares) and np.nanmax(edges) < 1.5:
            raise AttrbankError(
                f"No number in the boxes of {sheet.file} is much above 1. "
                "They must be in pixels, not shares of the frame."
            )
        if self.may_be_corners and _move_as_corners(edges):
            raise AttrbankError(
                f"The widths and heights in {sheet.file} may be right and bottom edges, as some trackers write. "
                "Say which with --set data.box_format=corners or --set data.box_format=size."
            )
        if self.form == "centre":
            edges[:, :2] -= edges[:, 2:] / 2
        if self.form != "corners":
            edges[:, 2:] += edges[:, :2]
        return edges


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
    is_headless = all(column.role == "box" for column in columns)
    return BoxColumns(columns, form, form == "size" and settings.box_format == "auto" and is_headless)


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


def _numbers(sheet: Sheet, columns: list[Column]) -> np.ndarray:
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


@dataclass(frozen=True)
class BoxRows:
    """N boxes in the file's order. There are `images`, or `frames`, or both."""

    images: list[str] | None  # as written, with forward slashes
    frames: np.ndarray | None  # int64 (N,): from 0 for CVAT and MOTChallenge, and as written in a table
    boxes: np.ndarray  # float64 (N, 4): left, top, right, bottom in pixels; NaN where a row gives none; unchecked
    tracks: list[str] | None  # empty for a box of no track
    columns: dict[str, list[str]]  # all but the image and the box, as written: frame and track are here too
    in_shares: bool = False  # of their pictures, whose sizes the file does not give


def wanted_boxes(sheet: Sheet, settings: DataSettings, needs_choice: bool = True) -> Sheet:
    """Keep the boxes of the wanted classes and confidence. A detector's cars must not get a person's attributes."""
    named = {"class" if column.role == "class" else plain_name(column.name): column for column in sheet.columns}
    wanted, is_kept = set(map(canonical_key, settings.box_classes)), np.ones(len(sheet), bool)
    classes = [named[name] for name in CLASSES if name in named]
    classes.sort(key=lambda column: wanted.isdisjoint(map(canonical_key, column.values)))  # by name, or by number
    kinds, scores = next(iter(classes), None), next((named[name] for name in CONFIDENCES if name in named), None)
    keys = list(map(canonical_key, kinds.values)) if kinds else []
    found = ", ".join(sorted(set(keys) - {""})[:20]) or "none"
    if needs_choice and not wanted and len(set(keys) - {""}) > 1:
        raise AttrbankError(
            f"{sheet.file} has boxes of several classes: {found}. Name those that the model is for, as in --set "
            f"data.box_classes={0 if '0' in keys else 'person'}, or take them all with --set data.box_classes=all."
        )
    if wanted - {"all"}:
        if kinds is None or wanted.isdisjoint(keys):
            raise AttrbankError(f"No box of {sheet.file} is of data.box_classes. Its classes are: {found}.")
        is_kept &= np.array([key in wanted for key in keys])[kinds.codes]
    if settings.least_confidence is not None:
        if scores is None:
            raise AttrbankError(f"data.least_confidence needs a column called confidence, and {sheet.file} has none.")
        is_kept &= _numbers(sheet, [scores])[:, 0] >= settings.least_confidence
    if is_kept.all():
        return sheet
    if not is_kept.any():
        raise AttrbankError(f"No box of {sheet.file} has a confidence of {settings.least_confidence:g} or more.")
    log.info(f"Taking {is_kept.sum():,} of the {len(sheet):,} boxes of {sheet.file.name}.")
    return sheet.take(np.flatnonzero(is_kept))


def read_box_rows(file: Path, settings: DataSettings | None = None) -> BoxRows:
    """Read the boxes of a table, or of a file or folder in one of the `formats/`.

    The formats' own columns are `label`, `frame` and `track`. Boxes that are `outside` or crowds are left out.
    """
    settings = settings or DataSettings()
    sheet = wanted_boxes(read_rows(file, settings), settings)
    box = find_box_columns(sheet, settings)
    if box is None:
        raise AttrbankError(
            f"{file} needs the columns left,top,right,bottom or x1,y1,x2,y2 or x,y,width,height, in pixels."
        )
    image, frame = find_roles(sheet, settings, ("image",)).get("image"), frame_column(sheet)
    if image is None and frame is None:
        raise AttrbankError(f"{file} has no image column. Call it image, or frame for the numbers of a video's frames.")
    track = next((column for column in sheet.columns if plain_name(column.name) in ("track", "trackid")), None)
    used = {column.position for column in (*box.columns, image) if column}
    return BoxRows(
        images=image_names(sheet, image) if image else None,
        frames=frame_numbers(sheet, frame) if frame else None,
        boxes=box.edges(sheet),
        tracks=["" if canonical_key(text) in ("", "-1") else text for text in track.texts()] if track else None,
        columns={
            column.name: column.texts() for column in sheet.columns if column.name and column.position not in used
        },
        in_shares=sheet.in_shares,
    )


def in_pixels(shares: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Scale corners (..., 4) by a width and a height. Rounding keeps noise from widening a crop by a pixel."""
    return (shares.astype(np.float64) * (*size, *size)).round(2)
