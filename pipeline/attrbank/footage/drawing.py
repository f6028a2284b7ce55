"""A video with each person's box and answers drawn on it, in the form that browsers play: H.264 in MP4."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from attrbank.footage.following import Look
from attrbank.footage.tracker import Subject
from attrbank.footage.zones import Line, Zone

COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#cc79a7", "#d55e00")
UNCOUNTED = "#bbbbbb"
MILLISECOND = Fraction(1, 1000)
BT_601 = 6  # the matrix by which PyAV converts, as H.273 numbers it


class VideoWriter:
    def __init__(self, path: Path) -> None:
        import av

        self.container = av.open(f"file:{path}", "w", "mp4", options={"movflags": "faststart"})
        self.stream: Any = None
        self.time = -1  # of the last frame, in milliseconds

    def write(self, image: Image.Image, seconds: float) -> None:
        import av

        if self.stream is None:
            width, height = (side + side % 2 for side in image.size)  # H.264 for browsers takes even sizes alone
            self.stream = self.container.add_stream("libx264", options={"preset": "veryfast"})
            self.stream.width, self.stream.height, self.stream.pix_fmt = width, height, "yuv420p"
            self.stream.time_base = self.stream.codec_context.time_base = MILLISECOND
            self.stream.codec_context.colorspace = BT_601
        frame = av.VideoFrame.from_image(image)
        self.time = max(round(1000 * seconds), self.time + 1)
        frame.pts, frame.time_base = self.time, MILLISECOND
        self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        if self.stream:
            self.container.mux(self.stream.encode())
        self.container.close()


class Drawing(VideoWriter):
    def __init__(self, path: Path, shapes: Sequence[Zone | Line]) -> None:
        super().__init__(path)
        self.shapes = shapes
        self.boxes: dict[Subject, np.ndarray] = {}  # at the last look

    def add(self, look: Look, captions: Mapping[Subject, Sequence[str]]) -> None:
        """Draw the frames up to this look, with boxes that move evenly from the last one. Some have a caption."""
        boxes = {subject: subject.box for subject in look.seen}
        for number, frame in enumerate(look.passed, 1):
            share = number / (len(look.passed) + 1)
            moved = {each: (1 - share) * self.boxes[each] + share * boxes[each] for each in boxes if each in self.boxes}
            self.write(self._drawn(frame.image(), moved, captions), look.seconds - look.frame.seconds + frame.seconds)
        self.write(self._drawn(look.image.copy(), boxes, captions), look.seconds)
        self.boxes = boxes

    def _drawn(
        self, image: Image.Image, boxes: Mapping[Subject, np.ndarray], captions: Mapping[Subject, Sequence[str]]
    ) -> Image.Image:
        pen, width = ImageDraw.Draw(image), max(image.height // 300, 2)
        font = ImageFont.load_default(6 * width)
        for shape in self.shapes:
            pen.line([*map(tuple, shape.corners), tuple(shape.corners[0])], "white", width)
        for subject, box in boxes.items():
            is_counted = subject.name and subject in captions
            colour = COLOURS[sum(subject.name.encode()) % len(COLOURS)] if is_counted else UNCOUNTED
            pen.rectangle(box.tolist(), outline=colour, width=width)
            if is_counted:
                text, place = "\n".join([f"#{subject.name}", *captions[subject]]), (box[2] + width, box[1])
                left, top, right, bottom = pen.multiline_textbbox(place, text, font)
                pen.rectangle((left - width, top - width, right + width, bottom + width), colour)
                pen.multiline_text(place, text, "black", font)
        return image
