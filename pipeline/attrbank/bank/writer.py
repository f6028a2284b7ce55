"""Writing a bank with Zarr. Each array has one writer, and is written a whole chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import zarr
from zarr.codecs import ZstdCodec

from attrbank.bank.format import (
    ADDED_STEP,
    COMPRESSION,
    FLOAT16_MAX,
    META_KEY,
    PLAIN_STEP,
    SPARE,
    BankMeta,
    Quantiser,
    chunk_length,
)
from attrbank.bank.plan import label_statistics
from attrbank.core.labels import SIDES
from attrbank.data.dataset import Dataset

Features = Callable[[np.ndarray], np.ndarray]  # sorted image indices to float32 (images, M)


@dataclass(frozen=True)
class AugmentedRows:
    codes: np.ndarray
    images: np.ndarray
    steps: np.ndarray


@dataclass(frozen=True)
class ImageTable:
    labels: np.ndarray
    split: np.ndarray
    names: list[str] | None
    identities: np.ndarray | None
    classes: np.ndarray | None
    metadata: dict[str, np.ndarray]

    @classmethod
    def of(cls, dataset: Dataset) -> "ImageTable":
        assert dataset.split is not None
        names = dataset.images if dataset.images[0] else None  # imported features may come with none
        return cls(dataset.labels, dataset.split, names, dataset.identities, dataset.classes, dataset.metadata)


def start_bank(path: Path) -> None:
    zarr.create_group(str(path), zarr_format=3)
    for name in ("attributes", "images", "quantisation", "stage1"):
        write_group(path, name)


def write_group(path: Path, name: str) -> None:
    zarr.create_group(str(path / name), zarr_format=3, overwrite=True)


def write_rows(path: Path, name: str, shape: tuple[int, ...], dtype: str, rows: Callable[[slice], np.ndarray]) -> None:
    """An array chunked by rows, each chunk asked of `rows` in turn."""
    length = chunk_length(shape, np.dtype(dtype))
    array = zarr.create_array(
        str(path / name),
        shape=shape,
        chunks=(length, *shape[1:]),
        dtype=dtype,
        compressors=ZstdCodec(level=COMPRESSION, checksum=True),
        overwrite=True,
        config={"write_empty_chunks": True},  # so that a missing chunk always means damage
    )
    for start in range(0, shape[0], length):
        part = slice(start, min(start + length, shape[0]))
        array[part] = rows(part)


def write_array(path: Path, name: str, values: np.ndarray) -> None:
    write_rows(path, name, values.shape, "str" if values.dtype == object else values.dtype.name, values.__getitem__)


def write_halves(path: Path, name: str, shape: tuple[int, int], rows: Callable[[slice], np.ndarray]) -> None:
    write_rows(path, name, shape, "float16", lambda part: rows(part).clip(-FLOAT16_MAX, FLOAT16_MAX))


def write_attribute(
    path: Path,
    attribute: int,
    quantiser: Quantiser,
    features: Features,
    plain: list[np.ndarray],
    held_out: np.ndarray | None,
    augmented: list[AugmentedRows] | None = None,
    unlabelled: np.ndarray | None = None,
) -> int:
    """Write an attribute's sides and its validation and test rows. Gives the number of values clipped on the way.

    The rows of `unlabelled` training images are kept apart, so that `relabel` can give them a side.
    """
    group, dim, clipped = f"attributes/{attribute}", len(quantiser.scale), 0
    write_group(path, group)
    nothing = AugmentedRows(np.empty((0, dim), quantiser.dtype), np.empty(0, np.int32), np.empty(0, np.int16))

    def write_codes(name: str, images: np.ndarray, further: np.ndarray) -> None:
        def rows(part: slice) -> np.ndarray:
            nonlocal clipped
            codes, count = quantiser.encode(features(images[part])) if len(images[part]) else (nothing.codes, 0)
            clipped += count
            rest = slice(max(part.start - len(images), 0), max(part.stop - len(images), 0))
            return np.concatenate([codes, further[rest]])

        write_rows(path, f"{group}/{name}", (len(images) + len(further), dim), quantiser.dtype, rows)

    for side, images, extra in zip(SIDES, plain, augmented or [nothing, nothing], strict=True):
        write_codes(side, images, extra.codes)
        write_array(path, f"{group}/{side}_image", np.concatenate([images, extra.images]).astype(np.int32))
        steps = np.concatenate([np.full(len(images), PLAIN_STEP), extra.steps])
        write_array(path, f"{group}/{side}_step", steps.astype(np.int16))
    if unlabelled is not None and len(unlabelled):
        write_codes(SPARE, unlabelled, nothing.codes)
        write_array(path, f"{group}/{SPARE}_image", unlabelled.astype(np.int32))
        steps = np.full(len(unlabelled), ADDED_STEP if augmented else PLAIN_STEP, np.int16)
        write_array(path, f"{group}/{SPARE}_step", steps)
    if held_out is not None:
        write_codes("held_out", held_out, nothing.codes)
    return clipped


def finish_bank(
    path: Path,
    meta: BankMeta,
    images: ImageTable,
    quantiser: Quantiser,
    logits: np.ndarray,
    classifier: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Write all that is not per attribute. `logits` are stage 1's, for every image."""
    arrays = {
        "images/labels": images.labels,
        "images/split": images.split,
        "images/name": None if images.names is None else np.array(images.names, object),
        "images/identity": images.identities,
        "images/class": images.classes,
        "images/metadata": np.stack(list(images.metadata.values()), axis=1) if images.metadata else None,
        "metadata_names": np.array(list(images.metadata), object) if images.metadata else None,
        "quantisation/scale": quantiser.scale,
        "quantisation/offset": quantiser.offset,
        "stage1/logits": logits,
        "stage1/weight": classifier[0] if classifier else None,
        "stage1/bias": classifier[1] if classifier else None,
        **label_statistics(images.labels, images.split, logits),
    }
    for name, values in arrays.items():
        if values is not None:
            write_array(path, name, values)
    zarr.open_group(str(path), mode="r+").update_attributes({META_KEY: msgspec.to_builtins(meta)})
