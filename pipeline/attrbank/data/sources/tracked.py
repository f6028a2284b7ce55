"""The frames of a video or a photo that have tracked boxes, from a user's file or from attrbank's own tracker."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from attrbank.core.messages import AttrbankError
from attrbank.core.text import is_video_name
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.data.sources.clips import owner_of, track_column
from attrbank.data.sources.files import Box
from attrbank.data.sources.inputs import open_inputs
from attrbank.data.sources.video import UnreadableVideo, VideoFrame, video_frames
from attrbank.settings.schema import DataSettings


class Scene(NamedTuple):
    frame: int  # from 0
    seconds: float | None  # None in a photo
    picture: Image.Image
    boxes: dict[str, Box]  # by track


def given_tracks(video: Path, box_file: Path, settings: DataSettings) -> Iterator[tuple[VideoFrame, dict[str, Box]]]:
    """Yield each frame that has boxes in a tracker's file, with those by track."""
    inputs = open_inputs([video], box_file, settings, settings.first_frame)
    if (column := track_column(inputs.columns)) is None:
        raise AttrbankError(f"{box_file} has no column of tracks. Run a tracker, or leave out --boxes.")
    for frame in inputs.frames:
        if not isinstance(frame.source, VideoFrame):
            raise AttrbankError(f"{frame.name} cannot be read whole: {getattr(frame.source, 'reason', 'no video')}.")
        tracks = {crop.box: track for crop in frame.crops if crop.box and (track := owner_of(crop.columns[column]))}
        yield frame.source, {track: box for box, track in tracks.items()}


def given_scenes(video: Path, box_file: Path, settings: DataSettings) -> Iterator[Scene]:
    """As `given_tracks`, with the frames' pictures."""
    for frame, boxes in given_tracks(video, box_file, settings):
        yield Scene(frame.index, frame.seconds, frame.image(), boxes)


def found_scenes(file: Path, sightings: np.ndarray) -> Iterator[Scene]:
    """Yield the frames of rows that hold a frame from 0, a track, and left, top, right and bottom."""
    rows = defaultdict[int, list[int]](list)
    for row, frame in enumerate(sightings[:, 0].astype(int).tolist()):
        rows[frame].append(row)
    for frame, seconds, picture in pictures_at(file, rows):
        boxes = {str(int(track)): tuple(box) for track, *box in sightings[rows[frame], 1:6].round(1).tolist()}
        yield Scene(frame, seconds, picture, boxes)


def pictures_at(file: Path, frames: Collection[int]) -> Iterator[tuple[int, float | None, Image.Image]]:
    """Yield these frames of a video with their numbers and times, reading no further than the last, or a photo."""
    if not frames:
        return
    last = max(frames)
    try:
        if not is_video_name(file.name):
            yield 0, None, open_rgb(file)
            return
        with closing(video_frames(file)) as all_frames:
            for frame in all_frames:
                if frame.index in frames:
                    yield frame.index, frame.seconds, frame.image()
                if frame.index == last:
                    return
    except (UnreadableImage, UnreadableVideo) as error:
        raise AttrbankError(f"{file} cannot be read: {error}.") from error
