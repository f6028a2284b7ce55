"""Fitting a memory: it holds training images and their labels alone, and validation weighs it."""

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import VAL
from attrbank.evaluation.metrics import log_odds
from attrbank.evaluation.scores import Scores
from attrbank.heads.head import Head
from attrbank.heads.memory.blend import fit_blend
from attrbank.heads.memory.cells import EXACT_IMAGES
from attrbank.heads.memory.classifier import Memory
from attrbank.heads.memory.crowding import evened_out
from attrbank.heads.memory.embedding import Embedding, blocks
from attrbank.heads.memory.remembered import Remembered
from attrbank.settings.schema import RefitSettings

SAME_IMAGE = 0.9999  # a similarity that only a copy reaches
USUAL_BLEND = (0.5, 1.0, 1.0)  # of the linear head, the vote and the kernel
QUERIES_AT_ONCE = 16_384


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
