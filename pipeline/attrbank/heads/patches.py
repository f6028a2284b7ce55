"""Stored patches, standardised and read in any order, without holding them in memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from attrbank.bank.features import Features
from attrbank.execution.progress import Progress
from attrbank.execution.workers import threaded_map, usable_cores
from attrbank.heads.logistic import Standardiser
from attrbank.heads.queries import decoded_patches, patch_units
from attrbank.store.files import warn_if_disk_is_short

R = TypeVar("R")


def map_chunks(
    features: Features, images: np.ndarray, work: Callable[[np.ndarray, np.ndarray, np.ndarray], R], description: str
) -> Iterator[tuple[np.ndarray, R]]:
    """Call `work(rows, codes, ranges)` on threads for each chunk of these images. Yield its rows and its result."""

    def run(rows: np.ndarray) -> tuple[np.ndarray, R]:
        return rows, work(rows, *features.patch_codes(rows))

    with threadpool_limits(1, "blas"), Progress(description, len(images), "images") as bar:
        for rows, result in threaded_map(run, features.by_chunk(images), usable_cores()):
            yield rows, result
            bar.update(len(rows))


@dataclass(frozen=True)
class PatchFile:
    """Some images' patches in a plain file. Chunks are compressed, so drawing single images from them is slow."""

    path: Path
    record: np.dtype
    places: np.ndarray  # of each row of the data set within the file

    @classmethod
    def write(cls, path: Path, features: Features, images: np.ndarray) -> "PatchFile":
        grid, dim = features.spec.grid, features.spec.feature_dim
        record = np.dtype([("codes", np.uint8, (math.prod(grid), dim)), ("ranges", np.float32, (2, dim))])
        warn_if_disk_is_short(
            path.parent, len(images) * record.itemsize, "The patches", "Use --cache on a larger disk."
        )
        places, count = np.full(len(features.places), -1), 0

        def packed(rows: np.ndarray, codes: np.ndarray, ranges: np.ndarray) -> np.ndarray:
            records = np.empty(len(rows), record)
            records["codes"], records["ranges"] = codes, ranges
            return records

        with path.open("wb") as file:
            for rows, records in map_chunks(features, images, packed, "Reading patches"):
                file.write(records.data)
                places[rows] = count + np.arange(len(rows))
                count += len(rows)
        return cls(path, record, places)

    def read(self, images: np.ndarray, units: Standardiser) -> np.ndarray:
        """Return the standardised float32 patches (images, P, D) of these rows."""
        return decoded_patches(*self.stored(images), units)

    def units(self, images: np.ndarray) -> Standardiser:
        """Measure each channel's mean and deviation on these rows."""
        return patch_units(*self.stored(images))

    def stored(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' codes, and their lows and steps."""
        records = np.empty(len(images), self.record)
        with self.path.open("rb", buffering=0) as file:  # a memory map would come to count as this process's memory
            for place, target in zip(
                self.places[images].tolist(), records.view(np.uint8).reshape(len(images), -1), strict=True
            ):
                file.seek(place * self.record.itemsize)
                file.readinto(target.data)
        return records["codes"], records["ranges"]
