"""The one builder of new banks, and the feature sources that give it their rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from attrbank.bank.format import (
    ADDED_STEP,
    MAX_PLAIN_BYTES,
    META_KEY,
    PLAIN_STEP,
    SPARE,
    BankMeta,
    Member,
    Quantiser,
    WindowMeta,
)
from attrbank.bank.plan import (
    label_statistics,
    plain_images,
    planned_bytes,
    planned_rows,
    stored_values,
    unlabelled_images,
)
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import SIDES, TRAIN
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers
from attrbank.settings.schema import Stage2Settings


@dataclass(frozen=True)
class FeatureRows:
    """Quantised features, with each one's image and GOAT step."""

    codes: np.ndarray
    images: np.ndarray
    steps: np.ndarray

    def take(self, rows: np.ndarray) -> "FeatureRows":
        return FeatureRows(self.codes[rows], self.images[rows], self.steps[rows])


class FeatureSource(ABC):
    """Gives a bank its rows. Images are counted as in the data set. With several workers, it is pickled."""

    dim: int
    is_shared = True  # whether all attributes read the same features
    backbone: str | None = None  # the digest of the model that can give new images theirs
    windows: WindowMeta | None = None
    members: Sequence[Member] = ()
    clipped = 0  # how many values were clipped as it made codes of its own

    @abstractmethod
    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        """Un-augmented float32 features (images, dim)."""

    @abstractmethod
    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        """The arrays of the bank's `stage1` group that describe the baseline: `logits` at the least."""

    @abstractmethod
    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        """One of shape (attributes, dim) that spans the training images."""

    def codes(self, attribute: int, images: np.ndarray, quantiser: Quantiser) -> tuple[np.ndarray, int]:
        """The features under the attribute's `quantiser`, and how many values were clipped."""
        return quantiser.encode(self.features(attribute, images))

    def augmented(self, attribute: int) -> FeatureRows | None:
        """Further rows of training images, in order of step."""
        return None

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        """Write what it has for every image. Shared features go to `images/shared` or else `images/pooled`."""
        if self.is_shared:
            images, dtype = np.arange(count), np.dtype("float32")
            writer.rows("images/pooled", (count, self.dim), dtype, lambda part: self.features(0, images[part]))


def build_bank(
    folder: Path, dataset: Dataset, source: FeatureSource, settings: Stage2Settings, workers: Workers | None = None
) -> BankMeta:
    """Write the bank of `dataset` with the features of `source`, and return its metadata."""
    labels, split = dataset.labels, dataset.split
    assert split is not None
    is_large = planned_bytes(labels, split, settings, source.dim, source.dim)[0] > MAX_PLAIN_BYTES
    writer = ArrayWriter(folder, is_large if settings.compress == "auto" else settings.compress == "always")
    quantiser, stage1 = source.quantiser(dataset, settings.dtype), source.stage1(dataset, settings.seed)
    source.write_images(writer, len(dataset))
    held_out = None if source.is_shared else np.flatnonzero(split != TRAIN)
    tasks = []
    for attribute in range(labels.shape[1]):
        plain = dict(zip(SIDES, plain_images(labels, split, attribute, settings), strict=True))
        # Rows of unlabelled images are kept for `relabel`. Shared features can give such a row at any time.
        if not source.is_shared and len(unlabelled := unlabelled_images(labels, split, attribute, settings)):
            plain[SPARE] = unlabelled
        task = _AttributeWriter(folder, writer.compress, source, attribute, quantiser.of(attribute))
        tasks.append(partial(task.write, labels[:, attribute], plain, held_out))
    clipped = source.clipped + sum((workers or Workers(1)).run(tasks, "Packing", "attributes", fresh=True))

    arrays = _image_arrays(dataset) | label_statistics(labels, split, stage1["logits"])
    arrays |= {f"stage1/{name}": values for name, values in stage1.items()}
    arrays |= {"quantisation/scale": quantiser.scale, "quantisation/offset": quantiser.offset}
    for name, values in arrays.items():
        writer.array(name, values)
    for name in ("attributes", "images", "quantisation", "stage1"):
        writer.group(name)
    rows = planned_rows(labels, split, settings)
    meta = BankMeta(
        attributes=dataset.attributes,
        groups=dataset.groups,
        exclusive=dataset.exclusive,
        feature="attribute" if source.backbone else "external",
        feature_dim=source.dim,
        dtype=settings.dtype,
        backbone=source.backbone,
        rows=rows,
        clipped_share=clipped / stored_values(rows, 0 if held_out is None else len(held_out), source.dim),
        shared_features=source.is_shared,
        windows=source.windows,
        members=list(source.members),
    )
    writer.group("", {META_KEY: msgspec.to_builtins(meta)})
    return meta


@dataclass
class _AttributeWriter:
    folder: Path
    compress: bool
    source: FeatureSource
    attribute: int
    quantiser: Quantiser
    clipped: int = 0

    def write(self, labels: np.ndarray, plain: dict[str, np.ndarray], held_out: np.ndarray | None) -> int:
        """Write the rows of the `plain` images and the augmented ones, and return how many values were clipped."""
        writer, group = ArrayWriter(self.folder, self.compress), f"attributes/{self.attribute}"
        writer.group(group)
        nothing = FeatureRows(np.empty((0, self.source.dim), self.quantiser.dtype), np.empty(0, int), np.empty(0, int))
        augmented = self.source.augmented(self.attribute)
        for name, images in plain.items():
            extra = (
                augmented.take(labels[augmented.images] == SIDES.index(name))
                if augmented and name != SPARE
                else nothing
            )
            steps = np.full(len(images), ADDED_STEP if augmented and name == SPARE else PLAIN_STEP)
            self._write_codes(writer, f"{group}/{name}", images, extra.codes)
            writer.array(f"{group}/{name}_image", np.concatenate([images, extra.images], dtype=np.int32))
            writer.array(f"{group}/{name}_step", np.concatenate([steps, extra.steps], dtype=np.int16))
        if held_out is not None:
            self._write_codes(writer, f"{group}/held_out", held_out, nothing.codes)
        return self.clipped

    def _write_codes(self, writer: ArrayWriter, name: str, images: np.ndarray, further: np.ndarray) -> None:
        def rows(part: slice) -> np.ndarray:
            rest = further[max(part.start - len(images), 0) : max(part.stop - len(images), 0)]
            if part.start >= len(images):
                return rest
            codes, clipped = self.source.codes(self.attribute, images[part], self.quantiser)
            self.clipped += clipped
            return np.concatenate([codes, rest])

        writer.rows(name, (len(images) + len(further), self.source.dim), further.dtype, rows)


def _image_arrays(dataset: Dataset) -> dict[str, np.ndarray]:
    metadata = dataset.metadata
    arrays = {
        "images/labels": dataset.labels,
        "images/split": dataset.split,
        "images/name": np.array(dataset.images, object) if dataset.images[0] else None,  # imports may have none
        "images/identity": dataset.identities,
        "images/class": dataset.classes,
        "images/metadata": np.stack(list(metadata.values()), axis=1) if metadata else None,
        "metadata_names": np.array(list(metadata), object) if metadata else None,
    }
    return {name: values for name, values in arrays.items() if values is not None}
