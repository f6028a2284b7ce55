"""A bank beside a data set, where their pixels cannot be compared."""

from collections import Counter

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.data.dataset import Dataset
from attrbank.data.matching import PathIndex


def has_labels_of(bank: BankReader, dataset: Dataset) -> bool:
    """Whether the bank's attributes, labels and splits are the data set's. An imported one may lack some images."""
    if (bank.meta.attributes, bank.meta.exclusive) != (dataset.attributes, dataset.exclusive):
        return False
    if bank.names is not None:
        rows = _rows_in(dataset, bank.names.tolist())
        if rows is None or (len(rows) < len(dataset) and bank.meta.feature != "external"):
            return False
        dataset = dataset.take_images(rows)
    assert dataset.split is not None
    return np.array_equal(bank.labels, dataset.labels) and np.array_equal(bank.split, dataset.split)


def _rows_in(dataset: Dataset, names: list[str]) -> np.ndarray | None:
    """The row of each name. Boxes of one frame have one name, and are taken in their order."""
    index, taken = PathIndex(dataset.images), Counter[int]()
    rows = []
    for name in names:
        matches = index.find(name)
        if not matches or taken[matches[0]] == len(matches):
            return None
        rows.append(matches[taken[matches[0]]])
        taken[matches[0]] += 1
    return np.array(rows)
