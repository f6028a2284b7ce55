"""A model with queries as a feature source, and GOAT on its queries. Both read stored patches, without torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from attrbank.bank.builder import FeatureRows, FeatureSource, build_bank
from attrbank.bank.features import Features
from attrbank.bank.format import Member, Quantiser
from attrbank.bank.plan import planned_bytes
from attrbank.bank.writer import ArrayWriter
from attrbank.core.phrases import Described
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers, batched
from attrbank.extraction.addition import NewRows
from attrbank.extraction.staging import Arrays, Staging
from attrbank.extraction.trajectories import Trajectories, Trajectory
from attrbank.heads.logistic import Standardiser
from attrbank.heads.patches import PatchFile, map_chunks
from attrbank.heads.queries import (
    AdamW,
    Attended,
    Tensors,
    attend,
    bce_and_slopes,
    decoded_patches,
    gradients,
    heat_codes,
    standardised_ranges,
)
from attrbank.settings.schema import Stage2Settings
from attrbank.store.files import warn_if_disk_is_short
from attrbank.store.records import QUERIES
from attrbank.store.result import Result

RANGE_CHUNKS = 32  # whose training images give the features' range, so that the others are passed only once
RANGE_MARGIN = 0.1  # of that range, on each side
NEW_AT_ONCE = 512
STEPPED = ("queries", "place_bias")  # they are the projection, and the classifier stays frozen


class QuerySource(FeatureSource):
    """Patches are stored image by image, and a bank attribute by attribute, so codes go through a file for each."""

    is_shared = False

    def __init__(self, model: Result, stored: Features, dataset: Dataset, dtype: str, staging: Staging) -> None:
        self.tensors, self.stored, self.staging = load(model.read(QUERIES)), stored, staging
        self.units = Standardiser(self.tensors["patch_mean"], self.tensors["patch_std"])
        self.backbone, self.dim = model.manifest.digest, stored.spec.feature_dim
        self.members = [Member(self.dim, stored.spec.pooled_dim, is_frozen=True)]
        self.trajectories = Trajectories(staging, [])
        self.spanning = self._span(dataset.indices("train"), dtype)
        self.places = np.empty(len(dataset), np.intp)  # of each image in the files of codes
        self.logits = np.empty(dataset.labels.shape, np.float32)
        self.heat_maps = np.empty((*dataset.labels.shape, *stored.spec.grid), np.uint8)
        self._stage_codes()

    def _span(self, train: np.ndarray, dtype: str) -> Quantiser:
        def extremes(_: np.ndarray, codes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
            patches = decoded_patches(codes, ranges, self.units)
            features = attend(self.tensors, patches).features(patches)
            return np.stack([features.min(axis=0), features.max(axis=0)])

        sample = np.concatenate(list(self.stored.by_chunk(train))[:RANGE_CHUNKS])
        found = np.concatenate([each for _, each in map_chunks(self.stored, sample, extremes, "Measuring features")])
        low, high = found.min(axis=0), found.max(axis=0)
        return Quantiser.spanning(low - RANGE_MARGIN * (high - low), high + RANGE_MARGIN * (high - low), dtype)

    def _stage_codes(self) -> None:
        def encoded(rows: np.ndarray, codes: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, int]:
            patches = decoded_patches(codes, ranges, self.units)
            attended = attend(self.tensors, patches)
            self.logits[rows] = attended.logits
            self.heat_maps[rows] = _heat_maps(attended, self.stored.spec.grid)
            return self.spanning.encode(attended.features(patches))

        count = 0
        for rows, (codes, clipped) in map_chunks(self.stored, np.arange(len(self.places)), encoded, "Pooling patches"):
            for attribute in range(codes.shape[1]):
                with self._file(attribute).open("ab" if count else "wb") as file:
                    file.write(codes[:, attribute].tobytes())
            self.places[rows] = count + np.arange(len(rows))
            self.clipped += clipped
            count += len(rows)

    def _file(self, attribute: int) -> Path:
        return self.staging.folder / f"codes-{attribute}"

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        return self.spanning.of(attribute).decode(self.codes(attribute, images, self.spanning)[0])

    def codes(self, attribute: int, images: np.ndarray, quantiser: Quantiser) -> tuple[np.ndarray, int]:
        staged = np.memmap(self._file(attribute), self.spanning.dtype, "r").reshape(-1, self.dim)
        return staged[self.places[images]], 0

    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        return {"logits": self.logits, "weight": self.tensors["weight"], "bias": self.tensors["bias"]}

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        return self.spanning

    def augmented(self, attribute: int) -> FeatureRows | None:
        return self.trajectories.rows(attribute)

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        pooled = self.stored.mapped_pooled(self.staging.folder / "pooled.npy")
        writer.rows("images/pooled", pooled.shape, pooled.dtype, pooled.__getitem__)
        writer.array("images/heat_maps", self.heat_maps)

    def write_for_phrases(self, writer: ArrayWriter, phrases: Described) -> None:
        """Write the phrases, and every image's patches, so that a refit can fit queries on labels that come later."""
        writer.group("phrases")
        writer.array("phrases/text", np.array(phrases.texts, object))
        writer.array("phrases/vectors", phrases.vectors)
        writer.array("plain_vector", phrases.plain)
        images = np.arange(len(self.places))
        file = PatchFile.write(self.staging.folder / "patches", self.stored, images)
        for name, rows in {
            "images/patches": lambda part: file.stored(images[part])[0],
            "images/patch_ranges": lambda part: standardised_ranges(file.stored(images[part])[1], self.units),
        }.items():
            first = rows(slice(1))
            writer.rows(name, (len(images), *first.shape[1:]), first.dtype, rows)


