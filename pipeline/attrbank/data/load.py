"""From settings to a checked Dataset: read, keep the attributes asked for, group them and complete the splits."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.errors import AttrbankError
from attrbank.core.groups import check_groups, check_names
from attrbank.core.labels import numbered_identities
from attrbank.data.columns import canonical_key
from attrbank.data.dataset import Dataset
from attrbank.data.discovery import label_file_in, named_folder
from attrbank.data.formats import choose_format
from attrbank.data.limits import check_size
from attrbank.data.locate import MissingData
from attrbank.data.splits import complete_splits
from attrbank.settings.data import DataSettings


def load_dataset(settings: DataSettings, root: Path) -> Dataset:
    dataset = _read(settings, root)
    if settings.metadata and not dataset.metadata:
        raise AttrbankError(f"data.metadata names columns of a table, and {settings.name} is not read from one.")
    if settings.unseen and dataset.classes is None and settings.format != "peta":
        raise AttrbankError("data.unseen needs labels with a class column, or the source sets of --dataset peta.")
    return finish_dataset(dataset, settings)


def finish_dataset(dataset: Dataset, settings: DataSettings) -> Dataset:
    dataset = complete_splits(shaped(dataset, settings), settings)
    identities = None if dataset.identities is None else numbered_identities(dataset.identities)
    dataset = replace(dataset, identities=identities, people=_people(dataset), classes=_numbered(dataset.classes))
    return dataset.with_validation_in_train() if settings.train_on == "train+val" else dataset


def shaped(dataset: Dataset, settings: DataSettings) -> Dataset:
    """With the attributes and groups that the settings ask for."""
    source = dataset.label_files[0] if dataset.label_files else dataset.root
    if not len(dataset):
        raise AttrbankError(f"There are no images for the labels in {source}.")
    check_size(source, *dataset.labels.shape)
    repeated = [name for name, count in Counter(dataset.attributes).items() if count > 1]
    if repeated:
        raise AttrbankError(f"The labels in {source} name these attributes twice: {', '.join(repeated)}.")
    dataset = _with_groups(dataset, settings)
    if isinstance(settings.attributes, list):
        check_names(settings.attributes, dataset.attributes, "data.attributes")
        dataset = dataset.take_attributes(list(dict.fromkeys(settings.attributes)))
    elif settings.attributes == "benchmark" and dataset.benchmark:
        dataset = dataset.take_attributes(dataset.benchmark)
    return dataset


def _read(settings: DataSettings, root: Path) -> Dataset:
    if folder := named_folder(root, settings.file):
        is_own = settings.format in ("auto", "table", "list")  # other readers know their files by name
        settings = replace_settings(settings, file=str(label_file_in(folder, settings).absolute()) if is_own else None)
    form = choose_format(settings, root)
    if settings.partition and not form.has_partitions:
        raise AttrbankError(f"data.partition is {settings.partition}, but {settings.name} has only one partition, 0.")
    try:
        return form.read(root, settings)
    except MissingData as error:
        published = f" It is published at {form.published}." if form.published else ""
        raise MissingData(
            f"Cannot find the {settings.name} data: {str(error) or f'there is no folder {root}'}. "
            f"Expected {form.expected}.{published} Name its folder with --data (DATA= in make)."
        ) from None


def _with_groups(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Stated groups replace the reader's, but for exclusive ones that they do not touch."""
    groups, exclusive = dataset.groups, dataset.exclusive
    if settings.groups:
        stated = {name for members in settings.groups.values() for name in members}
        exclusive = [group for group in exclusive if group not in settings.groups and stated.isdisjoint(groups[group])]
        groups = {group: groups[group] for group in exclusive} | settings.groups
    check_groups(groups, dataset.attributes, "data.groups")
    check_names(settings.exclusive, list(groups), "data.exclusive", "group")
    return replace(dataset, groups=groups, exclusive=list(dict.fromkeys(exclusive + settings.exclusive)))


def _people(dataset: Dataset) -> list[str]:
    """A published data set's identities are named as its files have them."""
    if dataset.people or dataset.identities is None:
        return dataset.people
    return ["" if text.startswith("-") else canonical_key(text) for text in map(str, dataset.identities.tolist())]


def _numbered(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None else np.unique(values, return_inverse=True)[1].astype(np.int32)
