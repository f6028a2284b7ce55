"""What `predict` is pointed at: files, folders and list files, and boxes within them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.codings import as_number
from attrbank.data.columns import ROLE_NAMES, find_roles
from attrbank.data.matching import PathIndex
from attrbank.data.readers.lists import listed_path
from attrbank.data.readers.table import image_names
from attrbank.data.sheets import TABLE_SUFFIXES, Column, Sheet, plain_name, read_sheet
from attrbank.data.text import stream_lines
from attrbank.data.walk import images_under
from attrbank.settings.data import DataSettings

Box = tuple[float, float, float, float]
GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
CORNERS = (
    ("left", "top", "right", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("x0", "y0", "x1", "y1"),
)
SIZES = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))


@dataclass(frozen=True)
class Frame:
    name: str  # as the user wrote it
    path: Path
    boxes: Sequence[Box | None] = (None,)


def frames_of(inputs: Sequence[Path], boxes: Path | None) -> Iterator[Frame]:
    """The images to predict for, found one at a time. Inputs that hold none are refused at once."""
    if not inputs and not boxes:
        raise AttrbankError("Name the images to predict for: files, folders or list files.")
    for path in inputs:
        if path.is_dir() and next(images_under(path), None) is None:
            raise AttrbankError(f"There are no images in {path} or below it.")
    frames = (frame for path in inputs for frame in _frames_in(path))
    if not boxes:
        return frames
    by_image = _read_boxes(boxes)
    if not inputs:
        return (Frame(name, boxes.parent / name, found) for name, found in by_image.items())
    return _with_boxes(frames, by_image)


def _frames_in(path: Path) -> Iterator[Frame]:
    suffix = path.suffix.lower() if path.is_file() else ""
    if path.is_dir():
        yield from (Frame(str(image), image) for image in images_under(path))
    elif suffix in TABLE_SUFFIXES:
        yield from (Frame(name, path.parent / name) for name in _table(path)[1])
    elif suffix in (".txt", ".lst"):
        for name in map(listed_path, stream_lines(path)):
            beside = path.parent / name
            yield Frame(name, Path(name) if os.path.exists(name) and not os.path.exists(beside) else beside)  # noqa: PTH110
    else:
        yield Frame(str(path), path)


def _table(file: Path) -> tuple[Sheet, list[str]]:
    sheet = read_sheet(file, ROLE_NAMES["image"])
    roles = find_roles(sheet, DataSettings(), ("image",))
    if not roles:
        raise AttrbankError(f"{file} has no image column. Call it image.")
    return sheet, image_names(sheet, roles["image"])


def _read_boxes(file: Path) -> dict[str, list[Box]]:
    sheet, images = _table(file)
    columns = {plain_name(column.name): column for column in sheet.columns}
    names = next((names for names in CORNERS + SIZES if columns.keys() >= set(names)), None)
    if names is None:
        raise AttrbankError(
            f"{file} needs the columns left,top,right,bottom or x1,y1,x2,y2 or x,y,width,height, in pixels."
        )
    edges = _numbers(sheet, [columns[name] for name in names])
    if edges.max() <= 1:
        raise AttrbankError(
            f"No number in the boxes of {file} is above 1. They must be in pixels, not shares of the frame."
        )
    if names in SIZES:
        edges[:, 2:] += edges[:, :2]
    by_image = defaultdict(list)
    for image, (left, top, right, bottom) in zip(images, edges.tolist(), strict=True):
        by_image[image].append((left, top, right, bottom))
    return by_image


def _numbers(sheet: Sheet, columns: list[Column]) -> np.ndarray:
    """Shape (rows, columns). A mark before three digits is a decimal mark only if the other cells bear that out."""
    sure = {
        mark
        for column in columns
        for text in column.values
        for mark in ".,"
        if mark in text and not GROUPED.fullmatch(text)
    }
    decimal_marks = sure or {"."}
    problems, numbers = [], []
    for column in columns:
        values = list(map(as_number, column.values))
        problems += sheet.problems(column, [value is None for value in values], "a number")
        unsure = [bool(GROUPED.fullmatch(text)) and text[-4] not in decimal_marks for text in column.values]
        problems += sheet.problems(column, unsure, "a number without a thousands separator")
        numbers.append(np.array(values, float)[column.codes])
    sheet.refuse(problems)
    return np.stack(numbers, axis=1)


def _with_boxes(frames: Iterator[Frame], by_image: dict[str, list[Box]]) -> Iterator[Frame]:
    names = list(by_image)
    index, used, without = PathIndex(names), dict[int, Path](), 0
    for frame in frames:
        matches = index.find(str(frame.path.absolute()))
        without += not matches
        for match in matches:
            if used.setdefault(match, frame.path) != frame.path:
                raise AttrbankError(
                    f"The boxes of {names[match]} fit both {used[match]} and {frame.path}. Give more of its path."
                )
            yield Frame(frame.name, frame.path, by_image[names[match]])
    if without:
        log.warning(f"{without:,} images have no box, and were passed over.")
    if unused := [name for number, name in enumerate(names) if number not in used]:
        log.warning(listing("These images have boxes, but are not among the inputs:", unused))
