"""Pooled features in memory at a byte each, so that a phrase or a classifier scores all of them in a moment."""

import numpy as np

from attrbank.execution.workers import threaded_map, usable_cores
from attrbank.heads.classifiers.base import TINY
from attrbank.heads.classifiers.words import near_margins
from attrbank.heads.embedding import blocks
from attrbank.heads.logistic import Standardiser

LEVELS = 127
BLOCK_VALUES = 2**19  # as float32, these stay in the processor's cache
TASK_ROWS = 2048


class CodedFeatures:
    """A row is its int8 codes times its step, in `units`. Rows are appended, and never change."""

    def __init__(self, capacity: int, units: Standardiser, columns: list[slice]) -> None:
        """`columns` hold each region's embedding."""
        self.units, self.columns, self.count = units, columns, 0
        self._codes = np.empty((capacity, len(units.mean)), np.int8)
        self._steps = np.empty((capacity, 1), np.float32)
        self._lengths = np.empty((capacity, len(columns)), np.float32)  # of the regions' embeddings

    def append(self, pooled: np.ndarray) -> None:
        rows, standard = slice(self.count, self.count + len(pooled)), self.units.apply(pooled)
        self._steps[rows] = np.abs(standard).max(axis=1, keepdims=True).clip(min=TINY) / LEVELS
        self._codes[rows] = np.rint(standard / self._steps[rows])
        lengths = [np.linalg.norm(pooled[:, region], axis=1) for region in self.columns]
        self._lengths[rows] = np.column_stack(lengths).clip(min=TINY)
        self.count = rows.stop

    def read(self, rows: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        """Return these rows as float32."""
        pooled = self._codes[rows, columns] * self._steps[rows]
        pooled *= self.units.std[columns]
        pooled += self.units.mean[columns]
        return pooled

    def products(self, count: int, weights: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        """Multiply the first `count` rows' `columns` by `weights` (outputs, columns); shape (count, outputs)."""
        codes, of_codes = self._codes[:count, columns], (weights * self.units.std[columns]).astype(np.float32)

        def multiply(own: np.ndarray) -> np.ndarray:
            # `matmul` would start threads of its own, which fight these.
            parts = blocks(len(own), max(BLOCK_VALUES // own.shape[1], 1))
            return np.concatenate([np.vecdot(own[part, None].astype(np.float32), of_codes) for part in parts])

        tasks = (codes[part] for part in blocks(count, TASK_ROWS))
        found = np.concatenate(list(threaded_map(multiply, tasks, usable_cores())))
        return found * self._steps[:count] + (weights @ self.units.mean[columns]).astype(np.float32)

    def phrase_logits(self, count: int, tensors: dict[str, np.ndarray]) -> np.ndarray:
        """Return what `PhraseScores.logits` would of the first `count` rows, without decoding them."""
        vectors = np.concatenate([tensors["phrases"], tensors["margins"]])
        cosines = np.zeros((count, len(vectors)), np.float32)
        for region in np.flatnonzero(vectors.any(axis=(0, 2))).tolist():
            cosines += self.products(count, vectors[:, region], self.columns[region]) / self._lengths[:count, [region]]
        of_phrases, margins = np.hsplit(cosines, 2)
        scores = of_phrases + tensors["phrase_bias"] + self.products(count, tensors["smoothing"])
        return near_margins(scores, margins, np)
