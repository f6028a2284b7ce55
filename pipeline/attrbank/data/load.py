"""From settings to a checked Dataset: read, keep the attributes asked for, group them and complete the splits."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.errors import AttrbankError
from attrbank.core.groups import check_groups, check_names
from attrbank.core.labels import numbered_identities, side_counts
from attrbank.data.columns import canonical_key
from attrbank.data.copies import copy_groups, with_hashes
from attrbank.data.dataset import Dataset, row_digests
from attrbank.data.discovery import label_file_in, named_folder
from attrbank.data.formats import Format, choose_format
from attrbank.data.limits import check_size
from attrbank.data.locate import MissingData
from attrbank.data.partition import Content
from attrbank.data.splits import complete_splits
from attrbank.settings.data import DataSettings
from attrbank.store.known_images import KnownImages


def load_dataset(settings: DataSettings, root: Path, known: KnownImages | None = None) -> Dataset:
    """`known` are the images of an earlier result, which need not be decoded again to find their copies."""
    dataset, form = _read(settings, root)
    if settings.metadata and not dataset.metadata:
        raise AttrbankError(f"data.metadata names columns of a table, and {settings.name} is not read from one.")
    if settings.unseen and dataset.classes is None and settings.format != "peta":
        raise AttrbankError("data.unseen needs labels with a class column, or the source sets of --dataset peta.")
    dataset = shaped(dataset, settings)
    if settings.protocol == "published" or (settings.protocol == "auto" and form.has_protocol):
        return finish_dataset(dataset, settings, None)
    check_labels(dataset, settings)
    dataset, files = with_hashes(dataset, known)
    assert dataset.hashes is not None
    copies = copy_groups(row_digests(files, dataset.boxes), dataset.hashes)
    return finish_dataset(dataset, settings, Content(files, copies))


def check_labels(dataset: Dataset, settings: DataSettings) -> None:
    """Refuse labels from which a model could only learn to say yes, or nothing at all."""
    source, (negatives, positives) = _source(dataset), side_counts(dataset.labels).T
    if not (negatives.any() or positives.any()):
        raise AttrbankError(f"{source} has no label: every cell of its attributes is empty or unknown.")
    ticked = np.flatnonzero((negatives == 0) & (positives > 0) & (positives < len(dataset)))
    if len(ticked) and settings.empty != "unknown":
        names = ", ".join(dataset.attributes[index] for index in ticked)
        raise AttrbankError(
            f"In {source}, these have yes and empty or unknown cells but never no, so a model would say yes to every "
            f"image: {names}. If an empty cell means no, add --set data.empty=no. Or label some images no."
        )


def finish_dataset(dataset: Dataset, settings: DataSettings, content: Content | None) -> Dataset:
    dataset = complete_splits(dataset, settings, content)
    identities = None if dataset.identities is None else numbered_identities(dataset.identities)
    dataset = replace(dataset, identities=identities, people=_people(dataset), classes=_numbered(dataset.classes))
    return dataset.with_validation_in_train() if settings.train_on == "train+val" else dataset


def shaped(dataset: Dataset, settings: DataSettings) -> Dataset:
    """With the attributes and groups that the settings ask for."""
    source = _source(dataset)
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


def _source(dataset: Dataset) -> Path:
    return dataset.label_files[0] if dataset.label_files else dataset.root


def _read(settings: DataSettings, root: Path) -> tuple[Dataset, Format]:
    if folder := named_folder(root, settings.file):
        is_own = settings.format in ("auto", "table", "list")  # other readers know their files by name
        settings = replace_settings(settings, file=str(label_file_in(folder, settings).absolute()) if is_own else None)
    form = choose_format(settings, root)
    if settings.partition and not form.has_partitions:
        raise AttrbankError(f"data.partition is {settings.partition}, but {settings.name} has only one partition, 0.")
    try:
        return form.read(root, settings), form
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
