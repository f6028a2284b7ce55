"""A data set's images and people as digests."""

import hashlib
from collections.abc import Iterable

import numpy as np

from attrbank.data.dataset import Dataset
from attrbank.store.known_images import KnownImages


def dataset_known(dataset: Dataset) -> KnownImages:
    assert dataset.split is not None
    return KnownImages(dataset.row_digests(), dataset.split, people_digests(dataset.people) if dataset.people else None)


def people_digests(names: Iterable[str]) -> np.ndarray:
    """A uint64 for each identity's name, and 0 for an empty one."""
    digests = (hashlib.sha256(name.encode()).digest()[:8] if name else bytes(8) for name in names)
    return np.frombuffer(b"".join(digests), "<u8")
