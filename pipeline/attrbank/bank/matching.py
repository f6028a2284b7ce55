"""A data set's images beside a bank's: which rows are the same, and whether their labels agree."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import EXCLUDED, TEST
from attrbank.data.dataset import Dataset
from attrbank.data.paths import PathIndex
from attrbank.store.known_images import KnownImages


def rows_in(dataset: Dataset, bank: BankReader, by_digest: bool) -> np.ndarray:
    """Return the data set's row for each image of the bank, or -1.

    Images are paired by digest if that is asked for and the bank has them, else by name, and else by their order.
    """
    if by_digest and (known := KnownImages.read(bank.result)):
        return _paired(known.digests.tolist(), dataset.row_digests().tolist())
    if bank.names is None:
        rows = np.arange(len(bank.split))
        return np.where(rows < len(dataset), rows, -1)
    index = PathIndex(dataset.images)
    names = (dataset.images[found[0]] if found else None for found in map(index.find, bank.names))
    return _paired(names, dataset.images)


def edited_labels(bank: BankReader, dataset: Dataset, by_digest: bool) -> np.ndarray | None:
    """Return where the data set's labels differ from those that the bank was made with.

    Return None if its attributes, images or splits are others. An imported bank may lack some images.
    """
    if (bank.meta.attributes, bank.meta.exclusive) != (dataset.attributes, dataset.exclusive):
        return None
    rows = rows_in(dataset, bank, by_digest)
    is_listed = rows >= 0
    lacks_some = is_listed.sum() < len(dataset) and bank.meta.feature != "external"
    if lacks_some or not is_listed[: bank.first_added].all():  # added images need not be listed
        return None
    listed, split = dataset.take_images(rows[is_listed]), bank.split[is_listed]
    # Drawn and excluded splits follow from the images and labels, which may be elsewhere or have been corrected.
    is_same = (split == listed.split) | (split == EXCLUDED) | (listed.split == EXCLUDED)
    if listed.val_is_drawn:
        is_same |= (split != TEST) & (listed.split != TEST)
    if not (listed.split_is_drawn or is_same.all()):
        return None
    is_edited = np.zeros(bank.labels.shape, bool)
    is_edited[is_listed] = listed.labels != bank.first_labels[is_listed]
    return is_edited


def _paired(keys: Iterable[Hashable], others: Iterable[Hashable]) -> np.ndarray:
    """Return the index of each key among `others`, or -1. Keys that occur again are paired in their order."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, key in enumerate(others):
        places[key].append(place)
    return np.array([places[key].popleft() if places[key] else -1 for key in keys], np.intp)
