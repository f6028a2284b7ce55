"""A fine-tuned model as a feature source: the un-augmented pass, window features and GOAT."""

from functools import partial, reduce
from pathlib import Path

import numpy as np

from attrbank.bank.builder import FeatureRows, FeatureSource, build_bank
from attrbank.bank.format import Quantiser, WindowMeta
from attrbank.bank.plan import at_most, planned_bytes
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import TRAIN
from attrbank.core.messages import log
from attrbank.data.dataset import Dataset
from attrbank.data.windows import CHANNELS, fit_codebooks, window_boxes, window_histograms
from attrbank.execution.workers import Workers, batched
from attrbank.extraction.goat import Extraction, release_network
from attrbank.extraction.sources import Projection
from attrbank.extraction.staging import Arrays, Staging
from attrbank.extraction.trajectories import Trajectories
from attrbank.settings.schema import Stage2Settings
from attrbank.store.files import folder_size, warn_if_disk_is_short

CODEBOOK_IMAGES, PCA_IMAGES = 500, 10_000
CODEBOOKS = "codebooks"

SHARD_BATCHES = 32


class WindowBuild:
    def __init__(self, dataset: Dataset, settings: Stage2Settings, staging: Staging, pixels: Path) -> None:
        self.settings, self.staging, self.pixels = settings, staging, pixels
        self.train, self.count = dataset.indices("train"), len(dataset)
        self.names, self.boxes = window_boxes(settings, dataset)

    def boxes_of(self, images: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.boxes, (self.count, len(self.names), 4))[images]

    def write(self, bank: ArrayWriter, shards: dict[str, np.ndarray], workers: Workers) -> WindowMeta:
        """`shards` names the staging files of the un-augmented pass, with their images."""
        bank.group("windows")
        files = list(shards)
        if self.settings.window_features == "histograms":
            files = self._stage_histograms(bank, shards, workers)
        features = np.load(self.staging.gather(files, "windows"), mmap_mode="r")
        mean, axes = self._principal_axes(bank, features) if self.settings.window_pca else (None, None)

        def rows(part: slice) -> np.ndarray:
            values = features[part]
            if axes is not None:
                values = np.einsum("nwd,wkd->nwk", values - mean, axes, optimize=True)
                is_shown = self.boxes_of(np.arange(self.count)[part])[..., 2] > 0
                values *= is_shown[..., None]  # empty windows stay empty
            return values.reshape(len(values), -1)

        bank.float16("images/windows", (self.count, rows(slice(0, 1)).shape[1]), rows)
        if self.boxes.ndim == 3:
            bank.array("windows/boxes", self.boxes)
        boxes = self.boxes.tolist() if self.boxes.ndim == 2 else None
        return WindowMeta(
            source=self.settings.window_features, layer=self.settings.window_layer, names=self.names, boxes=boxes
        )

    def _stage_histograms(self, bank: ArrayWriter, shards: dict[str, np.ndarray], workers: Workers) -> list[str]:
        if not self.staging.has(CODEBOOKS):
            pixels = np.load(self.pixels, mmap_mode="r")
            sample = at_most(self.train, CODEBOOK_IMAGES, [self.settings.seed])
            self.staging.write(CODEBOOKS, fit_codebooks(pixels[sample], self.settings.words, self.settings.seed))
        for channel in CHANNELS:
            bank.array(f"windows/codebook_{channel}", self.staging.read(CODEBOOKS, channel))
        tasks = {
            f"histograms-{name}": partial(_histograms, self.staging, self.pixels, images, self.boxes_of(images))
            for name, images in shards.items()
        }
        self.staging.fill(tasks, workers, "Histograms", "parts")
        return list(tasks)

    def _principal_axes(self, bank: ArrayWriter, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each window's mean (windows, D) and leading axes (windows, k, D), from the training images that show it."""
        sample = at_most(self.train, PCA_IMAGES, [self.settings.seed])
        means, axes = [], []
        for window, shown in enumerate((self.boxes_of(sample)[..., 2] > 0).T):
            values = features[sample[shown], window].astype(np.float64)
            means.append(values.sum(axis=0) / max(len(values), 1))
            centred = values - means[-1]
            axes.append(np.linalg.eigh(centred.T @ centred)[1].T[::-1][: self.settings.window_pca])
        fitted = np.array(means, np.float32), np.array(axes, np.float32)
        bank.array("windows/pca_mean", fitted[0])
        bank.array("windows/pca_axes", fitted[1])
        return fitted


def _histograms(staging: Staging, pixels: Path, images: np.ndarray, boxes: np.ndarray) -> Arrays:
    decoded = np.load(pixels, mmap_mode="r")
    codebooks = {channel: staging.read(CODEBOOKS, channel) for channel in CHANNELS}
    described = [
        window_histograms(decoded[image], windows, codebooks) for image, windows in zip(images, boxes, strict=True)
    ]
    return {"windows": np.stack(described)}


class FineTunedSource(FeatureSource):
    """What the passes left in the staging files."""

    is_shared = False

    def __init__(self, projection: Projection, staging: Staging, shards: list[str]) -> None:
        self.projection, self.staging, self.shards = projection, staging, shards
        self.dim, self.pooled = projection.spec.feature_dim, staging.gather(shards, "pooled")
        self.trajectories = Trajectories(staging, [])

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        return self.projection.features(attribute, np.load(self.pooled, mmap_mode="r")[images])

    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        logits = np.concatenate([self.staging.read(name, "logits") for name in self.shards])
        return {"logits": logits, "weight": self.projection.tensor("weight"), "bias": self.projection.tensor("bias")}

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        low = reduce(np.minimum, (self.staging.read(name, "low") for name in self.shards))
        high = reduce(np.maximum, (self.staging.read(name, "high") for name in self.shards))
        return Quantiser.spanning(low, high, dtype)

    def augmented(self, attribute: int) -> FeatureRows | None:
        return self.trajectories.rows(attribute)

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        pooled = np.load(self.pooled, mmap_mode="r")
        writer.float16("images/pooled", pooled.shape, pooled.__getitem__)


def extract_bank(folder: Path, dataset: Dataset, extraction: Extraction, staging: Staging, workers: Workers) -> None:
    """Run stage 2 on a fine-tuned model, going on from what `staging` holds."""
    assert dataset.split is not None
    settings, projection = extraction.settings.stage2, Projection(extraction.model)
    spec = projection.spec
    needed = sum(planned_bytes(dataset.labels, dataset.split, settings, spec.feature_dim, spec.pooled_dim))
    advice = "Lower stage2.max_rows, or use --cache on a larger disk."
    warn_if_disk_is_short(folder, needed - folder_size(staging.folder), "Stage 2", advice)
    extraction = extraction.with_precision_settled(staging.folder)
    windows = None if settings.windows == "none" else WindowBuild(dataset, settings, staging, extraction.pixels)
    parts = batched(np.arange(len(dataset)), SHARD_BATCHES * settings.batch_size)
    shards = {f"plain-{number}": images for number, images in enumerate(parts)}
    tasks = {}
    for name, images in shards.items():
        boxes = windows.boxes_of(images) if windows and settings.window_features == "backbone" else None
        tasks[name] = partial(extraction.plain, images, dataset.split[images] == TRAIN, boxes)
    try:
        staging.fill(tasks, workers, "Un-augmented pass", "parts")
        source = FineTunedSource(projection, staging, list(shards))
        source.trajectories = Trajectories.run(extraction.trajectory, dataset, source, settings, staging, workers)
    finally:
        release_network()
    source.backbone = extraction.model.manifest.digest
    source.clipped = source.trajectories.clipped
    source.windows = windows.write(ArrayWriter(folder), shards, workers) if windows else None
    meta = build_bank(folder, dataset, source, settings, workers)
    log.info(f"{meta.clipped_share:.3%} of the stored values were clipped to the training range.")
