"""Images that a table has in several rows."""

from dataclasses import replace

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.copies import numbered
from attrbank.data.dataset import Dataset
from attrbank.data.sheets import Column
from attrbank.settings.data import DataSettings


def with_repeats_settled(dataset: Dataset, learnt: list[Column], settings: DataSettings) -> Dataset:
    """Join the rows of a table that has one for each image and tag, and warn of other rows that disagree."""
    files = numbered(dataset.images)
    _, firsts = np.unique(files, return_index=True)
    if len(firsts) == len(dataset):
        return dataset
    if dataset.boxes is not None:
        return dataset
    differing = np.unique(files[(dataset.labels != dataset.labels[firsts][files]).any(axis=1)])
    names = [dataset.images[row] for row in firsts[differing]]
    if names and len(learnt) == 1 and settings.tags and dataset.labels.clip(0).sum(axis=1).max() == 1:
        labels = dataset.labels[firsts]
        np.maximum.at(labels, files, dataset.labels)
        log.info(f"Joining the tags of {len(dataset):,} rows into those of {len(firsts):,} images.")
        return replace(dataset.take_images(firsts), labels=labels)
    if names and len(learnt) == 1 and dataset.exclusive and not settings.categorical:
        raise AttrbankError(
            f"{dataset.label_files[0]} has {names[0]} in several rows, each with another {learnt[0].name}. If each row "
            "gives one tag, name the column in data.tags. If they are opinions of one category, in data.categorical."
        )
    if names:
        log.warning(listing("These images have several rows with different labels, and each row is used:", names))
    return dataset
