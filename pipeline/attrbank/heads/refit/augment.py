"""Feature augmentations of a refit. For a linear classifier each one is a shift of its logits.

Arrays: `weights` (heads, M), `logits` and `slopes` (heads, rows), `labels` (rows,).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.refit.losses import Eq4
from attrbank.heads.refit.rows import Rows

DEFAULT_STRENGTHS = {"isda": 0.5, "isda-random": 0.5, "metasaug": 0.5, "translate": 1.0}
META_STEP = 0.01  # the most that a variance's logarithm moves in one step


class Augment(ABC):
    @abstractmethod
    def shift(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        """What the augmentation adds to each logit."""

    @abstractmethod
    def gradient(self, weights: np.ndarray, slopes: np.ndarray, rows: Rows) -> np.ndarray:
        """The mean loss's gradient by the weights through the last `shift`."""

    def adapt(
        self, parameters: np.ndarray, gradient: np.ndarray, logits: np.ndarray, slopes: np.ndarray, rows: Rows
    ) -> None:
        """Learn from a step, if there is anything to learn."""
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
        self,
        parameters: np.ndarray,
        gradient: np.ndarray,
        logits: np.ndarray,
        slopes: np.ndarray,
        rows: Rows,
        held_out: Rows,
    ) -> np.ndarray:
        """The derivative by each variance of the held-out BCE after one plain gradient step of size lr."""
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

    def adapt(
        self, parameters: np.ndarray, gradient: np.ndarray, logits: np.ndarray, slopes: np.ndarray, rows: Rows
    ) -> None:
        if self.held_out is not None:
            # In log space, which keeps variances positive, and normalised, which frees the step from their scale.
            change = self.covariance * self.meta_gradient(
                parameters, gradient, logits, slopes, rows, next(self.held_out)
            )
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


def within_side_covariance(sides: list[np.ndarray]) -> np.ndarray:
    """The mean of the two sides' covariances."""
    centred = [features - features.mean(axis=0) for features in sides]
    return np.mean([features.T @ features / len(features) for features in centred], axis=0)


def random_covariance(like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A positive semi-definite matrix of Gaussian noise with the same trace."""
    noise = rng.standard_normal(like.shape, np.float32)
    covariance = noise @ noise.T
    return covariance * (np.trace(like) / np.trace(covariance))


def _margin_slope(slopes: np.ndarray, rows: Rows) -> np.ndarray:
    return (slopes * (1 - 2 * rows.labels)).mean(axis=1, keepdims=True)
