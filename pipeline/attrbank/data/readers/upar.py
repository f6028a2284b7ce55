"""UPAR, with one CSV a split, and the paper's UPAR* split of it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths, search_file
from attrbank.data.readers import table
from attrbank.data.readers.common import groups_by_prefix, split_codes
from attrbank.errors import AttrbankError
from attrbank.labels import TEST, TRAIN
from attrbank.settings.schema import DataSettings

GROUP_PREFIX = r"Accessory|.+(?=-)"
HELD_OUT_FOLDERS = {"rap", "rap2", "rapv2"}


def read(root: Path, settings: DataSettings) -> Dataset:
    train = find_file(root, settings.file, "train.csv")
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
    dataset = read(root, settings)
    held_out = np.array([not HELD_OUT_FOLDERS.isdisjoint(name.lower().split("/")) for name in dataset.images])
    if not held_out.any():
        raise AttrbankError(f"UPAR* tests on RAP, and no path in {dataset.label_files[0].parent} starts with RAP2/.")
    return replace(dataset, split=np.where(held_out, TEST, TRAIN).astype(np.int8))
