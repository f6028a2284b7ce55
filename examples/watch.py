"""A video or a live stream, through a detector and a tracker, to drawn answers and a count of people.

usage: python examples/watch.py MODEL SOURCE OUT.mp4

SOURCE is a file or a stream's URL, and Ctrl-C ends it.
Needs, in the clone: pip install ".[train,predict]" trackers transformers
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import av
import numpy as np
import supervision as sv
from PIL import Image
from trackers import ByteTrackTracker

import attrbank

Detector = Callable[[Image.Image], sv.Detections]


def detr() -> Detector:
    """Any detector will do. This one is slow without a GPU."""
    from transformers import pipeline  # after attrbank, which switches the hub's telemetry off

    detector = pipeline("object-detection", "facebook/detr-resnet-50")

    def detect(frame: Image.Image) -> sv.Detections:
        people = [found for found in detector(frame, threshold=0.7) if found["label"] == "person"]
        corners = [[person["box"][edge] for edge in ("xmin", "ymin", "xmax", "ymax")] for person in people]
        return sv.Detections(np.reshape(corners, (-1, 4)), confidence=np.array([each["score"] for each in people]))

    return detect


def watch(folder: str, source: str, out: str, detect: Detector) -> dict[str, int]:
    """Write the video with each person's answers so far, and count the tracks that have each attribute."""
    model, answers = attrbank.load_model(folder), defaultdict(list)
    names, by_track = np.array(model.attributes), {"color_lookup": sv.ColorLookup.TRACK}
    boxes, labels = sv.BoxAnnotator(**by_track), sv.LabelAnnotator(**by_track)

    def mostly(track: int) -> np.ndarray:
        return np.mean(answers[track], axis=0) > 0.5

    with av.open(source) as video, av.open(out, "w") as drawn:
        given = video.streams.video[0]
        stream = drawn.add_stream("h264", given.guessed_rate, width=given.width // 2 * 2, height=given.height // 2 * 2)
        tracker = ByteTrackTracker(frame_rate=float(given.guessed_rate))
        with suppress(KeyboardInterrupt):
            for frame in (each.to_image() for each in video.decode(given)):
                people = tracker.update(detect(frame))
                people = people[(people.tracker_id >= 0) & (people.area > 0)]
                for track, yes in zip(
                    people.tracker_id, model.predict(frame, boxes=people.xyxy).decisions, strict=True
                ):
                    answers[track].append(yes)
                texts = [", ".join([f"#{track}", *names[mostly(track)]]) for track in people.tracker_id]
                frame = labels.annotate(boxes.annotate(frame, people), people, texts)
                drawn.mux(stream.encode(av.VideoFrame.from_image(frame)))
        drawn.mux(stream.encode())
    counts = sum(map(mostly, answers), np.zeros(len(names), int))
    return {"(tracks)": len(answers)} | dict(zip(model.attributes, counts.tolist(), strict=True))


if __name__ == "__main__":
    for name, count in watch(*sys.argv[1:4], detr()).items():
        print(f"{count:6} {name}")
