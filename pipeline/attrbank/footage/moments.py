"""A few seconds of a video around one crop, with its person marked."""

from contextlib import closing
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import ImageDraw

from attrbank.core.messages import AttrbankError
from attrbank.data.sources.video import UnreadableVideo, frame_rate, frames_from
from attrbank.data.video_crops import Crop, CutFile
from attrbank.footage.drawing import COLOURS, VideoWriter

SECONDS_AROUND = 2
LARGEST = (960, 960)


def write_moment(footage: CutFile, crop: Crop, path: Path) -> None:
    """Write the moment as an MP4. Between the boxes that are known of the track, its box moves evenly."""
    span, video = footage.tracks.get(crop.track), Path(footage.file)
    if span is None or span.start is None or span.end is None:
        raise AttrbankError("This crop is of no track in a video.")
    cuts = sorted(
        {*span.spare, *(each.cut for each in footage.crops if each.track == crop.track)}, key=lambda cut: cut.frame
    )
    try:
        rate = frame_rate(video)
        times = span.start + (np.array([cut.frame for cut in cuts]) - span.spare[0].frame) / rate
        middle, boxes = min(times[cuts.index(crop.cut)], span.end), np.array([cut.box for cut in cuts])
        start, end = max(middle - SECONDS_AROUND, span.start), min(middle + SECONDS_AROUND, span.end)
        with closing(VideoWriter(path)) as writer, closing(frames_from(video, start - 0.5 / rate)) as frames:
            for frame in takewhile(lambda frame: frame.seconds < end + 0.5 / rate, frames):
                image = frame.image()
                box = [float(np.interp(frame.seconds, times, edges)) for edges in boxes.T]
                ImageDraw.Draw(image).rectangle(box, outline=COLOURS[0], width=max(image.height // 200, 2))
                image.thumbnail(LARGEST)
                writer.write(image, max(frame.seconds - start, 0))
    except (EOFError, UnreadableVideo) as error:
        raise AttrbankError(f"{video} cannot be read: {error}.") from error
