"""A bank beside a data set, where their pixels cannot be compared."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import EXCLUDED, TEST
from attrbank.data.dataset import Dataset
from attrbank.data.paths import PathIndex
from attrbank.store.known_images import KnownImages


def has_labels_of(bank: BankReader, dataset: Dataset, by_digest: bool) -> bool:
    """Return whether the bank has the data set's attributes, labels and splits. An imported one may lack images.

    Images are paired by digest if that is asked for and the bank has them, and else by name.
    """
    if (bank.meta.attributes, bank.meta.exclusive) != (dataset.attributes, dataset.exclusive):
        return False
    known = KnownImages.read(bank.result) if by_digest else None
    labels, split = bank.labels, bank.split
    if known or bank.names is not None:
        rows = _paired(known.digests.tolist(), dataset.row_digests().tolist()) if known else _rows_in(dataset, bank)
        own = np.flatnonzero((rows >= 0) | (np.arange(len(rows)) < bank.first_added))  # added images need not be listed
        if (rows[own] < 0).any() or (len(own) < len(dataset) and bank.meta.feature != "external"):
            return False
        dataset, labels, split = dataset.take_images(rows[own]), labels[own], split[own]
    if not np.array_equal(labels, dataset.labels):
        return False
    # What is drawn or excluded follows from the images and labels, which may be elsewhere or have been corrected.
    is_same = (split == dataset.split) | (split == EXCLUDED) | (dataset.split == EXCLUDED)
    if dataset.val_is_drawn:
        is_same |= (split != TEST) & (dataset.split != TEST)
    return dataset.split_is_drawn or bool(is_same.all())


def _paired(keys: Iterable[Hashable], others: Iterable[Hashable]) -> np.ndarray:
    """Return the index of each key among `others`, or -1. Keys that occur again are paired in their order."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, key in enumerate(others):
        places[key].append(place)
    return np.array([places[key].popleft() if places[key] else -1 for key in keys], np.intp)


def _rows_in(dataset: Dataset, bank: BankReader) -> np.ndarray:
    assert bank.names is not None
    index = PathIndex(dataset.images)
    names = (dataset.images[found[0]] if found else None for found in map(index.find, bank.names))
    return _paired(names, dataset.images)
