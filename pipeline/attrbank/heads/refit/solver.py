"""Adam on the linear classifiers of one attribute, and their augmentations. Heads with equal batches train as one.

Arrays: `weights` (heads, M), `logits` and `slopes` (heads, rows), `labels` (rows,).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attrbank.bank.format import Quantiser
from attrbank.bank.sampler import Batch
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.refit.losses import AttributeLoss, Eq4

META_STEP = 0.01  # the most that a variance's logarithm moves in one step
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
CURVE_POINTS = 20


class Rows:
    """Scale and offset are folded into the parameters, so that codes only have to be widened to float32.

    Parameters have shape (heads, M + 1), the bias last, in dequantised units.
    """

    labels: np.ndarray

    def __init__(self, quantiser: Quantiser, batch_size: int) -> None:
        self.scale, self.offset = quantiser.scale, np.append(quantiser.offset, np.float32(1))
        self.mean_scale, self.mean_offset = self.scale / batch_size, self.offset / batch_size
        self.codes = np.empty((batch_size, len(self.scale)), np.float32)

    def load(self, batch: Batch) -> "Rows":
        codes, self.labels = batch
        np.copyto(self.codes, codes)
        return self

    def logits(self, parameters: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
        """Shape (heads, rows), of the loaded batch or of other float32 `codes`."""
        logits = (parameters[:, :-1] * self.scale) @ (self.codes if codes is None else codes).T
        logits += (parameters @ self.offset)[:, None]
        return logits

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient of a mean loss whose derivatives by the logits are `slopes`."""
        gradient = np.add.reduce(slopes, axis=1, keepdims=True) * self.mean_offset
        gradient[:, :-1] += (slopes @ self.codes) * self.mean_scale
        return gradient


