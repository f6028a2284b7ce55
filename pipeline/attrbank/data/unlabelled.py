"""A folder of crops with no labels, or with labels for only some."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import numbered
from attrbank.data.dataset import Dataset
from attrbank.data.paths import images_under, relative
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.tables.discovery import named_folder, with_folder_splits
from attrbank.settings.schema import DataSettings

LEAST_FOLDERS = 10  # fewer are more likely cameras or days


def read_folder(root: Path, settings: DataSettings) -> Dataset:
    """Return every image in a folder or below it, with no attribute."""
    names = _crops_in(root, root)
    if not names:
        raise AttrbankError(f"There are no images in {root} or below it.")
    dataset = with_folders_as_people(Dataset(root, names, np.empty((len(names), 0), np.int8), []))
    return with_folder_splits(dataset) if settings.find_splits else dataset


def with_unlisted(dataset: Dataset, root: Path, settings: DataSettings) -> Dataset:
    """Where the data set is a folder, add the crops that its label file leaves out, with no labels.

    Beside a file of boxes the other images are whole frames, and so they stay out.
    """
    folder = named_folder(root, settings.file)
    if folder is None or not dataset.label_files or dataset.boxes is not None:
        return dataset
    listed = {dataset.path(row).resolve() for row in range(len(dataset))}
    unlisted = [name for name in _crops_in(folder, dataset.root) if (dataset.root / name).resolve() not in listed]
    if not unlisted:
        return dataset
    log.info(f"Keeping {len(unlisted):,} images that {dataset.label_files[0].name} does not list, as unlabelled.")
    whole = dataset.with_unlabelled(unlisted)
    if dataset.split is not None:
        in_folders = np.array([_split_of_folder(name) for name in unlisted], np.int8)
        whole = replace(whole, split=np.concatenate([dataset.split, in_folders]))
    return with_folders_as_people(whole) if dataset.identities is None else whole


def _crops_in(folder: Path, root: Path) -> list[str]:
    """Name a folder's images from `root`, without those of a cache that a run within the folder has made."""
    return [relative(path, root) for path in images_under(folder) if not path.is_relative_to(folder / "cache")]


def _split_of_folder(name: str) -> int:
    """An image in a folder such as test/ must not be learnt from."""
    return max(SPLIT_NAMES.get(folder.casefold(), TRAIN) for folder in ["", *name.split("/")[:-1]])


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
