"""Finding people in videos and photos for a command, with a detector that is loaded only if it is needed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.core.text import is_video_name
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.footage.detections import Detector
from attrbank.footage.detector_files import DetectorChoice
from attrbank.footage.graph_detector import GRAPH, GraphDetector
from attrbank.footage.tracks import obtain_tracks, sightings_of, tracks_draft
from attrbank.network.precision import detector_precision
from attrbank.resolve.request import Request
from attrbank.settings.schema import DataSettings, RunSettings, Settings
from attrbank.settings.values import Flat
from attrbank.store.cache import Cache
from attrbank.store.files import file_digest
from attrbank.store.result import Result


def open_detector(choice: DetectorChoice, run: RunSettings) -> Detector:
    """Load one of transformers' detectors."""
    with needs_extra("Finding people", "train,detect"):
        from attrbank.footage.torch_detector import TorchDetector
    return TorchDetector(choice, run)


def detector_for(export: Result, settings: DataSettings, stated: Flat, run: RunSettings) -> Detector:
    """Return the detector that an export has taken along, unless another is `stated`, or it has none."""
    choice = DetectorChoice.of(settings)
    if GRAPH in export.manifest.files and "data.detector" not in stated:
        detector = GraphDetector.of_export(export, choice.least_score)
        if settings.detect is None or settings.detect.casefold() == detector.spec.wanted.casefold():
            return detector
    return open_detector(choice, run)


@dataclass(frozen=True)
class Finder:
    cache: Cache
    choice: DetectorChoice
    run: RunSettings

    @cached_property
    def detector(self) -> Detector:
        return open_detector(self.choice, self.run)

    def tracks(self, video: Path, force: bool = False) -> tuple[Result, bool]:
        """Return a video's tracks, and whether they were cached."""
        precision = detector_precision(self.run, self.choice.is_sound_in_int8)
        draft = tracks_draft(file_digest(video), self.choice, precision)
        return obtain_tracks(self.cache, video, draft, lambda: self.detector, force)

    def __call__(self, file: Path) -> np.ndarray:
        """Return the sightings in a video or a photo. A photo is one frame, in which each box is a track."""
        if is_video_name(file.name):
            return sightings_of(self.tracks(file)[0])
        try:
            boxes, scores = self.detector(open_rgb(file))
        except UnreadableImage as error:
            raise AttrbankError(f"{file} cannot be read: {error}.") from error
        return np.column_stack([np.zeros(len(boxes)), np.arange(1, len(boxes) + 1), boxes, scores])


def finder(request: Request, settings: Settings) -> Finder:
    """Return what finds the people in the footage of a data set with these settings."""
    return Finder(request.cache, DetectorChoice.of(settings.data), settings.run)
