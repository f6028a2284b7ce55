"""A bank beside a data set, where their pixels cannot be compared."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.data.dataset import Dataset
from attrbank.data.matching import PathIndex
from attrbank.store.known_images import KnownImages


def has_labels_of(bank: BankReader, dataset: Dataset, by_digest: bool) -> bool:
    """Whether the bank's attributes, labels and splits are the data set's. An imported one may lack some images.

    Images are paired by digest if that is asked for and the bank has them, and else by name.
    """
    if (bank.meta.attributes, bank.meta.exclusive) != (dataset.attributes, dataset.exclusive):
        return False
    known = KnownImages.read(bank.result) if by_digest else None
    if known or bank.names is not None:
        rows = paired(known.digests.tolist(), dataset.row_digests().tolist()) if known else _rows_in(dataset, bank)
        if (rows < 0).any() or (len(rows) < len(dataset) and bank.meta.feature != "external"):
            return False
        dataset = dataset.take_images(rows)
    assert dataset.split is not None
    # Drawn splits follow the labels, but a relabelled bank keeps those that it had.
    keeps_splits = dataset.split_is_drawn and bank.result.manifest.parent is not None
    return np.array_equal(bank.labels, dataset.labels) and (keeps_splits or np.array_equal(bank.split, dataset.split))


def paired(keys: Iterable[Hashable], others: Iterable[Hashable]) -> np.ndarray:
    """Where each key stands among `others`, or -1. Keys that occur again are paired in their order."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, key in enumerate(others):
        places[key].append(place)
    return np.array([places[key].popleft() if places[key] else -1 for key in keys], np.intp)


def _rows_in(dataset: Dataset, bank: BankReader) -> np.ndarray:
    assert bank.names is not None
    index = PathIndex(dataset.images)
    return paired(
        (dataset.images[found[0]] if found else None for found in map(index.find, bank.names)), dataset.images
    )
