"""Fitting a memory head: it holds training images and their labels alone, and validation weighs it.

That keeps the cost in step with the number of images.

Taking its crowding off its similarities (CSLS, Conneau et al. 2018) lets the vote be sharper at no cost to strangers.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, VAL, positive_rates
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.evaluation.scores import Scores
from attrbank.heads.classifiers import TEMPERATURE, TINY, Memory, kernel, vote
from attrbank.heads.embedding import Embedding, blocks
from attrbank.heads.head import Head
from attrbank.settings.schema import RefitSettings

PULL = 10.0  # towards the usual weights, which so stand where there are few labels

EXACT_IMAGES = 12_000  # up to here there is one cell; also the most that one kernel is solved for
CELL_IMAGES = 4_000  # on average
SAMPLE_PER_CELL = 200

RIDGE = 0.05

PAIRS_AT_ONCE = 2**22

NEIGHBOURS = 32
SHARP_TEMPERATURE = 0.07

SAME_IMAGE = 0.9999  # a similarity that only a copy reaches
USUAL_BLEND = (0.5, 1.0, 1.0)  # of the linear head, the vote and the kernel
QUERIES_AT_ONCE = 16_384


def fit_blend(
    views: np.ndarray, labels: np.ndarray, rates: np.ndarray, usual: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """For `views` (views, images, attributes): a weight for each, and an offset for each attribute.

    Together they give logits at the natural rates. No weight is negative.
    """
    from scipy.optimize import minimize

    prior, known = log_odds(rates), labels >= 0
    priors = np.broadcast_to(prior, labels.shape)[known]
    terms, targets = np.vstack([views[:, known], priors, np.ones_like(priors)]), labels[known].astype(np.float32)
    start = np.array([*usual, 1, 0])

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, away = weights.astype(np.float32) @ terms, weights - start
        loss = (np.logaddexp(0, logits) - targets * logits).sum(dtype=np.float64) + PULL / 2 * away @ away
        return loss, terms @ (sigmoid(logits) - targets) + PULL * away

    bounds = [(0, None)] * len(usual) + [(None, None)] * 2
    *weights, of_prior, constant = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x
    return np.array(weights, np.float32), (of_prior * prior + constant).astype(np.float32)


def cell_centres(keys: np.ndarray) -> np.ndarray:
    """Unit vectors (cells, K), each the nearest to at least one of `keys`."""
    if len(keys) <= EXACT_IMAGES:
        return keys[:1]
    from scipy.cluster.vq import kmeans2

    count, rng = -(-len(keys) // CELL_IMAGES), np.random.default_rng(0)
    sample = keys[rng.choice(len(keys), min(count * SAMPLE_PER_CELL, len(keys)), replace=False)]
    with warnings.catch_warnings(action="ignore"):  # of empty cells, which are dropped below
        centres, _ = kmeans2(sample, sample[:count], minit="matrix")
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + TINY
    return centres[np.unique(cells_of(keys, centres))]


def cells_of(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    cells = np.zeros(len(vectors), np.intp)
    for part in blocks(len(vectors)):
        cells[part] = (vectors[part] @ centres.T).argmax(axis=1)
    return cells


class KernelRidge:
    def __init__(self, keys: np.ndarray, targets: np.ndarray) -> None:
        from scipy.linalg import cho_factor, cho_solve

        gram = np.zeros((len(keys), len(keys)), np.float32)
        for part in blocks(len(keys)):  # one triangle is enough
            gram[part, part.start :] = kernel(keys[part] @ keys[part.start :].T, np)
        gram.flat[:: len(keys) + 1] += RIDGE
        self.factor, _ = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        self.targets = targets
        self.duals = cho_solve((self.factor, True), targets, check_finite=False)

    def held_out(self, groups: np.ndarray) -> np.ndarray:
        """What each image would be given by a fit without its whole group, exactly. It uses the factor up."""
        from scipy.linalg.lapack import strtri

        columns = strtri(self.factor, lower=1, overwrite_c=1)[0].T
        for image, column in enumerate(columns):
            column[:image] = 0  # LAPACK leaves the other triangle as it was
        residuals = self.duals / np.einsum("ij,ij->i", columns, columns)[:, None]
        order = np.argsort(groups, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(members) > 1:
                own = columns[members].astype(np.float64)
                residuals[members] = np.linalg.solve(own @ own.T, self.duals[members])
        return self.targets - residuals


def kernel_targets(labels: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Labels centred and scaled, so that one weight in the blend suits rare and common attributes. Unknown is 0."""
    return (np.where(labels >= 0, labels - rates, 0) / np.sqrt(rates * (1 - rates))).astype(np.float32)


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


