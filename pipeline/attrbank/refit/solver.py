"""Adam on linear classifiers of one attribute. Heads that share their batches train as one matrix product."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.bank.quantise import Quantiser
from attrbank.bank.sampler import Batch
from attrbank.refit.losses import Loss

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
CURVE_POINTS = 20


@dataclass(frozen=True)
class Term:
    """The objective of some consecutive heads."""

    heads: slice
    loss: Loss
    centroid: float


class Objective:
    """The mean loss on a batch of codes, as a function of parameters in dequantised units.

    Parameters have shape (heads, M + 1), the bias last. Scale and offset are folded into them, so that
    a batch only has to be widened to float32.
    """

    def __init__(self, quantiser: Quantiser, terms: Sequence[Term], heads: int, batch_size: int) -> None:
        self.terms, self.scale = terms, quantiser.scale
        self.offset = np.append(quantiser.offset, np.float32(1))
        self.widened = np.empty((batch_size, len(self.scale)), np.float32)
        self.mean_scale, self.mean_offset = self.scale / batch_size, self.offset / batch_size
        self.slopes = np.empty((heads, batch_size), np.float32)

    def gradient(self, parameters: np.ndarray, batch: Batch, values: np.ndarray | None = None) -> np.ndarray:
        """The gradient on one batch. If `values` (heads,) is given, the loss is written to it."""
        codes, labels = batch
        np.copyto(self.widened, codes)
        logits = linear(parameters, self.widened, self.scale, self.offset)
        for term in self.terms:
            self.slopes[term.heads] = term.loss.gradient(logits[term.heads], labels, term.centroid)
            if values is not None:
                values[term.heads] = np.mean(term.loss.value(logits[term.heads], labels, term.centroid), axis=1)
        gradient = self.slopes.sum(axis=1, keepdims=True) * self.mean_offset
        gradient[:, :-1] += (self.slopes @ self.widened) * self.mean_scale
        return gradient


def linear(parameters: np.ndarray, codes: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Logits (heads, rows) of float32 `codes`; `offset` ends in the 1 that the bias multiplies."""
    logits = (parameters[:, :-1] * scale) @ codes.T
    logits += (parameters @ offset)[:, None]
    return logits


def curve_steps(steps: int) -> list[int]:
    """The steps at which the training loss is recorded."""
    return sorted(set(np.linspace(0, steps - 1, CURVE_POINTS).astype(int).tolist()))


def descend(
    objective: Objective,
    parameters: np.ndarray,
    batches: Iterable[Batch],
    steps: int,
    lr: np.ndarray,
    decay: np.ndarray,
) -> np.ndarray:
    """Update `parameters` in place for `steps` steps under a cosine schedule, and give the loss (points, heads).

    `lr` and `decay` have a value for each head. Decay is an L2 term in the gradient, and spares the bias.
    """
    recorded = {step: np.empty(len(parameters), np.float32) for step in curve_steps(steps)}
    rates = lr.astype(np.float32)[:, None]
    decays = np.outer(decay, np.arange(parameters.shape[1]) < parameters.shape[1] - 1).astype(np.float32)
    decaying = bool(decay.any())
    # The moments are kept without their (1 - beta) factors, which join the bias corrections as scalars.
    first, second = np.zeros_like(parameters), np.zeros_like(parameters)
    for step, batch in enumerate(batches):
        gradient = objective.gradient(parameters, batch, recorded.get(step))
        if decaying:
            gradient += decays * parameters
        first *= BETA1
        first += gradient
        second *= BETA2
        second += np.square(gradient, out=gradient)
        root = ((1 - BETA2 ** (step + 1)) / (1 - BETA2)) ** 0.5
        size = (1 + math.cos(math.pi * step / steps)) / 2 * root * (1 - BETA1) / (1 - BETA1 ** (step + 1))
        update = np.sqrt(second, out=gradient)
        update += EPSILON * root
        np.divide(first, update, out=update)
        update *= rates * size
        parameters -= update
    return np.stack(list(recorded.values()))
