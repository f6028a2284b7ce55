"""A file of boxes, held as arrays and turned into crops one frame at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.box_rows import BoxRows, read_box_rows
from attrbank.data.columns import FRAME_NAMES, canonical_key
from attrbank.data.sheets import plain_name
from attrbank.inference.columns import FRAME
from attrbank.inference.sources.clips import VIDEO_COLUMN
from attrbank.inference.sources.frames import Crop
from attrbank.inference.sources.video import is_video_name
from attrbank.settings.data import DataSettings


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
