"""Reading a frozen backbone's stored features, whose rows are in order of their images' digests."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.store.files import writing_npy
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import Result

CHUNK_IMAGES = 64


class Features:
    """Stored features, read a chunk at a time as the rows of a data set."""

    def __init__(self, result: Result, digests: np.ndarray) -> None:
        self.result, self.spec = result, result.read_json(SPEC, NetworkSpec)
        self.places = np.unique(digests, return_inverse=True)[1]  # of each row among the stored ones

    def mapped_pooled(self, path: Path) -> np.ndarray:
        """Write the float16 pooled features to the .npy file `path` in the data set's order, and map it."""
        stored = StoredArray(self.result, "pooled")
        with writing_npy(path, (len(self.places), stored.shape[1]), "float16") as file:
            start = file.tell()
            for rows in self.by_chunk(np.arange(len(self.places))):
                for row, values in zip(rows.tolist(), self._take(stored, rows), strict=True):
                    file.seek(start + row * stored.row_bytes)
                    file.write(values.data)
        return np.load(path, mmap_mode="r")

    def by_chunk(self, images: np.ndarray) -> Iterator[np.ndarray]:
        """Split rows into the groups that one chunk holds."""
        ordered = images[np.argsort(self.places[images], kind="stable")]
        return iter(np.split(ordered, np.flatnonzero(np.diff(self.places[ordered] // CHUNK_IMAGES)) + 1))

    def patch_codes(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' patches as they are stored: codes (images, P, D), and lows and steps (images, 2, D)."""
        codes, ranges = (self._take(StoredArray(self.result, name), images) for name in ("patches", "patch_ranges"))
        return codes, ranges

    def _take(self, array: StoredArray, images: np.ndarray) -> np.ndarray:
        stored, places = np.unique(self.places[images], return_inverse=True)
        return array.take(stored)[places]
