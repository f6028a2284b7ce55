"""`--by`: one answer for each track or person, from the mean of its crops' logits."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.log import log
from attrbank.data.codings import as_number
from attrbank.data.columns import canonical_key
from attrbank.data.sheets import plain_name
from attrbank.inference.columns import FRAME, IMAGE
from attrbank.inference.decode import Origin
from attrbank.inference.predict import Batch
from attrbank.inference.sources.clips import with_videos
from attrbank.inference.sources.frames import Crop, Frame, Inputs, Unread

TOTALS_AT_ONCE = 4096
TRACK_NAMES = ("track", "trackid", "trackerid", "tracklet", "trackletid", "trackno", "tracknum", "tracknumber")


@dataclass(slots=True)
class Group:
    shown: Origin  # its largest box, or else its first crop
    columns: dict[str, str]  # the cells on which all its crops agree
    total: np.ndarray
    first: int | str  # a frame's number, or the name of an image that has none
    last: int | str
    crops: int = 0

    @property
    def logits(self) -> np.ndarray:
        return (self.total / self.crops).astype(np.float32)

    def add(self, origin: Origin, logits: np.ndarray, by: str) -> None:
        self.total += logits
        self.crops += 1
        self.first = min(self.first, _frame(origin), key=_in_time)
        self.last = max(self.last, _frame(origin), key=_in_time)
        self.shown = max(self.shown, origin, key=_area)
        cells = origin.crop.columns
        self.columns = {name: cell for name, cell in self.columns.items() if name == by or cells.get(name) == cell}


@dataclass
class Pool:
    column: str
    track: str | None = None  # the column of tracks, if any
    untracked: int = 0
    groups: dict[tuple[str, str], Group] = field(default_factory=dict)

    @classmethod
    def by(cls, asked: str, inputs: Inputs) -> "Pool":
        choices = list(dict.fromkeys([*inputs.columns, IMAGE, *[FRAME] * inputs.has_frame_numbers]))
        spellings = TRACK_NAMES if plain_name(asked) in TRACK_NAMES else (plain_name(asked),)
        matches = [asked] if asked in choices else [name for name in choices if plain_name(name) in spellings]
        if len(matches) != 1:
            advice = nearest(asked, matches or choices) if inputs.columns else " It takes one of a table or of --boxes."
            raise AttrbankError(f"--by: the inputs have no column {asked!r}.{advice}")
        tracks = (name for name in [*matches, *choices] if plain_name(name) in TRACK_NAMES)
        return cls(matches[0], next(tracks, None))

    def tracked(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Drop and count the crops of nobody, and tell the others' videos apart where numbers start afresh in each."""
        stills = []
        for frame in self._owned(frames):
            if self._is_per_video and isinstance(frame.source, Path) and not frame.crops[0].video:
                stills.append(frame)
            else:
                yield frame
        yield from with_videos(stills, self.track, self._value)

    @property
    def _is_per_video(self) -> bool:
        return self.column in (self.track, FRAME)

    def _owned(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        kept = 0
        for frame in frames:
            if isinstance(frame.source, Unread):
                yield frame
                continue
            crops = [crop for crop in frame.crops if self._value(frame.name, crop)]
            self.untracked += len(frame.crops) - len(crops)
            kept += len(crops)
            if crops:
                yield replace(frame, crops=crops)
        if self.untracked and not kept:
            raise AttrbankError(f"Every {self.column} is -1 or empty, which means none. Run a tracker, or drop --by.")
        if self.untracked:
            log.warning(f"Left out {self.untracked:,} crops whose {self.column} is -1 or empty, which means none.")

    def gather(self, batches: Iterable[Batch], attributes: int) -> list[Group]:
        """The groups, in order of first appearance."""
        # Rows of large arrays: a small array for each group would pin the gap that a video's frame left in the heap.
        totals = chain.from_iterable(np.zeros((TOTALS_AT_ONCE, attributes)) for _ in count())
        for origins, logits in batches:
            for origin, row in zip(origins, logits, strict=True):
                key = (self._scope(origin), self._value(origin.image, origin.crop))
                if key not in self.groups:
                    frame = _frame(origin)
                    self.groups[key] = Group(origin, dict(origin.crop.columns), next(totals), frame, frame)
                self.groups[key].add(origin, row, self.column)
        if self._is_per_video and (videos := len({video for video, _ in self.groups})) > 1:
            log.info(f"Keeping each {self.column} within one of {videos:,} videos or folders.")
        return list(self.groups.values())

    def _scope(self, origin: Origin) -> str:
        """Where its value is unique. A person's identity holds across videos, and a name starts at its table."""
        folder = str(Path(origin.crop.table).parent) if origin.crop.table else "."
        if self._is_per_video:
            return origin.crop.video or f"{folder}/{origin.image}"
        return folder if self.column == IMAGE else ""

    def _value(self, image: str, crop: Crop) -> str:
        """Empty for a crop of nobody."""
        if self.column in crop.columns:
            return _key(crop.columns[self.column])
        if self.column == FRAME:
            return "" if crop.frame is None else str(crop.frame)
        return image if self.column == IMAGE else ""


@lru_cache(maxsize=4096)
def _key(cell: str) -> str:
    """Spelt alike whether a spreadsheet wrote 7, 007 or 7.0. Letter case counts, as it does in generated ids."""
    key = canonical_key(cell)
    if not key or as_number(key) == -1:
        return ""
    return key if key.isdecimal() else cell


def _frame(origin: Origin) -> int | str:
    return origin.image if origin.crop.frame is None else origin.crop.frame


def _in_time(frame: int | str) -> list[int | str]:
    """Orders 9.png before 10.png."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(frame)))]


def _area(origin: Origin) -> float:
    left, top, right, bottom = origin.crop.box or (0, 0, 0, 0)
    return (right - left) * (bottom - top)