def queried_rows(model: Result, stored: Features) -> Iterator[NewRows]:
    """Yield the rows of images that join the bank of a model with queries."""
    tensors = load(model.read(QUERIES))
    units = Standardiser(tensors["patch_mean"], tensors["patch_std"])
    for images in batched(np.arange(len(stored.places)), NEW_AT_ONCE):
        codes, ranges = stored.patch_codes(images)
        patches = decoded_patches(codes, ranges, units)
        attended = attend(tensors, patches)
        arrays = {
            "images/pooled": stored.pooled(images),
            "images/heat_maps": _heat_maps(attended, stored.spec.grid),
            "images/patches": codes,
            "images/patch_ranges": standardised_ranges(ranges, units),
        }
        yield NewRows(attended.features(patches), arrays)


def _heat_maps(attended: Attended, grid: tuple[int, int]) -> np.ndarray:
    return heat_codes(attended.weights.transpose(0, 2, 1).reshape(len(attended.logits), -1, *grid))


@dataclass(frozen=True)
class QueryDescent:
    """GOAT with the queries as the projection. Stored patches cannot be flipped or cropped, so only steps vary them."""

    tensors: Tensors
    file: PatchFile
    units: Standardiser
    settings: Stage2Settings

    def trajectory(self, path: Trajectory) -> Arrays:
        """Descend Eq. 4, and return the codes of the kept views, each taken before its batch's step."""
        goat, tensors = self.settings, {name: values.copy() for name, values in self.tensors.items()}
        optimiser, parts, clipped = AdamW(dict.fromkeys(STEPPED, goat.lr)), [], 0
        for views in batched(np.arange(len(path.images)), goat.batch_size):
            patches, labels = self.file.read(path.images[views], self.units), path.labels[views]
            if goat.dropout:
                patches *= (path.rng.random((len(views), 1, patches.shape[2])) >= goat.dropout) / (1 - goat.dropout)
            attended = attend(tensors, patches)
            codes, count = path.quantiser.encode(attended.features(patches))
            parts.append(codes)
            clipped += round(count * path.kept[:, views].mean())
            if goat.method == "goat":
                losses, slopes = bce_and_slopes(attended.logits, labels)
                slopes *= np.sign(losses - np.where(labels == 1, path.centroids[:, 1], path.centroids[:, 0]))
                optimiser.step(tensors, _clipped(gradients(attended, patches, slopes / len(views)), goat.clip))
        attributes, views = np.nonzero(path.kept)
        return path.staged(np.concatenate(parts)[views, attributes], clipped)


def _clipped(slopes: Tensors, most: float | None) -> Tensors:
    norm = float(np.sqrt(sum(np.square(slopes[name]).sum() for name in STEPPED)))
    return {name: slopes[name] * (most / norm if most and norm > most else 1) for name in STEPPED}


def extract_query_bank(
    folder: Path,
    dataset: Dataset,
    model: Result,
    stored: Features,
    settings: Stage2Settings,
    staging: Staging,
    workers: Workers,
    phrases: Described | None,
) -> None:
    """Run stage 2 on a model with queries."""
    assert dataset.split is not None
    bank, _ = planned_bytes(dataset.labels, dataset.split, settings, stored.spec.feature_dim, stored.spec.pooled_dim)
    warn_if_disk_is_short(folder, 2 * bank, "Stage 2", "Use --cache on a larger disk.")
    source = QuerySource(model, stored, dataset, settings.dtype, staging)
    if settings.passes:
        file = PatchFile.write(staging.folder / "patches", stored, dataset.indices("train"))
        descent = QueryDescent(source.tensors, file, source.units, settings)
        source.trajectories = Trajectories.run(descent.trajectory, dataset, source, settings, staging, workers)
        source.clipped += source.trajectories.clipped
    if phrases:
        source.write_for_phrases(ArrayWriter(folder), phrases)
    build_bank(folder, dataset, source, settings)
