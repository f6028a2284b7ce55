"""Synthetic footage of coloured figures on grey, and a detector that finds them by their colour."""

import json
from pathlib import Path

import av
import numpy as np
from PIL import Image
from scipy import ndimage

from attrbank.footage.detections import Detections
from attrbank.footage.detector_files import DetectorChoice
from attrbank.workflow import tracking

SIZE, FIGURE = (320, 240), (24, 60)
COLOURS = ("red", "blue", "lime", "yellow", "magenta", "cyan")


def figure(number):
    """Its top and its legs have colours of their own, and its belt a pattern."""
    picture = Image.new("RGB", FIGURE, COLOURS[number % 6])
    picture.paste(COLOURS[(number + 1 + number // 6) % 6], (0, 36, *FIGURE))
    belt = np.random.default_rng(number).integers(256, size=(4, 3, 3), dtype=np.uint8)
    picture.paste(Image.fromarray(belt).resize((16, 32), Image.Resampling.NEAREST), (4, 8))
    return picture


def scene(places):
    """Draw figures, by their number, with their top left corners at these places."""
    picture = Image.new("RGB", SIZE, "grey")
    for number, (left, top) in places.items():
        picture.paste(figure(number), (left, top))
        picture.paste((0, left * 3 // 4, 255), (left + 6, top + 46, left + 18, top + 54))  # so that its crops differ
    return picture


def passing(frame, first=0):
    """Three figures in lanes of their own. One walks right, one left, and one comes late and stands."""
    places = {first: (10 + 6 * frame, 10), first + 1: (280 - 5 * frame, 90)}
    return places | ({first + 2: (40, 170)} if frame >= 10 else {})


def write_footage(path, places=passing, frames=41):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("libx264", 10, {"crf": "12", "preset": "ultrafast"}, width=SIZE[0], height=SIZE[1])
        for frame in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_image(scene(places(frame)))))
        video.mux(stream.encode())
    return Path(path)


class ColourDetector:
    """`calls` counts its frames, and `margin` widens its boxes, as another detector's would be."""

    calls, margin = 0, 0

    def __call__(self, image):
        self.calls += 1
        is_coloured = ndimage.binary_opening(np.abs(np.asarray(image, int) - 128).max(axis=2) > 70, np.ones((3, 3)))
        parts = ndimage.find_objects(ndimage.label(is_coloured)[0])
        boxes = np.array([(x.start, y.start, x.stop, y.stop) for y, x in parts if y.stop - y.start > 40], float)
        boxes = boxes.reshape(-1, 4) + self.margin * np.array([-1, -1, 1, 1])
        return Detections(boxes, np.full(len(boxes), 0.99)).tidied(image.size)


def use_colour_detector(monkeypatch, folder):
    """Put it in the place of every detector, whose files then have its name for their content."""
    detector = ColourDetector()

    def path(choice, file):
        content = {"id2label": {"0": "car", "1": "person"}, "name": choice.name}
        Path(folder, file).write_text(json.dumps(content))
        return Path(folder, file)

    monkeypatch.setattr(DetectorChoice, "path", path)
    monkeypatch.setattr(DetectorChoice, "_on_hub", lambda *_: None)
    monkeypatch.setattr(tracking, "open_detector", lambda *_: detector)
    return detector
