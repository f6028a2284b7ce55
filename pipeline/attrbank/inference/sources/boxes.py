"""A file of boxes, laid on a video or on its frames as images."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.tables.box_rows import BoxRows, read_box_rows
from attrbank.data.tables.columns import FRAME_NAMES, canonical_key
from attrbank.data.tables.sheets import plain_name
from attrbank.inference.columns import FRAME
from attrbank.inference.sources.clips import VIDEO_COLUMN
from attrbank.inference.sources.files import Crop, Frame, Unread
from attrbank.inference.sources.video import UnreadableVideo, count_frames, is_video_name, video_frames
from attrbank.settings.schema import DataSettings


@dataclass(frozen=True)
class Boxes:
    file: Path
    edges: np.ndarray  # (boxes, 4)
    files: list[str] | None  # each box's image or video
    frames: np.ndarray | None  # each box's frame, as written
    first_frame: int | None  # what the file calls a video's first frame, where that is known
    columns: dict[str, list[str]]

    @classmethod
    def read(cls, file: Path, settings: DataSettings, first_frame: int | None) -> "Boxes":
        rows = read_box_rows(file, settings)
        columns = dict(rows.columns)
        files = rows.images or _take_videos(file, columns)
        if rows.frames is None:
            return cls(file, rows.boxes, files, None, None, columns)
        frames, by_format = _as_written(file, rows)
        if first_frame is not None and frames.min() < first_frame:
            raise AttrbankError(f"{file} has boxes in frame {frames.min()}, so its first frame is not {first_frame}.")
        if np.array_equal(frames, _whole_numbers(columns.get(FRAME, []))):
            del columns[FRAME]  # the output has it in any case
        known = (first_frame, by_format, 0 if frames.min() == 0 else None)
        return cls(
            file, rows.boxes, files, frames, next((first for first in known if first is not None), None), columns
        )

    def unknown_start(self) -> AttrbankError:
        return AttrbankError(
            f"{self.file} has no box in frame 0, so it may count frames from 0 or from 1. "
            "Say which with --first-frame 0 or --first-frame 1."
        )

    def crops(self, rows: np.ndarray) -> list[Crop]:
        frames = [None] * len(rows) if self.frames is None else self.frames[rows].tolist()
        return [
            Crop(tuple(box), frame, {name: cells[row] for name, cells in self.columns.items()})
            # Rounding takes off the noise that adding a width to a left edge leaves.
            for row, box, frame in zip(rows.tolist(), self.edges[rows].round(9).tolist(), frames, strict=True)
        ]

    def by_file(self) -> dict[str, np.ndarray]:
        """The rows of each file, in order of first mention."""
        assert self.files is not None
        numbers: dict[str, int] = {}
        codes = np.fromiter((numbers.setdefault(name, len(numbers)) for name in self.files), np.int64)
        return dict(zip(numbers, (rows for _, rows in _grouped(np.arange(len(codes)), codes)), strict=True))

    def by_frame(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each frame's number and rows, in order of time, though the file may be in order of track."""
        assert self.frames is not None
        return _grouped(rows, self.frames[rows])