def evened_out(memory: Remembered) -> Remembered:
    crowding = _crowding(memory)
    say = np.exp((crowding.mean() - crowding) / SHARP_TEMPERATURE)
    return replace(memory, say=say, temperature=SHARP_TEMPERATURE)


def _crowding(memory: Remembered) -> np.ndarray:
    """Each image's mean similarity to the nearest others of its cell."""
    crowding = np.zeros(len(memory.keys), np.float32)
    for asking, rows, similarity in memory.similarities(memory.keys):
        if count := min(NEIGHBOURS, len(rows) - 1):
            similarity.partition(-count - 1, axis=1)
            nearest = np.sort(similarity[:, -count - 1 :], axis=1)
            crowding[asking] = nearest[:, :-1].mean(axis=1)  # the very nearest is the image itself
    return crowding


class Recall:
    """Gives any number of linear heads one memory of a bank."""

    def __init__(self, bank: BankReader, labels: np.ndarray, settings: RefitSettings) -> None:
        self.least_labels = settings.least_labels
        self.embedding = Embedding.of(bank, "refit.head=memory")
        memory = Remembered.of(bank, self.embedding, labels)
        self.duals = _duals(memory) if uses_kernel(bank, settings.memory) else None
        self.memory = memory = evened_out(memory) if self.duals is None else memory
        images = bank.held_out
        self.views = np.empty((1 if self.duals is None else 2, len(images), labels.shape[1]), np.float32)
        self.is_copy = np.zeros(len(images), bool)
        for part in blocks(len(images), QUERIES_AT_ONCE):
            for asking, rows, similarity in memory.similarities(self.embedding.rows(images[part])):
                self.views[:, part.start + asking] = memory.views(similarity, rows, self.duals)
                self.is_copy[part.start + asking] = similarity.max(axis=1) > SAME_IMAGE

    def __call__(self, head: Head, like: Head | None = None) -> Head:
        scores, memory = head.scores, self.memory
        views = np.concatenate([scores.logits[None], self.views])
        if like:
            blend, offset = like.classifier.tensors["blend"], like.classifier.tensors["offset"]
        else:
            blend, offset = self._blend_on_validation(views, scores)
        tensors = {"axes": self.embedding.axes, "keys": memory.keys, "sides": memory.sides, "rates": memory.rates}
        tensors |= {**head.classifier.tensors, "blend": blend, "offset": offset}
        if self.duals is not None:
            tensors["duals"] = self.duals
        if memory.say is not None:
            tensors["temperature"] = np.array([memory.temperature], np.float32)
        if len(memory.centres) > 1:
            tensors |= {"centres": memory.centres, "cells": memory.cells}
        remark = (
            f"It holds the features and labels of {len(memory.keys):,} training images, so share it only as you may "
            "share those. It does better on people who are among them than on others."
        )
        weights = dict(zip(("linear", "vote", "kernel"), blend.tolist(), strict=False))
        meta = with_fields(head.meta, kind="memory", remarks=[*head.meta.remarks, remark], details={"blend": weights})
        logits = np.tensordot(blend, views, 1) + offset
        return Head(meta, Memory(meta.feature, tensors), scores.with_logits(logits))

    def _blend_on_validation(self, views: np.ndarray, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        rates = self.memory.rates
        judging = (scores.split == VAL) & ~self.is_copy  # a copy of a training image would be its own neighbour
        judging &= scores.can_choose(self.least_labels)  # with no label to judge by, the usual weights stand
        blend, natural = fit_blend(views[:, judging], scores.labels[judging], rates, USUAL_BLEND[: len(views)])
        return blend, natural - log_odds(rates)  # label-balanced, as the linear head is


def uses_kernel(bank: BankReader, wanted: str = "auto") -> bool:
    """A fine-tuned backbone has already drawn its features apart by label, and a kernel adds little but time."""
    return bank.meta.shared_features if wanted == "auto" else wanted == "kernel"


def _duals(memory: Remembered) -> np.ndarray:
    duals = np.zeros(memory.labels.shape, np.float32)
    for cell, rows in memory.members():
        solved = at_most(rows, EXACT_IMAGES, [cell])
        duals[solved] = memory.ridge(solved).duals
    return duals
