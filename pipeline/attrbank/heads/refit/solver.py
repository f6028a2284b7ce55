"""Adam on linear classifiers of one attribute. Heads that share their batches train as one matrix product."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.bank.quantise import Quantiser
from attrbank.bank.sampler import Batch
from attrbank.heads.refit.augment import Augment
from attrbank.heads.refit.losses import Loss
from attrbank.heads.refit.rows import Rows

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
CURVE_POINTS = 20


@dataclass(frozen=True)
class Term:
    """The objective of some consecutive heads."""

    heads: slice
    loss: Loss
    centroid: float
    side_weights: np.ndarray | None = None  # negative, positive
    augment: Augment | None = None


class Objective:
    """The mean loss of every head on a batch, as a function of parameters (heads, M + 1) with the bias last."""

    def __init__(self, quantiser: Quantiser, terms: Sequence[Term], batch_size: int) -> None:
        self.terms, self.rows = terms, Rows(quantiser, batch_size)
        self.slopes = np.empty((terms[-1].heads.stop, batch_size), np.float32)

    def gradient(self, parameters: np.ndarray, batch: Batch, values: np.ndarray | None = None) -> np.ndarray:
        """The gradient on one batch. If `values` (heads,) is given, the loss is written to it."""
        rows = self.rows.load(batch)
        logits, slopes, labels = rows.logits(parameters), self.slopes, rows.labels
        for term in self.terms:
            heads = term.heads
            if term.augment:
                logits[heads] += term.augment.shift(parameters[heads, :-1], rows)
            slopes[heads] = term.loss.gradient(logits[heads], labels, term.centroid)
            weights = None if term.side_weights is None else term.side_weights[labels.astype(np.intp)]
            if weights is not None:
                slopes[heads] *= weights
            if values is not None:
                losses = term.loss.value(logits[heads], labels, term.centroid)
                values[heads] = np.mean(losses if weights is None else losses * weights, axis=1)
        gradient = rows.gradient(slopes)
        for term in self.terms:
            if term.augment:
                heads = term.heads
                gradient[heads, :-1] += term.augment.gradient(parameters[heads, :-1], slopes[heads], rows)
                term.augment.adapt(parameters[heads], gradient[heads], logits[heads], slopes[heads], rows)
        return gradient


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
