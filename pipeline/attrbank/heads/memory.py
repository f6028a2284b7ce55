"""The memory head: a linear head blended with the vote of similar training images, and perhaps a kernel ridge.

A large memory is split into cells, which keeps its cost linear in the number of images.
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import matmul
from types import ModuleType

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, positive_rates
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.evaluation.scores import Scores
from attrbank.heads.blend import fit_blend
from attrbank.heads.classifiers import Array, Classifier, FeatureKind, Linear, Tensors
from attrbank.heads.embedding import TINY, Embedding, blocks, embedded
from attrbank.heads.head import Fit, TrainingBank
from attrbank.heads.ridge import scaled_targets
from attrbank.settings.schema import RefitSettings

TEMPERATURE = 0.08  # a sharper vote gains more on people who are in train, and loses on those who are not
SHARP_TEMPERATURE = 0.07  # with CSLS weights
NEIGHBOURS = 32  # over which an image's crowding is measured
PRIOR_SHARE = 0.02  # of the votes, given to the training rate so that no logit is infinite
KERNEL_SHARPNESS = 2.0
RIDGE = 0.05
USUAL_BLEND = (0.5, 1.0, 1.0)  # of the linear head, the vote and the kernel
SAME_IMAGE = 0.9999  # a similarity that only a copy reaches

EXACT_IMAGES = 12_000  # up to here there is one cell; also the most that one kernel is solved for
CELL_IMAGES = 4_000  # on average
SAMPLE_PER_CELL = 200
PAIRS_AT_ONCE = 2**22
QUERIES_AT_ONCE = 16_384


class Memory(Classifier):
    """For N training images and C attributes, its tensors are those of `Linear` and these.

    `axes` (K, D + 1) project a pooled feature; `keys` (N, K) are unit vectors; `sides` (N, 2C) hold each image's
    weight for the negatives and then the positives; `rates` and `offset` (C); `blend`, a weight for each view.
    It may have a `temperature` (1), a kernel's `duals` (N, C), and if large, `cells` (N) and `centres` (cells, K).
    """

    BIAS = "offset"
    ALSO_READS = ("pooled",)
    ROW_TENSORS = ("keys", "sides", "duals", "cells")

    def for_inference(self) -> Tensors:
        """A large memory is kept a cell at a time, as `keys_0` and so on."""
        if "cells" not in self.tensors:
            return self.tensors
        cells, by_row = self.tensors["cells"], self.tensors.keys() & self.ROW_TENSORS
        return {name: tensor for name, tensor in self.tensors.items() if name not in by_row} | {
            f"{name}_{cell}": self.tensors[name][cells == cell]
            for name in by_row - {"cells"}
            for cell in range(len(self.tensors["centres"]))
        }

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        tensors = self._by_cell
        queries = embedded(features["pooled"], tensors["axes"])
        linear = tensors["blend"][0] * Linear(self.feature, tensors).logits(features, xp) + tensors["offset"]
        if "centres" not in tensors:
            return linear + self._recalled(queries, "", xp)
        cells, recalled = (queries @ tensors["centres"].T).argmax(1), xp.zeros_like(linear)
        for cell in range(len(tensors["centres"])):
            (asking,) = xp.where(cells == cell)
            recalled[asking] = self._recalled(queries[asking], f"_{cell}", xp)
        return linear + recalled

    @cached_property
    def _by_cell(self) -> Tensors:
        return self.for_inference()

    def _recalled(self, queries: Array, cell: str, xp: ModuleType) -> Array:
        """Return the blend of the vote and any kernel, of the rows whose tensors' names end in `cell`."""
        tensors, product = self._by_cell, _reversed_product if cell else matmul
        similarity, temperature = product(queries, tensors[f"keys{cell}"].T), tensors.get("temperature", TEMPERATURE)
        votes = product(_closeness(similarity, temperature, xp), tensors[f"sides{cell}"])
        blended = tensors["blend"][1] * _vote(votes, tensors["rates"], xp)
        if f"duals{cell}" not in tensors:
            return blended
        return blended + tensors["blend"][2] * product(_kernel(similarity, xp), tensors[f"duals{cell}"])


def _reversed_product(rows: Array, constant: Array) -> Array:
    """Return `rows @ constant`. With no rows, as for a cell that no image asks, OpenCV can only do it this way."""
    return (constant.T @ rows.T).T


def _closeness(similarity: Array, temperature: Array | float, xp: ModuleType) -> Array:
    return xp.exp((similarity - 1) / temperature)


def _vote(votes: Array, rates: Array, xp: ModuleType) -> Array:
    """Return the neighbours' log-odds for each attribute, less those of its training rate."""
    negative, positive = votes[:, : len(rates)], votes[:, len(rates) :]
    floor = (PRIOR_SHARE * (negative + positive)).clip(min=TINY)
    return xp.log(positive / rates + floor) - xp.log(negative / (1 - rates) + floor)


