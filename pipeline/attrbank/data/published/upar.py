"""UPAR, as one CSV a split or as its full pickle, and the paper's UPAR* split of it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TEST, TRAIN
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.paths import find_file, image_paths, search_file
from attrbank.data.published import pickles
from attrbank.data.published.common import groups_by_prefix, split_codes
from attrbank.data.tables import reader as table
from attrbank.settings.schema import DataSettings

PICKLE = "dataset_all.pkl"
GROUP_PREFIX = r"Accessory|.+(?=-)"
HELD_OUT_FOLDERS = {"rap", "rap2", "rapv2"}


def read(root: Path, settings: DataSettings) -> Dataset:
    file = _label_file(root, settings)
    if file.suffix.lower() != ".pkl":
        return _read_tables(file, root, settings)
    return _grouped(pickles.read(root, replace_settings(settings, file=str(file.absolute()))))


def _label_file(root: Path, settings: DataSettings) -> Path:
    if settings.file:
        return find_file(root, settings.file)
    tables, pickle = search_file(root, "train.csv"), search_file(root, PICKLE)
    if tables and pickle:
        log.info(f"Reading {tables}. For the full set in {pickle}, add --set data.file={PICKLE}.")
    return tables or pickle or find_file(root, None, "train.csv", PICKLE)


def _grouped(dataset: Dataset) -> Dataset:
    return replace(dataset, groups=groups_by_prefix(dataset.attributes, GROUP_PREFIX))


def _read_tables(train: Path, root: Path, settings: DataSettings) -> Dataset:
    if settings.partition:
        raise AttrbankError(f"data.partition is {settings.partition}, but only {PICKLE} has more than partition 0.")
    files = {"train": train}
    for split in ("val", "test"):
        if file := search_file(train.parent, f"{split}.csv") or search_file(root, f"{split}.csv"):
            files[split] = file
    parts = {split: table.read_file(file, root, settings, needs_images=False) for split, file in files.items()}
    attributes = parts["train"].attributes
    for split, part in parts.items():
        if not part.images[0]:
            raise AttrbankError(f"{files[split]} has no column of images.")
        if different := sorted(set(part.attributes) ^ set(attributes)):
            raise AttrbankError(f"{files[split]} and {train} differ in these columns: {', '.join(different)}.")
    return Dataset(
        root=root,
        images=image_paths(root, [name for part in parts.values() for name in part.images]),
        labels=np.concatenate([part.take_attributes(attributes).labels for part in parts.values()]),
        attributes=attributes,
        split=split_codes({split: len(part) for split, part in parts.items()}),
        groups=groups_by_prefix(attributes, GROUP_PREFIX),
        label_files=list(files.values()),
    )


def read_star(root: Path, settings: DataSettings) -> Dataset:
    """Train on Market-1501, PA-100K and PETA, and test on RAP."""
    file = _label_file(root, settings)
    if file.suffix.lower() == ".pkl":
        dataset = _grouped(pickles.every_image(pickles.load_pickle(file), root, settings))
    else:
        dataset = _read_tables(file, root, settings)
    held_out = np.array([not HELD_OUT_FOLDERS.isdisjoint(name.lower().split("/")) for name in dataset.images])
    if not held_out.any():
        raise AttrbankError(f"UPAR* tests on RAP, and no path in {dataset.label_files[0].parent} starts with RAP2/.")
    return replace(dataset, split=np.where(held_out, TEST, TRAIN).astype(np.int8))
