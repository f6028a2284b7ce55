"""Boxes that are known by a frame's number, laid on a video or on its frames as images."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.inference.sources.boxes import Boxes
from attrbank.inference.sources.frames import Frame, Unread
from attrbank.inference.sources.video import UnreadableVideo, count_frames, video_frames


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
