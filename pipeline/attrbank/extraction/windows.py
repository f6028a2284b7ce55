"""The window features of a bank, from staged backbone features or from histograms. No torch."""

from functools import partial
from pathlib import Path

import numpy as np

from attrbank.bank.format import WindowMeta
from attrbank.bank.plan import at_most
from attrbank.bank.writer import ArrayWriter
from attrbank.data.dataset import Dataset
from attrbank.data.windows import CHANNELS, fit_codebooks, window_boxes, window_histograms
from attrbank.execution.workers import Workers
from attrbank.extraction.staging import Arrays, Staging
from attrbank.settings.schema import Stage2Settings

CODEBOOK_IMAGES, PCA_IMAGES = 500, 10_000
CODEBOOKS = "codebooks"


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
