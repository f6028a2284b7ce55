"""The seam for detectors, which turn a frame into boxes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from attrbank.core.cuts import overlap

SAME_OBJECT = 0.6  # the overlap above which the less confident of two boxes is suppressed
LEAST_SIDE = 2  # in pixels


class Detections(NamedTuple):
    boxes: np.ndarray  # (N, 4): left, top, right and bottom in pixels
    scores: np.ndarray  # (N,)

    def tidied(self, size: tuple[int, int]) -> "Detections":
        """Clip the boxes to a frame of this size, and drop empty ones and duplicates. The most confident is first."""
        boxes = np.clip(self.boxes.astype(float).reshape(-1, 4), 0, size * 2).round(1) + 0.0  # no -0 in a crop's name
        kept: list[int] = []
        for index in np.argsort(-self.scores, kind="stable").tolist():
            box = boxes[index]
            if min(box[2:] - box[:2]) >= LEAST_SIDE and all(overlap(box, boxes[each]) <= SAME_OBJECT for each in kept):
                kept.append(index)
        return Detections(boxes[kept], self.scores[kept].astype(float).round(3))


Detector = Callable[[Image.Image], Detections]


def detector_size(frame: tuple[int, int], shortest: int, longest: int) -> tuple[int, int]:
    """Return the width and height at which a detector that takes any size reads a frame.

    Enlarging a camera's frame costs much and finds little more, so only a very small one is enlarged.
    """
    scale = min(max(1, 480 / min(frame)), shortest / min(frame), longest / max(frame))
    return max(round(frame[0] * scale), 1), max(round(frame[1] * scale), 1)
