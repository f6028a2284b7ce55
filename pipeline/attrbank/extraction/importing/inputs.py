"""What `bank import` was given, checked and lined up row by row."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN
from attrbank.data.codings import numeric_labels
from attrbank.data.dataset import Dataset
from attrbank.data.limits import check_size
from attrbank.data.load import finish_dataset, load_dataset
from attrbank.data.matching import PathIndex
from attrbank.data.readers import table
from attrbank.data.readers.common import numbered_attributes
from attrbank.data.sheets import TABLE_SUFFIXES
from attrbank.data.splits import parse_splits
from attrbank.data.text import read_lines
from attrbank.extraction.importing.arrays import members, open_array, pieces
from attrbank.settings.data import DataSettings

ROLES = ("labels", "logits", "split", "identities", "names", "images")


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    features: np.ndarray  # (rows, M) or (rows, attributes, M), in the file's order
    rows: np.ndarray  # the row of `features` for each image of `dataset`
    logits: np.ndarray | None  # in the order of `dataset`

    def of_attribute(self, attribute: int, images: np.ndarray) -> np.ndarray:
        rows = self.rows[images]
        return np.asarray(
            self.features[rows] if self.features.ndim == 2 else self.features[rows, attribute], np.float32
        )

    def scan(self) -> tuple[str, np.ndarray, np.ndarray]:
        """One pass over the features: their digest, and each dimension's range in train. Refuses NaN and infinity."""
        is_train = np.zeros(len(self.features), bool)
        is_train[self.rows[self.dataset.split == TRAIN]] = True
        digest = hashlib.sha256(repr(self.features.shape).encode() + self.rows.tobytes())
        low = np.full(self.features.shape[1:], np.inf, np.float32)
        high = -low
        for part in pieces(self.features):
            values = finite(self.features[part], "features", part.start)
            digest.update(values.tobytes())
            if is_train[part].any():
                low = np.minimum(low, values[is_train[part]].min(axis=0))
                high = np.maximum(high, values[is_train[part]].max(axis=0))
        digest.update(b"" if self.logits is None else self.logits.tobytes())
        return digest.hexdigest(), low, high


def finite(values: np.ndarray, role: str, first_row: int = 0) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise AttrbankError(f"The {role} are of type {values.dtype}, expected numbers.")
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
    if not np.isfinite(values).all():
        row, *rest = place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise AttrbankError(
            f"The {role} hold {values[tuple(place)]} in row {first_row + row} (from 0), at {rest}. "
            "Every value must be a finite float32."
        )
    return values


def gather_inputs(
    features: str, sources: dict[str, str], settings: DataSettings, root: Path | None, spill: Path
) -> Inputs:
    """`sources` maps ROLES to files. With `root`, labels come from the data set there instead."""
    matrix = open_array(features, "features", spill)
    if matrix.ndim not in (2, 3) or not matrix.size:
        raise AttrbankError(f"The features have shape {matrix.shape}, expected N × M or N × C × M.")
    bundled = members(features)
    given = {role: source for role in ROLES if (source := sources.get(role) or (features if role in bundled else None))}

    def per_row(role: str) -> np.ndarray | None:
        values = _values(given[role], role, spill) if role in given else None
        if values is not None and len(values) != len(matrix):
            raise AttrbankError(f"The features have {len(matrix):,} rows, but the {role} have {len(values):,}.")
        return values

    images = per_row("images")
    if root is not None:
        dataset, rows = _matched(load_dataset(settings, root), images)
    else:
        whole = _labelled(given, per_row, settings, spill, len(matrix))
        dataset = finish_dataset(replace(whole, images=[str(row) for row in range(len(whole))]), settings)
        rows = np.array(dataset.images, np.int64)
        names = whole.images if images is None else images.astype(str).ravel().tolist()
        dataset = replace(dataset, images=[names[row] for row in rows])
        if dataset.attributes != whole.attributes and (matrix.ndim == 3 or "logits" in given):
            raise AttrbankError(
                "data.attributes cannot pick among per-attribute features or logits. Use refit.attributes."
            )
    logits, count = per_row("logits"), len(dataset.attributes)
    if matrix.ndim == 3 and matrix.shape[1] != count:
        raise AttrbankError(f"The features are for {matrix.shape[1]} attributes, but the labels have {count}.")
    if logits is not None and logits.shape[1:] != (count,):
        raise AttrbankError(f"The logits have shape {logits.shape}, expected {(len(matrix), count)}.")
    if not len(dataset.indices("train")):
        raise AttrbankError("No row is in the train split, so there is nothing to bank.")
    return Inputs(dataset, matrix, rows, None if logits is None else finite(logits, "logits")[rows])


def _values(source: str, role: str, spill: Path) -> np.ndarray:
    if role not in ("labels", "logits") and Path(source).suffix.lower() == ".txt":
        return np.array(read_lines(Path(source)))
    values = open_array(source, role, spill)
    return values.astype(str) if values.dtype.kind == "S" else values


def _labelled(
    given: dict[str, str], per_row: Callable[[str], np.ndarray | None], settings: DataSettings, spill: Path, count: int
) -> Dataset:
    """Labels in the order of the features, from a table or from arrays."""
    if "labels" not in given:
        raise AttrbankError("Give the labels with --labels, or a data set with --dataset and --images.")
    file = Path(given["labels"])
    if file.suffix.lower() in TABLE_SUFFIXES:
        dataset = table.read_file(file, file.parent, settings, needs_images=False)
        if len(dataset) != count:
            raise AttrbankError(f"The features have {count:,} rows, but the labels have {len(dataset):,}.")
    else:
        values = per_row("labels")
        assert values is not None
        if values.ndim > 2 or values.dtype.kind not in "biuf":
            raise AttrbankError(f"The labels are {values.dtype} of shape {values.shape}, expected N × C numbers.")
        values = values.reshape(count, -1)
        check_size(file, *values.shape)
        names = numbered_attributes(values.shape[1])
        if "names" in given:
            names = _values(given["names"], "names", spill).astype(str).ravel().tolist()
            if len(names) != values.shape[1]:
                raise AttrbankError(f"There are {len(names)} names, but the labels have {values.shape[1]} columns.")
        dataset = Dataset(file.parent, [""] * count, numeric_labels(values, names, file, settings.coding), names)
    if (split := per_row("split")) is not None:
        dataset = replace(dataset, split=parse_splits(split.ravel().tolist(), given["split"]))
    if (identities := per_row("identities")) is not None:
        dataset = replace(dataset, identities=identities.ravel())
    return dataset


def _matched(dataset: Dataset, images: np.ndarray | None) -> tuple[Dataset, np.ndarray]:
    """The images of a data set that have features, and their rows, matched by path or else by file name."""
    if images is None:
        raise AttrbankError("With --dataset, --images must list the image of each row of the features, one a line.")
    found = PathIndex(dataset.images).find_all(images.astype(str).ravel().tolist(), "the data set")
    return dataset.take_images(np.sort(found)), np.argsort(found)
