"""Predictions: `load_model`, and frames to logits in batches, with decoding and the model at work together."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from io import IOBase
from itertools import chain
from typing import Any

import numpy as np
from PIL import Image

from attrbank.core.messages import AttrbankError, log
from attrbank.data.images import ImageSource, UnreadableImage, cropped, open_first_frame
from attrbank.data.sources.files import Crop, Frame, Unread
from attrbank.data.sources.video import VideoFrame
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched, threaded_map, usable_cores
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.choose import Engine, Needs, open_engine
from attrbank.settings.schema import RunSettings
from attrbank.settings.values import flatten, to_settings
from attrbank.store.result import Result

BATCH_SIZE = 64
ONE_IMAGE = (str, os.PathLike, bytes, bytearray, memoryview, IOBase, Image.Image)

LISTED_FAILURES = 100
CORES_PER_DECODER = 4  # where the model runs on the same cores

SCENE = "looks like a whole scene, and the model answers for one cropped person. Add --detect person, or give --boxes"
ANIMATION = "is an animation or has several pages. Only the first was read"
CUT = "has a box that reaches outside its frame, and was cut to it"

Batch = tuple[list["Origin"], np.ndarray]  # crops, and their logits


@dataclass(frozen=True)
class Predictions:
    attributes: list[str]
    decisions: np.ndarray  # bool (images, attributes)
    probabilities: np.ndarray  # float32 (images, attributes)
    heat_maps: np.ndarray | None = None  # float32 (images, attributes, h, w), if they were asked for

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

    def check_has_heat_maps(self) -> None:
        if not self.bundle.spec.has_heat_maps:
            raise AttrbankError("This model has no queries, and so no heat maps. The recipes siglip and duo give them.")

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
        boxes: Iterable[Iterable[float]] | None = None,
        batch_size: int = BATCH_SIZE,
        heat_maps: bool = False,
    ) -> Predictions:
        """Predict for paths, files' bytes, PIL images or uint8 RGB arrays (H, W, 3); one image alone yields one row.

        `boxes` has a (left, top, right, bottom) in pixels for each image, or any number of them for one frame, which
        then yields a row for each. An unreadable image raises AttrbankError.
        `heat_maps` adds where each attribute's query looked: weights over the image's patches, which sum to 1.
        """
        is_one = images.ndim < 4 if isinstance(images, np.ndarray) else isinstance(images, ONE_IMAGE)
        sources: Iterable[Any] = [images] if is_one else images  # type: ignore[assignment]
        if boxes is None:
            pixels = (self._crops(number, source, [None]) for number, source in enumerate(sources))
        else:
            corners = _corners(boxes)
            pairs = zip(sources, [corners] if is_one else corners[:, None], strict=True)
            pixels = (self._crops(number, *pair) for number, pair in enumerate(pairs))
        batches = batched(chain.from_iterable(pixels), batch_size)
        runner, nothing = self._runner, np.empty((0, len(self.attributes)), np.float32)
        if not heat_maps:
            logits = [runner.logits(batch)[0] for batch in batches]
            return runner.predictions(np.concatenate([nothing, *logits]))
        runner.check_has_heat_maps()
        outputs = [runner.engine.logits_and_heat_maps(np.stack(batch)) for batch in batches]
        predictions = runner.predictions(np.concatenate([nothing, *(logits for logits, _ in outputs)]))
        return replace(
            predictions, heat_maps=np.concatenate([maps for _, maps in outputs] or [nothing[..., None, None]])
        )

    def _crops(self, number: int, source: ImageSource, boxes: Iterable[Iterable[float] | None]) -> list[np.ndarray]:
        name = source if isinstance(source, str | os.PathLike) else f"Image {number}"
        try:
            image, has_more_frames = open_first_frame(source)
            if has_more_frames:
                log.warning(f"{name} is an animation or has several pages. Only the first was read.")
            return [self._runner.bundle.pixels(image if box is None else cropped(image, box)) for box in boxes]
        except UnreadableImage as error:
            raise AttrbankError(f"{name}: {error}.") from error


def _corners(boxes: Iterable[Iterable[float]]) -> np.ndarray:
    expected = "boxes must have the shape (N, 4), with left, top, right and bottom in pixels."
    try:
        corners = np.array([list(map(float, box)) for box in boxes])
    except (TypeError, ValueError) as error:
        raise AttrbankError(expected) from error
    if len(corners) and corners.shape[1] != 4:
        raise AttrbankError(f"{expected} Found {corners.shape}: leave out scores and classes.")
    if len(corners) and 0 < corners.max() <= 1 and (corners % 1).any():
        raise AttrbankError(f"{expected} These look like shares of the frame: multiply them by its size.")
    return corners.reshape(-1, 4)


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


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a crop came from. It holds no pixels, so that it may be kept."""

    image: str
    crop: Crop
    seconds: float | None = None  # in its video

    def __str__(self) -> str:
        return self.image if self.seconds is None else f"{self.image}, frame {self.crop.frame}"


@dataclass(frozen=True, slots=True)
class _Decoded:
    origin: Origin
    pixels: np.ndarray | Unread
    warnings: tuple[str, ...] = ()


