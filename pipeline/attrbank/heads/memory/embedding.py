"""A bank's images as unit vectors whose products say how alike they look."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from attrbank.bank.arrays import StoredArray
from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN
from attrbank.heads.memory.classifier import embedded
from attrbank.heads.whitening import SAMPLE, whitening

WIDTH = 512
POWER = 0.35
BLOCK_ROWS = 1024

_axes: WeakKeyDictionary[BankReader, np.ndarray] = WeakKeyDictionary()  # they take seconds to fit


def pooled_of(bank: BankReader, purpose: str) -> StoredArray:
    pooled = bank.shared("pooled")
    if pooled is None:
        raise AttrbankError(
            f"{purpose} compares images by one feature each, and this bank has only per-attribute ones. "
            "Import N × M features."
        )
    return pooled


@dataclass(frozen=True)
class Embedding:
    pooled: StoredArray
    axes: np.ndarray

    @classmethod
    def of(cls, bank: BankReader, purpose: str) -> "Embedding":
        """Fitted on training images alone."""
        pooled = pooled_of(bank, purpose)
        if bank not in _axes:
            sample = at_most(np.flatnonzero(bank.split == TRAIN), SAMPLE, [0])
            _axes[bank] = whitening(pooled.take(sample).astype(np.float32), WIDTH, POWER)
        return cls(pooled, _axes[bank])

    def rows(self, images: np.ndarray) -> np.ndarray:
        """Shape (images, K), for sorted and distinct images."""
        vectors = np.empty((len(images), len(self.axes)), np.float32)
        for part in blocks(len(images), 4 * BLOCK_ROWS):
            vectors[part] = embedded(self.pooled.take(images[part]).astype(np.float32), self.axes)
        return vectors


def blocks(count: int, size: int = BLOCK_ROWS) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
