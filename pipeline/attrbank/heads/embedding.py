"""A bank's images as unit vectors whose products measure how alike they look."""

from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.bank.image_features import pooled_of
from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.heads.classifiers.base import TINY
from attrbank.heads.classifiers.memory import embedded
from attrbank.heads.logistic import SAMPLE, Projection, whitening

WIDTH = 512
POWER = 0.35
BLOCK_ROWS = 1024
FAR = -20.0  # a similarity that carries no weight

_axes: WeakKeyDictionary[BankReader, np.ndarray] = WeakKeyDictionary()  # they take seconds to fit


@dataclass(frozen=True)
class Embedding:
    pooled: StoredArray
    axes: np.ndarray

    @classmethod
    def of(cls, bank: BankReader, purpose: str) -> "Embedding":
        """Fit the axes on training images alone, or return those already fitted."""
        pooled = pooled_of(bank, purpose)
        if bank not in _axes:
            sample = at_most(np.flatnonzero(bank.split == TRAIN), SAMPLE, [0])
            _axes[bank] = whitening(pooled.take(sample).astype(np.float32), WIDTH, POWER)
        return cls(pooled, _axes[bank])

    def rows(self, images: np.ndarray) -> np.ndarray:
        """Embed sorted and distinct images; shape (images, K)."""
        vectors = np.empty((len(images), len(self.axes)), np.float32)
        for part in blocks(len(images), 4 * BLOCK_ROWS):
            vectors[part] = embedded(self.pooled.take(images[part]).astype(np.float32), self.axes)
        return vectors

    def projection(self, features: np.ndarray, length: float) -> Projection:
        """Return the linear map onto the axes, scaled so that these pooled features get this mean `length`."""
        mean = np.linalg.norm(Projection(self.axes).apply(features), axis=1).mean()
        return Projection(self.axes * np.float32(length / max(mean, TINY)))


def blocks(count: int, size: int = BLOCK_ROWS) -> Iterator[slice]:
    """Yield slices that cover `count` rows."""
    return (slice(start, start + size) for start in range(0, count, size))


def nearest_training_images(
    bank: BankReader,
    embedding: Embedding,
    images: np.ndarray,
    count: int,
    among: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Find each image's nearest training images, or those of `among`; shape (images, at most `count`).

    Neither an image itself nor another of its entry in `groups` is its neighbour while there are others.
    """
    groups = np.arange(len(bank.split)) if groups is None else groups
    train = np.flatnonzero(bank.split == TRAIN) if among is None else among
    asked, places = np.unique(images, return_inverse=True)
    count = min(count, len(train) - 1)
    queries = embedding.rows(asked)
    best = np.empty((len(asked), 0), np.intp)
    best_similarity = np.empty((len(asked), 0), np.float32)
    for part in blocks(len(train), 4096):
        similarity = np.where(groups[asked, None] == groups[train[part]], FAR, queries @ embedding.rows(train[part]).T)
        similarity = np.hstack([best_similarity, similarity])
        candidates = np.hstack([best, np.broadcast_to(train[part], (len(asked), len(train[part])))])
        top = np.argpartition(-similarity, range(count), axis=1)[:, :count]
        best, best_similarity = np.take_along_axis(candidates, top, 1), np.take_along_axis(similarity, top, 1)
    return best[places]
