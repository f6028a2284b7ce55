"""The memory head: a linear head blended with the vote of similar training images, and perhaps a kernel ridge.

A large memory is split into cells, which keeps its cost linear in the number of images.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, positive_rates
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import usable_rates
from attrbank.heads.classifiers.base import unit_vectors
from attrbank.heads.classifiers.memory import TEMPERATURE, Memory, closeness, kernel, vote
from attrbank.heads.embedding import Embedding, blocks
from attrbank.heads.head import Fit, TrainingBank
from attrbank.heads.ridge import scaled_targets, solve_ridge
from attrbank.heads.stacking import stack_on_validation
from attrbank.settings.schema import RefitSettings

SHARP_TEMPERATURE = 0.07  # with CSLS weights
NEIGHBOURS = 32  # over which an image's crowding is measured
KERNEL_PENALTY = 0.05
USUAL_BLEND = (0.5, 1.0, 1.0)  # of the linear head, the vote and the kernel
SAME_IMAGE = 0.9999  # a similarity that only a copy reaches

EXACT_IMAGES = 12_000  # up to here there is one cell; also the most that one kernel is solved for
CELL_IMAGES = 4_000  # on average
SAMPLE_PER_CELL = 200
PAIRS_AT_ONCE = 2**22
QUERIES_AT_ONCE = 16_384


def _cell_centres(keys: np.ndarray) -> np.ndarray:
    """Unit vectors (cells, K), each the nearest to at least one of `keys`."""
    if len(keys) <= EXACT_IMAGES:
        return keys[:1]
    from scipy.cluster.vq import kmeans2

    count, rng = -(-len(keys) // CELL_IMAGES), np.random.default_rng(0)
    sample = keys[rng.choice(len(keys), min(count * SAMPLE_PER_CELL, len(keys)), replace=False)]
    with warnings.catch_warnings(action="ignore"):  # of empty cells, which are dropped below
        centres, _ = kmeans2(sample, sample[:count], minit="matrix")
    centres = unit_vectors(centres)
    return centres[np.unique(_cells_of(keys, centres))]


def _cells_of(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    cells = np.zeros(len(vectors), np.intp)
    for part in blocks(len(vectors)):
        cells[part] = (vectors[part] @ centres.T).argmax(axis=1)
    return cells


@dataclass(frozen=True)
class MemoryIndex:
    """The training images that have a label, in cells."""

    images: np.ndarray
    keys: np.ndarray
    labels: np.ndarray
    rates: np.ndarray
    centres: np.ndarray
    cells: np.ndarray
    weights: np.ndarray | None = None  # of each image in the vote, where they differ
    temperature: float = TEMPERATURE

    @classmethod
    def of(cls, bank: BankReader, embedding: Embedding, labels: np.ndarray) -> "MemoryIndex":
        """Index the training images. `labels` has a row for every image of the bank."""
        images = np.flatnonzero((bank.split == TRAIN) & (labels >= 0).any(axis=1))
        if not len(images):
            raise AttrbankError("This needs labelled training images, and there are none. `suggest` asks for some.")
        keys = embedding.rows(images)
        centres = _cell_centres(keys)
        rates = usable_rates(positive_rates(labels[images])).astype(np.float32)
        return cls(images, keys, labels[images], rates, centres, _cells_of(keys, centres))

    @cached_property
    def ballots(self) -> np.ndarray:
        ballots = np.hstack([self.labels == 0, self.labels == 1]).astype(np.float32)
        return ballots if self.weights is None else ballots * self.weights[:, None]

    def members(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((cell, np.flatnonzero(self.cells == cell)) for cell in range(len(self.centres)))

    def kernel_ridge(self, rows: np.ndarray, groups: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the duals of a kernel ridge on these rows. With `groups`, also each row's score without its group."""
        keys, targets = self.keys[rows], scaled_targets(self.labels[rows], self.rates)
        gram = np.zeros((len(keys), len(keys)), np.float32)
        for part in blocks(len(keys)):  # the upper triangle is enough
            gram[part, part.start :] = kernel(keys[part] @ keys[part.start :].T, np)
        duals, residuals = solve_ridge(gram, KERNEL_PENALTY, targets, groups)
        return duals, None if residuals is None else targets - residuals

    def similarities(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield a batch of rows of `queries`, the rows of the memory in their cell, and the similarities of the two."""
        cells = _cells_of(queries, self.centres)
        for cell, rows in self.members():
            asking, keys = np.flatnonzero(cells == cell), self.keys[rows]
            for part in blocks(len(asking), max(1, PAIRS_AT_ONCE // len(rows))):
                yield asking[part], rows, queries[asking[part]] @ keys.T

    def views(self, similarity: np.ndarray, rows: np.ndarray, duals: np.ndarray | None) -> list[np.ndarray]:
        voted = vote(closeness(similarity, self.temperature, np) @ self.ballots[rows], self.rates, np)
        return [voted] if duals is None else [voted, kernel(similarity, np) @ duals[rows]]

    def with_csls_weights(self) -> "MemoryIndex":
        """Weigh images down by their crowding (CSLS, Conneau et al. 2018), which lets the vote be sharper."""
        crowding = np.zeros(len(self.keys), np.float32)  # the mean similarity to the nearest others of its cell
        for asking, rows, similarity in self.similarities(self.keys):
            if count := min(NEIGHBOURS, len(rows) - 1):
                similarity.partition(-count - 1, axis=1)
                nearest = np.sort(similarity[:, -count - 1 :], axis=1)
                crowding[asking] = nearest[:, :-1].mean(axis=1)  # the very nearest is the image itself
        weights = np.exp((crowding.mean() - crowding) / SHARP_TEMPERATURE)
        return replace(self, weights=weights, temperature=SHARP_TEMPERATURE)


class _ScoredMemory:
    """A bank's memory and its views of the held-out images, which any number of linear heads can share."""

    def __init__(self, bank: BankReader, labels: np.ndarray, has_kernel: bool) -> None:
        embedding = Embedding.of(bank, "refit.head=memory")
        memory = MemoryIndex.of(bank, embedding, labels)
        self.tensors = {"axes": embedding.axes, "keys": memory.keys, "rates": memory.rates}
        if has_kernel:
            self.tensors["duals"] = np.zeros(memory.labels.shape, np.float32)
            for cell, rows in memory.members():
                solved = at_most(rows, EXACT_IMAGES, [cell])
                self.tensors["duals"][solved] = memory.kernel_ridge(solved)[0]
        else:
            memory = memory.with_csls_weights()
            self.tensors["temperature"] = np.array([memory.temperature], np.float32)
        self.tensors["sides"] = memory.ballots
        if len(memory.centres) > 1:
            self.tensors |= {"centres": memory.centres, "cells": memory.cells}
        self.views = np.empty((1 + has_kernel, len(bank.held_out), labels.shape[1]), np.float32)
        self.is_copy = np.zeros(len(bank.held_out), bool)
        for part in blocks(len(bank.held_out), QUERIES_AT_ONCE):
            for asking, rows, similarity in memory.similarities(embedding.rows(bank.held_out[part])):
                self.views[:, part.start + asking] = memory.views(similarity, rows, self.tensors.get("duals"))
                self.is_copy[part.start + asking] = similarity.max(axis=1) > SAME_IMAGE


def fit_memory(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Blend the linear head with a memory of the training images, by weights that validation chooses."""
    linear, has_kernel = bank.linear(), uses_kernel(bank.reader, settings.memory)
    if (Memory, has_kernel) not in bank.shared:
        bank.shared[Memory, has_kernel] = _ScoredMemory(bank.reader, bank.labels, has_kernel)
    memory = bank.shared[Memory, has_kernel]
    views = np.concatenate([linear.logits[None], memory.views])
    usual, allowed = USUAL_BLEND[: len(views)], ~memory.is_copy  # a copy of a training image would be its own neighbour
    blend, offset = bank.choose(
        "blend", lambda: stack_on_validation(views, bank.baseline, usual, settings.least_labels, allowed)
    )
    tensors = {**memory.tensors, **linear.classifier.tensors, "blend": blend, "offset": offset}
    remark = (
        f"It holds the features and labels of {len(tensors['keys']):,} training images, so share it only as you may "
        "share those. It does better on people who are among them than on others."
    )
    return with_fields(
        linear,
        classifier=Memory(linear.classifier.feature, tensors),
        logits=np.tensordot(blend, views, 1) + offset,
        calibration=[],
        remarks=[*linear.remarks, remark],
        details={"blend": dict(zip(("linear", "vote", "kernel"), blend.tolist(), strict=False))},
    )


def uses_kernel(bank: BankReader, wanted: str = "auto") -> bool:
    """Return whether a memory has a kernel. On fine-tuned features, already apart by label, it adds little but time."""
    return bank.meta.is_frozen if wanted == "auto" else wanted == "kernel"
