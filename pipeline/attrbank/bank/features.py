"""Reading a frozen backbone's stored features, whose rows are in order of their images' digests."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.data.copies import first_places
from attrbank.store.files import writing_npy
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import Result

CHUNK_IMAGES = 64


class Features:
    """Stored features as the rows of a data set. Each pass stored a part, and the first with an image serves."""

    def __init__(self, parts: Sequence[Result], digests: np.ndarray) -> None:
        self.parts, self.result = parts, parts[0]  # every part has the backbone's weights
        self.spec = self.result.read_json(SPEC, NetworkSpec)
        self.part_of, self.places = np.full(len(digests), -1), np.full(len(digests), -1)  # of each row
        self._ranks = np.unique(digests, return_inverse=True)[1]
        self._arrays: dict[tuple[int, str], StoredArray] = {}
        for number, part in reversed(list(enumerate(parts))):
            places = first_places(stored_digests(part), digests)
            self.part_of[places >= 0], self.places[places >= 0] = number, places[places >= 0]

    def pooled(self, images: np.ndarray) -> np.ndarray:
        """Return these rows' float16 pooled features."""
        return self._take("pooled", images)

    def mapped_pooled(self, path: Path) -> np.ndarray:
        """Write the float16 pooled features to the .npy file `path` in the data set's order, and map it."""
        with writing_npy(path, (len(self.places), self.spec.pooled_dim), "float16") as file:
            start = file.tell()
            for rows in self.by_chunk(np.arange(len(self.places))):
                for row, values in zip(rows.tolist(), self.pooled(rows), strict=True):
                    file.seek(start + row * values.nbytes)
                    file.write(values.data)
        return np.load(path, mmap_mode="r")

    def by_chunk(self, images: np.ndarray) -> Iterator[np.ndarray]:
        """Split rows into groups that lie together. The groups depend on the images alone, and not on their parts."""
        ordered = images[np.argsort(self._ranks[images], kind="stable")]
        return iter(np.split(ordered, np.flatnonzero(np.diff(self._ranks[ordered] // CHUNK_IMAGES)) + 1))

    def patch_codes(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' patches as they are stored: codes (images, P, D), and lows and steps (images, 2, D)."""
        return self._take("patches", images), self._take("patch_ranges", images)

    def _take(self, name: str, images: np.ndarray) -> np.ndarray:
        order = np.argsort(self.part_of[images], kind="stable")
        found = []
        for rows in np.split(images[order], np.flatnonzero(np.diff(self.part_of[images[order]])) + 1):
            part = int(self.part_of[rows[0]])
            if (part, name) not in self._arrays:
                self._arrays[part, name] = StoredArray(self.parts[part], name)
            stored, places = np.unique(self.places[rows], return_inverse=True)
            found.append(self._arrays[part, name].take(stored)[places])
        return found[0] if len(found) == 1 else np.concatenate(found)[np.argsort(order)]


def stored_digests(part: Result) -> np.ndarray:
    """Return the digests of the images whose features a result holds."""
    return StoredArray(part, "digests").read().view("<u8").ravel()