class Augment(ABC):
    @abstractmethod
    def shift(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """What the augmentation adds to each logit."""

    @abstractmethod
    def gradient(self, weights: np.ndarray, slopes: np.ndarray, rows: Rows) -> np.ndarray:
        """The mean loss's gradient by the weights through the last `shift`."""

    def adapt(self, *step: Any) -> None:
        """Learn from a step's parameters, gradient, logits, slopes and rows, if there is anything to learn."""
        return


class Isda(Augment):
    """Eq. 2: every row must clear the margin (strength / 2) w'Σw."""

    def __init__(self, covariance: np.ndarray, strength: float) -> None:
        self.covariance, self.strength = covariance, strength

    def margin_gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.strength * (weights @ self.covariance)

    def shift(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        self.pull = self.margin_gradient(weights)
        return (self.pull * weights).sum(axis=1, keepdims=True) / 2 * (1 - 2 * rows.labels)

    def gradient(self, weights: np.ndarray, slopes: np.ndarray, rows: Rows) -> np.ndarray:
        return _margin_slope(slopes, rows) * self.pull


class MetaSAug(Isda):
    """ISDA with a diagonal Σ for each head, which follows the meta-gradient of BCE on balanced held-out batches."""

    def __init__(self, variances: np.ndarray, strength: float, lr: np.ndarray, held_out: Iterator[Rows] | None) -> None:
        super().__init__(np.tile(variances, (len(lr), 1)), strength)
        self.lr, self.held_out = lr.astype(np.float32)[:, None], held_out

    def margin_gradient(self, weights: np.ndarray) -> np.ndarray:
        return self.strength * weights * self.covariance

    def meta_gradient(
        self, parameters: np.ndarray, gradient: np.ndarray, logits: np.ndarray, slopes: np.ndarray, rows: Rows
    ) -> np.ndarray:
        """The derivative by each variance of the held-out BCE after one plain gradient step of size lr."""
        assert self.held_out
        held_out = next(self.held_out)
        direction = held_out.gradient(sigmoid(held_out.logits(parameters - self.lr * gradient)) - held_out.labels)
        weights, signs = parameters[:, :-1], 1 - 2 * rows.labels
        # For BCE and for Eq. 4, the second derivative by the logit follows from the first.
        curvature = slopes * signs * sigmoid(-signs * logits)
        moved = rows.logits(direction) + signs * (self.pull * direction[:, :-1]).sum(axis=1, keepdims=True)
        mixed = (
            _margin_slope(slopes, rows) * weights * direction[:, :-1]
            + _margin_slope(curvature * moved, rows) * weights**2 / 2
        )
        return -self.lr * self.strength * mixed

    def adapt(self, *step: Any) -> None:
        if self.held_out is None:
            return
        # In log space, which keeps variances positive, and normalised, which frees the step from their scale.
        change = self.covariance * self.meta_gradient(*step)
        typical = np.abs(change).mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
        self.covariance *= np.exp(-META_STEP * (change / typical).clip(-1, 1))


class Translate(Augment):
    """Eq. 3: each row moves down the gradient of |BCE - centroid| under the frozen stage-1 classifier.

    The step size is strength / |w|², so that strength is in units of that classifier's logit.
    """

    def __init__(self, stage1: np.ndarray, centroid: float, strength: float) -> None:
        self.stage1, self.centroid = stage1[None], centroid
        self.step = -strength * stage1[:-1] / max(float(stage1[:-1] @ stage1[:-1]), 1e-30)

    def shift(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        self.distances = Eq4().gradient(rows.logits(self.stage1), rows.labels, self.centroid)
        return (weights @ self.step)[:, None] * self.distances

    def gradient(self, weights: np.ndarray, slopes: np.ndarray, rows: Rows) -> np.ndarray:
        return (slopes * self.distances).mean(axis=1, keepdims=True) * self.step


def within_class_covariance(classes: list[np.ndarray]) -> np.ndarray:
    """Return the mean of the negatives' and the positives' covariances."""
    centred = [features - features.mean(axis=0) for features in classes]
    return np.mean([features.T @ features / len(features) for features in centred], axis=0)


def random_covariance(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a positive semi-definite matrix of Gaussian noise with the same trace."""
    noise = rng.standard_normal(like.shape, np.float32)
    covariance = noise @ noise.T
    return covariance * (np.trace(like) / np.trace(covariance))


def _margin_slope(slopes: np.ndarray, rows: Rows) -> np.ndarray:
    return (slopes * (1 - 2 * rows.labels)).mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Term:
    """The objective of some consecutive heads."""

    heads: slice
    loss: AttributeLoss
    class_weights: np.ndarray | None = None  # negative, positive
    augment: Augment | None = None


class Objective:
    """The mean loss of every head on a batch, as a function of parameters (heads, M + 1) with the bias last."""

    def __init__(self, quantiser: Quantiser, terms: Sequence[Term], batch_size: int) -> None:
        self.terms, self.rows = terms, Rows(quantiser, batch_size)

    def gradient(self, parameters: np.ndarray, batch: Batch, step: int, values: np.ndarray | None = None) -> np.ndarray:
        """The gradient on one batch. If `values` (heads,) is given, the loss is written to it."""
        rows = self.rows.load(batch)
        # Each term has products of its own, so that its rounding does not depend on what else is being trained.
        gradients = [self._of_term(term, parameters[term.heads], rows, step, values) for term in self.terms]
        return gradients[0] if len(gradients) == 1 else np.concatenate(gradients)

    def _of_term(self, term: Term, own: np.ndarray, rows: Rows, step: int, values: np.ndarray | None) -> np.ndarray:
        logits = rows.logits(own)
        if term.augment:
            logits += term.augment.shift(own[:, :-1], rows)
        slopes = np.asarray(term.loss.gradient(logits, rows.labels, step), np.float32)
        weights = None if term.class_weights is None else term.class_weights[rows.labels.astype(np.intp)]
        if weights is not None:
            slopes = (slopes * weights).astype(np.float32)
        if values is not None:
            losses = term.loss.value(logits, rows.labels, step)
            values[term.heads] = np.mean(losses if weights is None else losses * weights, axis=1)
        gradient = rows.gradient(slopes)
        if term.augment:
            gradient[:, :-1] += term.augment.gradient(own[:, :-1], slopes, rows)
            term.augment.adapt(own, gradient, logits, slopes, rows)
        return gradient


def curve_steps(steps: int) -> list[int]:
    """Return the steps at which the training loss is recorded."""
    return sorted(set(np.linspace(0, steps - 1, CURVE_POINTS).astype(int).tolist()))


def descend(
    objective: Objective,
    parameters: np.ndarray,
    batches: Iterable[Batch],
    steps: int,
    lr: np.ndarray,
    decay: np.ndarray,
) -> np.ndarray:
    """Update `parameters` in place for `steps` steps under a cosine schedule, and return the loss (points, heads).

    `lr` and `decay` have a value for each head. Decay is an L2 term in the gradient, and spares the bias.
    """
    recorded = {step: np.empty(len(parameters), np.float32) for step in curve_steps(steps)}
    rates = lr.astype(np.float32)[:, None]
    decays = np.outer(decay, np.arange(parameters.shape[1]) < parameters.shape[1] - 1).astype(np.float32)
    decaying = bool(decay.any())
    # The moments are kept without their (1 - beta) factors, which join the bias corrections as scalars.
    first, second = np.zeros_like(parameters), np.zeros_like(parameters)
    for step, batch in enumerate(batches):
        gradient = objective.gradient(parameters, batch, step, recorded.get(step))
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
