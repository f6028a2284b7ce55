"""The one form that every input takes, and the files that a folder, list or table names."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_video_name
from attrbank.data.images import is_image_name, is_unread_image_name
from attrbank.data.paths import files_under
from attrbank.data.sources.video import VideoFrame
from attrbank.data.tables.boxes import find_box_columns
from attrbank.data.tables.classes import wanted_boxes
from attrbank.data.tables.columns import ROLE_NAMES, find_roles, frame_column, frame_numbers, image_names
from attrbank.data.tables.formats.lists import listed_path
from attrbank.data.tables.sheets import TABLE_SUFFIXES, Sheet, plain_name, read_sheet
from attrbank.data.text import stream_lines
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import set_options

FRAME = "frame"  # the column of a frame's number

Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True, slots=True)
class Crop:
    """What gets one answer: a box, or the whole picture."""

    box: Box | None = None
    frame: int | None = None  # its frame's number, counted as the input counts
    columns: Mapping[str, str] = field(default_factory=dict)  # the input's other cells
    table: str = ""  # the input that lists it, if that is a table
    video: str = ""  # equal for the crops of one video, where that is known


@dataclass(frozen=True)
class Unread:
    reason: str
    cuts_short: bool = True  # whether frames of a video or a sequence were lost


@dataclass(frozen=True, slots=True)
class Frame:
    """A picture that is decoded once for all its crops."""

    name: str  # of its file, as the user wrote it
    source: Path | VideoFrame | Unread
    crops: Sequence[Crop] = (Crop(),)


@dataclass(frozen=True)
class Inputs:
    """Frames that are found one at a time, and what is known of them beforehand."""

    frames: Iterator[Frame]
    columns: list[str] = field(default_factory=list)
    has_boxes: bool = False
    has_frame_numbers: bool = False
    has_video: bool = False


def files_of(path: Path, settings: DataSettings, has_boxes: bool, wants_videos: bool) -> Inputs:
    """List a frame for each image or video that a path names. Videos in a folder count only with `wants_videos`."""
    suffix = path.suffix.lower() if path.is_file() else ""
    if path.is_dir():
        frames = _folder(path, has_boxes, wants_videos)
        if (first := next(frames, None)) is None:
            kinds = "images or videos" if wants_videos else "images"
            raise AttrbankError(f"There are no {kinds} in {path} or below it.")
        return Inputs(chain([first], frames))
    if suffix in TABLE_SUFFIXES:
        return _table(path, settings, has_boxes)
    if suffix in (".txt", ".lst"):
        has_video = any(is_video_name(listed_path(line)) for line in stream_lines(path, settings.encoding))
        return Inputs(_listed(path, settings), has_video=has_video)
    return Inputs(iter([Frame(str(path), path)]), has_video=is_video_name(path.name))


def _folder(folder: Path, has_boxes: bool, wants_videos: bool) -> Iterator[Frame]:
    """Yield a folder's images, with those in formats that are not read, so that each is reported as skipped."""
    others = Counter[str]()
    for path in files_under(folder):
        if is_image_name(path.name) or is_unread_image_name(path.name) or (wants_videos and is_video_name(path.name)):
            yield Frame(str(path), path)
        elif is_video_name(path.name) and not has_boxes:
            yield Frame(str(path), Unread("a video is read only where it is named as an input", cuts_short=False))
        else:
            others[path.suffix.lower() or "with no extension"] += 1
    if others:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(5))
        log.info(f"Passed over {others.total():,} other files in {folder} ({kinds}).")


def _listed(file: Path, settings: DataSettings) -> Iterator[Frame]:
    for name in map(listed_path, stream_lines(file, settings.encoding)):
        beside = file.parent / name
        yield Frame(name, Path(name) if os.path.exists(name) and not os.path.exists(beside) else beside)  # noqa: PTH110


def _table(file: Path, settings: DataSettings, has_boxes: bool) -> Inputs:
    key_names = {*ROLE_NAMES["image"], plain_name(settings.image_column or "image")}
    sheet = read_sheet(file, key_names, settings.encoding, settings.sheet)
    if not has_boxes:
        sheet = wanted_boxes(sheet, settings, needs_choice=False)
    image = find_roles(sheet, settings, ("image",)).get("image")
    if image is None:
        raise AttrbankError(f"{file} has no image column. Call it image. A file of boxes goes after --boxes.")
    names, frame = image_names(sheet, image), frame_column(sheet)
    has_video = any(map(is_video_name, image.values))
    if has_video and frame:
        raise AttrbankError(f"{file} names frames of videos. Give it a box in each row, and put it after --boxes.")
    if not has_boxes:
        _refuse_boxes(sheet, settings)
    numbers = frame_numbers(sheet, frame) if frame else None
    table = str(file)
    taken = {image.name, "", FRAME if frame and frame.name == FRAME else ""}
    carried = [column for column in sheet.columns if column.name not in taken]

    def frames() -> Iterator[Frame]:
        for row, name in enumerate(names):
            cells = {column.name: column.values[column.codes[row]] for column in carried}
            number = None if numbers is None else int(numbers[row])
            yield Frame(name, file.parent / name, [Crop(None, number, cells, table)])

    columns = [column.name for column in carried]
    if len(set(columns)) < len(columns):
        raise AttrbankError(f"{file} has the column {max(columns, key=columns.count)!r} twice. Rename one.")
    return Inputs(frames(), columns, has_frame_numbers=frame is not None, has_video=has_video)


def _refuse_boxes(sheet: Sheet, settings: DataSettings) -> None:
    """Refuse a table with boxes: its images may be whole frames, or crops that these boxes cut."""
    box = find_box_columns(sheet, replace(settings, box_format="corners"))
    if names := [column.name for column in box.columns if column.name not in settings.metadata] if box else []:
        raise AttrbankError(
            f"{sheet.file} has boxes in {','.join(names)}. To crop them, put it after --boxes. "
            f"If its images are cropped already, add {set_options({'data.metadata': [*settings.metadata, *names]})}"
        )
