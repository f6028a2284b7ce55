"""A folder of crops with no labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import numbered
from attrbank.data.dataset import Dataset
from attrbank.data.paths import images_under, relative
from attrbank.data.tables.discovery import with_folder_splits
from attrbank.settings.schema import DataSettings

LEAST_FOLDERS = 10  # fewer are more likely cameras or days


def read_folder(root: Path, settings: DataSettings) -> Dataset:
    """Return every image in a folder or below it, with no attribute."""
    names = [relative(path, root) for path in images_under(root)]
    names = [name for name in names if not name.startswith("cache/")]  # where a run within the folder keeps its own
    if not names:
        raise AttrbankError(f"There are no images in {root} or below it.")
    dataset = with_folders_as_people(Dataset(root, names, np.empty((len(names), 0), np.int8), []))
    return with_folder_splits(dataset) if settings.find_splits else dataset


def with_folders_as_people(dataset: Dataset) -> Dataset:
    """Keep each folder's crops together if there are many folders, as a tracker writes one for each track."""
    folders = [name.rpartition("/")[0] for name in dataset.images]
    if len(set(folders)) < LEAST_FOLDERS:
        return dataset
    log.info(f"Taking each of {len(set(folders)):,} folders for one person.")
    return replace(dataset, identities=numbered(folders).astype(np.int32), people=folders)


def without_divided_folders(dataset: Dataset, recorded: np.ndarray) -> Dataset:
    """Take no folder for a person if its crops were drawn into different splits while the folders were few."""
    if dataset.identities is None or not dataset.is_bare or dataset.tracks:
        return dataset
    is_divided = np.isin(dataset.identities, np.intersect1d(*(dataset.identities[side] for side in _sides(recorded))))
    people = ["" if divided else person for divided, person in zip(is_divided.tolist(), dataset.people, strict=True)]
    return replace(dataset, identities=np.where(is_divided, -1, dataset.identities), people=people)


def _sides(split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return split == TRAIN, split > TRAIN