def _decode(bundle: Bundle, frame: Frame) -> list[_Decoded]:
    source = frame.source
    origins = [Origin(frame.name, crop, getattr(source, "seconds", None)) for crop in frame.crops]
    if isinstance(source, Unread):
        return [_Decoded(origins[0], source)]
    try:
        image, has_more_frames = (source.image(), False) if isinstance(source, VideoFrame) else open_first_frame(source)
    except UnreadableImage as error:
        return [_Decoded(origins[0], Unread(str(error), cuts_short=frame.crops[0].frame is not None))]
    return [_cut_out(bundle, image, origin, has_more_frames) for origin in origins]


def _cut_out(bundle: Bundle, image: Image.Image, origin: Origin, has_more_frames: bool) -> _Decoded:
    box = origin.crop.box
    warnings = (ANIMATION,) * has_more_frames
    if box is None:
        return _Decoded(origin, bundle.pixels(image), warnings + (SCENE,) * _looks_like_a_scene(bundle, image))
    is_cut = min(box) < 0 or box[2] > image.width or box[3] > image.height
    try:
        return _Decoded(origin, bundle.pixels(cropped(image, box)), warnings + (CUT,) * is_cut)
    except UnreadableImage as error:
        return _Decoded(origin, Unread(str(error), cuts_short=False))


def _looks_like_a_scene(bundle: Bundle, image: Image.Image) -> bool:
    """Return whether a model of upright subjects was given the size and shape of a camera's frame or a photo."""
    height, width = bundle.spec.sizes[0]
    if height < 1.25 * width:
        return False
    return image.width >= max(320, image.height) or image.width >= max(720, 0.55 * image.height)


@dataclass(frozen=True)
class CropWithHeatMaps:
    """A crop as the network saw it, with where each attribute looked."""

    origin: Origin
    pixels: np.ndarray
    logits: np.ndarray
    heat_maps: np.ndarray


@dataclass
class Stream:
    """One pass of a model over frames, with counts of what was predicted and skipped."""

    runner: Runner
    batch_size: int
    most_heat_maps: int = 0  # how many of the first crops to keep in `with_heat_maps`
    with_heat_maps: list[CropWithHeatMaps] = field(default_factory=list)
    predicted: int = 0
    failed: int = 0
    failures: list[dict[str, str]] = field(default_factory=list)  # the first few
    cut_short: str | None = None  # the first loss of frames

    def batches(self, frames: Iterable[Frame]) -> Iterator[Batch]:
        """Yield crops and their logits in the order of the frames. Raise at the end if there were none."""
        decoders, lanes = self._threads()
        decoded = threaded_map(partial(_decode, self.runner.bundle), frames, decoders)
        crops = self._readable(chain.from_iterable(decoded))
        with Progress("Predicting", None, "images") as bar:
            for (origins, logits), mapped in threaded_map(self._run, batched(crops, self.batch_size), lanes):
                self.with_heat_maps += mapped[: self.most_heat_maps - len(self.with_heat_maps)]
                self.predicted += len(origins)
                bar.update(len(origins))
                yield origins, logits
        if not self.predicted:
            reason = "No image could be read, so nothing was written." if self.failed else "The inputs list no image."
            raise AttrbankError(reason)

    def _readable(self, crops: Iterable[_Decoded]) -> Iterator[tuple[Origin, np.ndarray]]:
        """Skip the unreadable crops. Each warning is logged for its first crop, and counted after that."""
        counts = Counter[str]()
        for crop in crops:
            if isinstance(crop.pixels, Unread):
                self.skip(crop.origin, crop.pixels)
                continue
            for warning in crop.warnings:
                counts[warning] += 1
                if counts[warning] == 1:
                    log.warning(f"{crop.origin} {warning}.")
            yield crop.origin, crop.pixels
        for warning, count in counts.items():
            if count > 1:
                log.warning(f"Each of {count:,} inputs {warning}.")

    def skip(self, origin: Origin, unread: Unread) -> None:
        """Log and count what could not be read."""
        log.warning(f"Skipping {origin}: {unread.reason}.")
        self.failed += 1
        if self.failed <= LISTED_FAILURES:
            where = "" if origin.seconds is None else f"frame {origin.crop.frame}: "
            self.failures.append({"image": origin.image, "reason": where + unread.reason})
        if unread.cuts_short and not self.cut_short:
            self.cut_short = f"{origin}: {unread.reason}"

    def _run(self, crops: list[tuple[Origin, np.ndarray]]) -> tuple[Batch, list[CropWithHeatMaps]]:
        origins, pixels = [origin for origin, _ in crops], [pixels for _, pixels in crops]
        if len(self.with_heat_maps) >= self.most_heat_maps:
            return (origins, self.runner.logits(pixels)[0]), []
        logits, heat_maps = self.runner.engine.logits_and_heat_maps(np.stack(pixels))
        height, width = self.runner.bundle.spec.sizes[0]
        return (origins, logits), list(
            map(CropWithHeatMaps, origins, (each[:height, :width] for each in pixels), logits, heat_maps)
        )

    def _threads(self) -> tuple[int, int]:
        """Return how many threads decode and how many run the model. With none, the calling thread does it."""
        engine = self.runner.engine
        if not engine.on_cpu:
            return usable_cores(), engine.lanes
        if engine.lanes == 1:  # the engine's threads fill the cores, so a decoding thread would slow them
            return 0, 0
        decoders = usable_cores() // CORES_PER_DECODER
        return (min(decoders, engine.lanes) if decoders > 1 else 0), engine.lanes
