"""The one loop of files and live streams: which frames are looked at, and who is in each."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from attrbank.core.cuts import Edges
from attrbank.data.sources.video import UnreadableVideo, VideoFrame
from attrbank.footage.detections import Detections, Detector
from attrbank.footage.tracker import Subject, Tracker

LOOKS_A_SECOND = 2
MOST_PASSED = 120  # frames between two looks, whatever their times claim
CELLS = 96  # along a frame's longer side. The mean of a cell's pixels has little of their noise
STILL_CELL = 10  # the largest change of any cell, of 255, in a frame in which nothing has happened


@dataclass(frozen=True)
class Look:
    """A frame that was looked at."""

    frame: VideoFrame
    image: Image.Image
    seconds: float  # the frame's, but never going back
    seen: Sequence[Subject]
    ended: Sequence[Subject]  # all others end with the footage
    passed: Sequence[VideoFrame] = ()  # the frames since the last look
    has_changed: bool = True


@dataclass
class Following:
    """One pass over some frames, which ends at any damage. The cause is then in `cut_short`."""

    frames: Iterable[VideoFrame]
    cut_short: str | None = None
    count: int = 0  # of the frames that were read
    seconds: float = 0
    detected: int = 0  # the number of frames that the detector was given
    tracker: Tracker = field(default_factory=Tracker)

    def looks(self, detector: Detector) -> Iterator[Look]:
        """Detect and track. A frame that is like the last one that the detector was given keeps that one's boxes."""
        found, reference = Detections(np.empty((0, 4)), np.empty(0)), np.empty(0, np.int16)
        for *passed, frame in self._batches():
            image = frame.image()
            cells = np.asarray(image.reduce(math.ceil(max(image.size) / CELLS)), np.int16)
            has_changed = cells.shape != reference.shape or bool(np.abs(cells - reference).max() > STILL_CELL)
            if has_changed:
                found, reference = detector(image), cells
                self.detected += 1
            yield Look(
                frame, image, self.seconds, *self.tracker.update(image, self.seconds, found), passed, has_changed
            )

    def given_looks(self, boxes: Mapping[int, Mapping[str, Edges]]) -> Iterator[Look]:
        """Look at every frame, with another tracker's boxes by frame and track."""
        last_frames = {track: index for index in sorted(boxes) for track in boxes[index]}
        subjects: dict[str, Subject] = {}
        for frame in self._sound_frames():
            tracks = boxes.get(frame.index, {})
            for track, box in tracks.items():
                subjects.setdefault(track, Subject(track, np.array(box))).box = np.array(box)
            seen = [subjects[track] for track in tracks]
            ended = [subjects.pop(track) for track in tracks if last_frames[track] == frame.index]
            yield Look(frame, frame.image(), self.seconds, seen, ended)

    def _batches(self) -> Iterator[list[VideoFrame]]:
        """Yield the frames in batches, each of which ends with one to look at. The last frame is such a one."""
        batch, due = [], 0.0
        for frame in self._sound_frames():
            batch.append(frame)
            if self.seconds >= due or len(batch) == MOST_PASSED:
                yield batch
                # After a late look the next tick may be too near to tell a speed by, and is then left out.
                batch, due = [], math.floor(self.seconds * LOOKS_A_SECOND + 1.5) / LOOKS_A_SECOND
        if batch:
            yield batch

    def _sound_frames(self) -> Iterator[VideoFrame]:
        offset = 0.0
        try:
            for frame in self.frames:
                if frame.seconds + offset < self.seconds - 1:  # where files were joined, time starts again
                    offset = self.seconds - frame.seconds
                self.seconds = round(max(frame.seconds + offset, self.seconds + 0.001 * bool(self.count)), 3)
                self.count += 1
                yield frame
        except UnreadableVideo as error:
            self.cut_short = str(error)