def _kernel(similarity: Array, xp: ModuleType) -> Array:
    return xp.exp(KERNEL_SHARPNESS * (similarity - 1))


def _cell_centres(keys: np.ndarray) -> np.ndarray:
    """Unit vectors (cells, K), each the nearest to at least one of `keys`."""
    if len(keys) <= EXACT_IMAGES:
        return keys[:1]
    from scipy.cluster.vq import kmeans2

    count, rng = -(-len(keys) // CELL_IMAGES), np.random.default_rng(0)
    sample = keys[rng.choice(len(keys), min(count * SAMPLE_PER_CELL, len(keys)), replace=False)]
    with warnings.catch_warnings(action="ignore"):  # of empty cells, which are dropped below
        centres, _ = kmeans2(sample, sample[:count], minit="matrix")
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + TINY
    return centres[np.unique(_cells_of(keys, centres))]


def _cells_of(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    cells = np.zeros(len(vectors), np.intp)
    for part in blocks(len(vectors)):
        cells[part] = (vectors[part] @ centres.T).argmax(axis=1)
    return cells


class KernelRidge:
    def __init__(self, keys: np.ndarray, targets: np.ndarray) -> None:
        from scipy.linalg import cho_factor, cho_solve

        gram = np.zeros((len(keys), len(keys)), np.float32)
        for part in blocks(len(keys)):  # one triangle is enough
            gram[part, part.start :] = _kernel(keys[part] @ keys[part.start :].T, np)
        gram.flat[:: len(keys) + 1] += RIDGE
        self.factor, _ = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        self.targets = targets
        self.duals = cho_solve((self.factor, True), targets, check_finite=False)

    def held_out(self, groups: np.ndarray) -> np.ndarray:
        """Return exactly what a fit without its whole group predicts for each image. This uses the factor up."""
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
            raise AttrbankError("This judges by labelled training images, and there are none. `suggest` asks for some.")
        keys = embedding.rows(images)
        centres = _cell_centres(keys)
        rates = sigmoid(log_odds(positive_rates(labels[images])))  # a half where there is a single class
        return cls(images, keys, labels[images], rates, centres, _cells_of(keys, centres))

    @cached_property
    def ballots(self) -> np.ndarray:
        ballots = np.hstack([self.labels == 0, self.labels == 1]).astype(np.float32)
        return ballots if self.weights is None else ballots * self.weights[:, None]

    def members(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((cell, np.flatnonzero(self.cells == cell)) for cell in range(len(self.centres)))

    def ridge(self, rows: np.ndarray) -> KernelRidge:
        """Fit a kernel ridge to these rows."""
        return KernelRidge(self.keys[rows], scaled_targets(self.labels[rows], self.rates))

    def similarities(self, queries: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield some rows of `queries`, the rows of the memory in their cell, and the similarities of the two."""
        cells = _cells_of(queries, self.centres)
        for cell, rows in self.members():
            asking, keys = np.flatnonzero(cells == cell), self.keys[rows]
            for part in blocks(len(asking), max(1, PAIRS_AT_ONCE // len(rows))):
                yield asking[part], rows, queries[asking[part]] @ keys.T

    def views(self, similarity: np.ndarray, rows: np.ndarray, duals: np.ndarray | None) -> list[np.ndarray]:
        voted = _vote(_closeness(similarity, self.temperature, np) @ self.ballots[rows], self.rates, np)
        return [voted] if duals is None else [voted, _kernel(similarity, np) @ duals[rows]]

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
                self.tensors["duals"][solved] = memory.ridge(solved).duals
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

    def blend_on_validation(self, views: np.ndarray, scores: Scores, least: int) -> tuple[np.ndarray, np.ndarray]:
        rates = self.tensors["rates"]
        judging = scores.judges() & ~self.is_copy  # a copy of a training image would be its own neighbour
        judging &= scores.can_choose(least)  # with no label to judge by, the usual weights stand
        blend, natural = fit_blend(views[:, judging], scores.labels[judging], rates, USUAL_BLEND[: len(views)])
        return blend, natural - log_odds(rates)  # label-balanced, as the linear head is


def fit_memory(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Blend the linear head with a memory of the training images, by weights that validation chooses."""
    linear, has_kernel = bank.linear(), uses_kernel(bank.reader, settings.memory)
    if (Memory, has_kernel) not in bank.shared:
        bank.shared[Memory, has_kernel] = _ScoredMemory(bank.reader, bank.labels, has_kernel)
    memory = bank.shared[Memory, has_kernel]
    views = np.concatenate([linear.logits[None], memory.views])
    blend, offset = bank.choose(
        "blend", lambda: memory.blend_on_validation(views, bank.baseline, settings.least_labels)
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
