"""What a memory holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, positive_rates
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.heads.memory.cells import cell_centres, cells_of
from attrbank.heads.memory.classifier import TEMPERATURE, kernel, vote
from attrbank.heads.memory.embedding import Embedding, blocks
from attrbank.heads.memory.ridge import KernelRidge, kernel_targets

PAIRS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Remembered:
    """The training images that have a label, in cells."""

    images: np.ndarray
    keys: np.ndarray
    labels: np.ndarray
    rates: np.ndarray
    centres: np.ndarray
    cells: np.ndarray
    say: np.ndarray | None = None  # each image's weight in the vote, where they differ
    temperature: float = TEMPERATURE

    @classmethod
    def of(cls, bank: BankReader, embedding: Embedding, labels: np.ndarray) -> "Remembered":
        """`labels` has a row for every image of the bank."""
        images = np.flatnonzero((bank.split == TRAIN) & (labels >= 0).any(axis=1))
        keys = embedding.rows(images)
        centres = cell_centres(keys)
        rates = sigmoid(log_odds(positive_rates(labels[images])))  # a half where one side is absent
        return cls(images, keys, labels[images], rates, centres, cells_of(keys, centres))

    @cached_property
    def sides(self) -> np.ndarray:
        sides = np.hstack([self.labels == 0, self.labels == 1]).astype(np.float32)
        if self.say is not None:
            sides *= self.say[:, None]
        return sides

    def members(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((cell, np.flatnonzero(self.cells == cell)) for cell in range(len(self.centres)))

    def ridge(self, rows: np.ndarray) -> KernelRidge:
        return KernelRidge(self.keys[rows], kernel_targets(self.labels[rows], self.rates))

    def similarities(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In blocks: some rows of `queries`, the rows of the memory in their cell, and the similarities of the two."""
        cells = cells_of(queries, self.centres)
        for cell, rows in self.members():
            asking, keys = np.flatnonzero(cells == cell), self.keys[rows]
            for part in blocks(len(asking), max(1, PAIRS_AT_ONCE // len(rows))):
                yield asking[part], rows, queries[asking[part]] @ keys.T

    def views(self, similarity: np.ndarray, rows: np.ndarray, duals: np.ndarray | None) -> list[np.ndarray]:
        voted = vote(similarity, self.sides[rows], self.rates, self.temperature, np)
        return [voted] if duals is None else [voted, kernel(similarity, np) @ duals[rows]]
