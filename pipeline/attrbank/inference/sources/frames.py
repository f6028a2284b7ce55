"""The one form that every input takes on its way to the model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attrbank.inference.sources.video import VideoFrame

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
