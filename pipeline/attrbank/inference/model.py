"""A model to predict with."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import IOBase
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.images import ImageSource, UnreadableImage, cropped, open_first_frame
from attrbank.execution.workers import batched
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.choose import Engine, Needs, open_engine
from attrbank.settings.schema import RunSettings
from attrbank.settings.values import flatten, to_settings
from attrbank.store.result import Result

BATCH_SIZE = 64
ONE_IMAGE = (str, os.PathLike, bytes, bytearray, memoryview, IOBase, Image.Image)


@dataclass(frozen=True)
class Predictions:
    attributes: list[str]
    decisions: np.ndarray  # bool (images, attributes)
    probabilities: np.ndarray  # float32 (images, attributes)

    def __len__(self) -> int:
        return len(self.decisions)


@dataclass(frozen=True)
class Runner:
    """A bundle on an engine. Users get the smaller interface of `Model`."""

    bundle: Bundle
    engine: Engine

    @classmethod
    def of(cls, bundle: Bundle, run: RunSettings, needs: Needs | None = None) -> "Runner":
        """Open the engine that suits the bundle, the settings and the caller's needs."""
        engine = open_engine(bundle, run, needs or Needs())
        log.info(f"Running through {engine.description}.")
        return cls(bundle, engine)

    def logits(self, pixels: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads' logits and their baseline's for a batch of resized images."""
        return self.engine.logits(np.stack(pixels))

    def predictions(self, logits: np.ndarray) -> Predictions:
        """Apply the operating point to logits."""
        meta = self.bundle.meta
        decisions = meta.operating_point.decisions(logits, self.bundle.exclusive)
        return Predictions(list(meta.attributes), decisions, meta.operating_point.probabilities(logits))


class Model:
    """An exported model."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @property
    def attributes(self) -> list[str]:
        return list(self._runner.bundle.meta.attributes)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        boxes: Iterable[Sequence[float]] | None = None,
        batch_size: int = BATCH_SIZE,
    ) -> Predictions:
        """Predict for paths, files' bytes, PIL images or uint8 RGB arrays (H, W, 3); one image alone yields one row.

        `boxes` has a (left, top, right, bottom) in pixels for each image. An unreadable image raises AttrbankError.
        """
        is_one = images.ndim < 4 if isinstance(images, np.ndarray) else isinstance(images, ONE_IMAGE)
        sources: Iterable[Any] = [images] if is_one else images  # type: ignore[assignment]
        pairs = zip(sources, repeat(None)) if boxes is None else zip(sources, boxes, strict=True)
        pixels = (self._pixels(number, source, box) for number, (source, box) in enumerate(pairs))
        logits = [self._runner.logits(batch)[0] for batch in batched(pixels, batch_size)]
        return self._runner.predictions(np.concatenate([np.empty((0, len(self.attributes)), np.float32), *logits]))

    def _pixels(self, number: int, source: ImageSource, box: Sequence[float] | None) -> np.ndarray:
        name = source if isinstance(source, str | os.PathLike) else f"Image {number}"
        try:
            image, has_more_frames = open_first_frame(source)
            if has_more_frames:
                log.warning(f"{name} is an animation or has several pages. Only the first was read.")
            return self._runner.bundle.pixels(image if box is None else cropped(image, box))
        except UnreadableImage as error:
            raise AttrbankError(f"{name}: {error}.") from error


def load_model(
    path: str | os.PathLike[str], device: str = "auto", *, precision: str = "auto", engine: str = "auto"
) -> Model:
    """Load the folder that `attrbank export` wrote. It needs no cache and no download.

    `engine` is "onnx", "torch" or "auto", which takes the export's ONNX graph unless torch has a GPU.
    """
    bundle = Bundle.of_export(open_export(path))
    return Model(Runner.of(bundle, run_settings(device, precision), Needs(engine, baseline=False)))


def run_settings(device: str, precision: str) -> RunSettings:
    """Validate a device and a precision, and return them as settings."""
    return to_settings(flatten({"run.device": device, "run.precision": precision})).run


def open_export(path: str | os.PathLike[str]) -> Result:
    """Open an export's folder or URL."""
    try:
        return Result.open(path, "export")
    except AttrbankError as error:
        raise AttrbankError(
            f"{error} A model to predict with is the folder that `attrbank export --out DIR` writes."
        ) from error
