"""The detector that an export has taken along as an ONNX graph, which needs no torch."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from attrbank.core.messages import needs_extra
from attrbank.footage.detections import Detections, detector_size
from attrbank.store.result import Result

GRAPH, GRAPH_SPEC = "detector.onnx", "detector.json"


class GraphSpec(msgspec.Struct, frozen=True):
    """The graph takes `frame`, uint8 (1, height, width, 3). It gives `boxes`, in shares of that, and `scores`."""

    wanted: str
    least_score: float
    size: tuple[int, int]  # the width and height that it takes, or the limits of the shorter and the longer side
    takes_any_size: bool

    def pixels(self, image: Image.Image) -> np.ndarray:
        size = detector_size(image.size, *self.size) if self.takes_any_size else self.size
        return np.array(image.resize(size, Image.Resampling.BILINEAR))[None]


@dataclass(frozen=True)
class GraphDetector:
    spec: GraphSpec
    session: Any

    @classmethod
    def of(cls, graph: bytes, spec: GraphSpec) -> "GraphDetector":
        with needs_extra("The export's detector", "predict"):
            from attrbank.network.runtime import open_session, usable_threads
        return cls(spec, open_session(graph, usable_threads(), spins=False, way_out="name a --detector"))

    @classmethod
    def of_export(cls, export: Result, least_score: float | None) -> "GraphDetector":
        spec = export.read_json(GRAPH_SPEC, GraphSpec)
        spec = spec if least_score is None else msgspec.structs.replace(spec, least_score=least_score)
        return cls.of(export.read(GRAPH), spec)

    def __call__(self, image: Image.Image) -> Detections:
        boxes, scores = self.session.run(["boxes", "scores"], {"frame": self.spec.pixels(image)})
        is_sure = scores > self.spec.least_score
        return Detections(boxes[is_sure] * (image.size * 2), scores[is_sure]).tidied(image.size)
