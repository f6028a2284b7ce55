"""A data set's images and people as digests."""

import hashlib
from collections.abc import Iterable

import numpy as np

from attrbank.data.dataset import Dataset, row_digests
from attrbank.store.known_images import KnownImages


def dataset_known(dataset: Dataset) -> KnownImages:
    assert dataset.split is not None
    return KnownImages(
        digests=dataset.row_digests(),
        split=dataset.split,
        people=people_digests(dataset.people) if dataset.people else None,
        videos=people_digests(dataset.videos) if dataset.videos else None,
        files=None if dataset.boxes is None else row_digests(dataset.file_digests, None),
        hashes=dataset.hashes,
        boxes=dataset.boxes,
    )


def people_digests(names: Iterable[str]) -> np.ndarray:
    """A uint64 for each identity's name, and 0 for an empty one."""
    digests = (hashlib.sha256(name.encode()).digest()[:8] if name else bytes(8) for name in names)
    return np.frombuffer(b"".join(digests), "<u8")