def _grouped(rows: np.ndarray, keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    for key, start, count in zip(distinct, starts, counts, strict=True):
        yield int(key), rows[order[start : start + count]]


def _as_written(file: Path, rows: BoxRows) -> tuple[np.ndarray, int | None]:
    """The frames' numbers as the file has them, and its first frame where its format fixes that."""
    assert rows.frames is not None
    cells = (cells[0] for name, cells in rows.columns.items() if plain_name(name) in FRAME_NAMES)
    if next(map(canonical_key, cells), None) == str(rows.frames[0] + 1):  # MOTChallenge
        return rows.frames + 1, 1
    return rows.frames, 0 if file.suffix.lower() == ".xml" else None


def _whole_numbers(cells: list[str]) -> np.ndarray:
    keys = {cell: canonical_key(cell) for cell in set(cells)}
    return np.fromiter((int(keys[cell]) if keys[cell].isdecimal() else -1 for cell in cells), np.int64)


def _take_videos(file: Path, columns: dict[str, list[str]]) -> list[str] | None:
    """The column that names each box's video, which leaves `columns`."""
    for name, cells in columns.items():
        if all(map(is_video_name, cells)):
            return [cell.replace("\\", "/") for cell in columns.pop(name)]
    for name, cells in columns.items():
        if VIDEO_COLUMN.fullmatch(plain_name(name)) and len(set(cells)) > 1:
            raise AttrbankError(
                f"{file} has boxes of {len(set(cells)):,} videos, going by its column {name!r}. "
                "Write each video's file name there, extension included, or make a file of boxes for each."
            )
    return None


def whole_frames(video: Frame, first: int) -> Iterator[Frame]:
    """Every frame of a video that has no boxes."""
    assert isinstance(video.source, Path)
    try:
        for frame in video_frames(video.source):
            yield Frame(video.name, frame, [replace(crop, frame=first + frame.index) for crop in video.crops])
    except UnreadableVideo as error:
        yield Frame(video.name, Unread(str(error)))


def counted_on(videos: Iterable[tuple[Frame, np.ndarray]], boxes: Boxes) -> Boxes:
    """The boxes with their first frame known. One that is numbered as high as its video is long counts from 1."""
    assert boxes.frames is not None
    if boxes.first_frame is not None:
        return boxes
    for video, rows in videos:
        assert isinstance(video.source, Path)
        if count_frames(video.source) == boxes.frames[rows].max():
            return replace(boxes, first_frame=1)
    raise boxes.unknown_start()


def boxed_frames(video: Frame, boxes: Boxes, rows: np.ndarray) -> Iterator[Frame]:
    """The frames of a video that have one of these boxes. It is read as far as the last of them."""
    assert isinstance(video.source, Path) and boxes.first_frame is not None
    left, count = len(rows), 0
    try:
        with closing(video_frames(video.source)) as frames:
            for number, in_frame in boxes.by_frame(rows):
                for frame in frames:
                    count += 1
                    if boxes.first_frame + frame.index == number:
                        yield Frame(video.name, frame, boxes.crops(in_frame))
                        left -= len(in_frame)
                        break
                else:
                    raise UnreadableVideo(
                        f"it ends after {count:,} frames, so it is cut off or the boxes are another's"
                    )
    except UnreadableVideo as error:
        yield Frame(video.name, Unread(f"{error}. {left:,} of its {len(rows):,} boxes have no answer"))


def boxed_images(images: list[Frame], boxes: Boxes) -> Iterator[Frame]:
    """The images that have a box, of those that are one video's frames."""
    by_number = _numbered(images, boxes)
    missing = []
    for number, rows in boxes.by_frame(np.arange(len(boxes.edges))):
        if number in by_number:
            yield replace(by_number[number], crops=[replace(crop, video=str(boxes.file)) for crop in boxes.crops(rows)])
        else:
            missing.append((number, len(rows)))
    if missing:
        lost = sum(count for _, count in missing)
        reason = f"{len(missing):,} of its frames have no image, the first being {missing[0][0]}"
        yield Frame(str(boxes.file), Unread(f"{reason}. {lost:,} boxes have no answer"))


def _numbered(images: list[Frame], boxes: Boxes) -> dict[int, Frame]:
    """The images by what the boxes call them. Names are trusted over order, so that a missing file shifts nothing."""
    digits = [re.findall(r"\d+", Path(image.name).stem) for image in images]
    if not all(digits):
        unnumbered = images[digits.index([])].name
        raise AttrbankError(
            f"{boxes.file} knows frames by number, and {unnumbered} has none in its name. "
            "Name the video, or a folder that holds its numbered frames alone."
        )
    by_number: dict[int, Frame] = {}
    for image, number in zip(images, _counters(digits), strict=True):
        if (other := by_number.setdefault(number, image)) is not image:
            raise AttrbankError(
                f"{other.name} and {image.name} could each be frame {number}. Name the folder of one video's frames."
            )
    lowest, shift = min(by_number), 0
    # Names from 0 or 1 start at the video's start, whichever the boxes count from. Any others are frames' numbers.
    if lowest <= 1:
        if (first := boxes.first_frame) is None:
            first = _first_frame({number - lowest for number in by_number}, boxes)
        shift = first - lowest
    log.info(f"Taking {by_number[lowest].name} as frame {lowest + shift} of {boxes.file.name}.")
    return {number + shift: image for number, image in by_number.items()}


def _first_frame(indices: set[int], boxes: Boxes) -> int:
    """The one count that fits the images at these `indices` from 0. A missing image or two is no evidence."""
    assert boxes.frames is not None
    frames = set(boxes.frames.tolist())
    if max(frames) == max(indices) + 1:
        return 1
    for first in (0, 1):  # as where every tenth frame was kept
        if len(frames) > 2 and all(frame - first in indices and frame - 1 + first not in indices for frame in frames):
            return first
    raise boxes.unknown_start()


def _counters(digits: list[list[str]]) -> list[int]:
    """Each name's last number, or an earlier one where that is all that changes, as in 0007_cam2.png."""
    for place in range(-1, -min(map(len, digits)) - 1, -1):
        if len(digits) == 1 or len({numbers[place] for numbers in digits}) > 1:
            return [int(numbers[place]) for numbers in digits]
    return [int(numbers[-1]) for numbers in digits]
