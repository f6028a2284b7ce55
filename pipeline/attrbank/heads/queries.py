"""Training a query for each attribute, which pools an image's patches into that attribute's feature. No torch.

Patches have shape (images, P, D), and are standardised.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from attrbank.bank import image_features
from attrbank.bank.format import LEVELS
from attrbank.core.labels import draw_by_chance, positive_rates
from attrbank.evaluation.metrics import log_odds, sigmoid
from attrbank.heads.classifiers.attention import Attended, attend
from attrbank.heads.logistic import Standardiser, class_weights
from attrbank.settings.schema import Stage1Settings

MOMENTUM, VARIANCE_MOMENTUM, EPSILON = 0.9, 0.999, 1e-8  # Adam's usual ones
BIAS_RATE_FACTOR = 20  # a bias is one number where a query is hundreds, so it needs longer steps to keep up

Tensors = dict[str, np.ndarray]


def decoded_patches(codes: np.ndarray, ranges: np.ndarray, units: Standardiser) -> np.ndarray:
    """Return patches in these `units`, from their codes, and each image's lows and steps (images, 2, D)."""
    return image_features.decoded_patches(codes, standardised_ranges(ranges, units))


def standardised_ranges(ranges: np.ndarray, units: Standardiser) -> np.ndarray:
    """Return the lows and steps under which the same codes give standardised patches."""
    return np.concatenate([units.apply(ranges[:, :1]), ranges[:, 1:] / units.std], axis=1)


def patch_units(codes: np.ndarray, ranges: np.ndarray) -> Standardiser:
    """Measure the mean and deviation of each channel of stored patches."""
    return Standardiser.of(image_features.decoded_patches(codes, ranges).reshape(-1, codes.shape[2]))


def heat_codes(weights: np.ndarray) -> np.ndarray:
    """Round heat maps (..., h, w) to uint8, with each one's peak at 255."""
    return np.rint(LEVELS * weights / weights.max(axis=(-2, -1), keepdims=True)).astype(np.uint8)


def blank_queries(bias: np.ndarray, places: int, dim: int) -> Tensors:
    """Return the tensors of queries that look everywhere alike, and of classifiers that answer `bias`."""
    shapes = {"queries": (len(bias), dim), "place_bias": (len(bias), places), "weight": (len(bias), dim)}
    return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()} | {"bias": bias.astype(np.float32)}


def gradients(attended: Attended, patches: np.ndarray, slopes: np.ndarray) -> Tensors:
    """Return a loss's gradient for each tensor, from its `slopes` (images, attributes) at the logits."""
    of_votes = attended.weights * slopes[:, None]
    mean_votes = (attended.weights * attended.votes).sum(axis=1, keepdims=True)
    of_scores = of_votes * (attended.votes - mean_votes)
    of_products = np.concatenate([of_scores, of_votes], axis=2).reshape(-1, 2 * slopes.shape[1])
    queries, weight = np.split(of_products.T @ patches.reshape(-1, patches.shape[2]), 2)
    return {"queries": queries, "place_bias": of_scores.sum(axis=0).T, "weight": weight, "bias": slopes.sum(axis=0)}


def bce_and_slopes(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's BCE and its derivative by the logit. Both are 0 for an unknown label."""
    is_known, is_positive = labels >= 0, labels == 1
    losses = np.logaddexp(0, np.where(is_positive, -logits, logits))
    return losses * is_known, (sigmoid(logits) - is_positive) * is_known


@dataclass
class AdamW:
    """Steps the tensors that have a rate, in place."""

    rates: Mapping[str, float]
    decays: Mapping[str, float] = field(default_factory=dict)
    steps: int = 0
    moments: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def step(self, tensors: Tensors, slopes: Tensors, share_of_rate: float = 1.0) -> None:
        self.steps += 1
        for name, peak in self.rates.items():
            rate, slope = peak * share_of_rate, slopes[name]
            mean, variance = self.moments.setdefault(name, (np.zeros_like(slope), np.zeros_like(slope)))
            mean += (1 - MOMENTUM) * (slope - mean)
            variance += (1 - VARIANCE_MOMENTUM) * (slope * slope - variance)
            spread = np.sqrt(variance / (1 - VARIANCE_MOMENTUM**self.steps)) + EPSILON
            tensors[name] *= 1 - rate * self.decays.get(name, 0.0)
            tensors[name] -= rate / (1 - MOMENTUM**self.steps) * mean / spread


@dataclass
class QueryTrainer:
    """Fits queries and classifiers with plain BCE. `read` returns the standardised patches of rows of `labels`."""

    read: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray
    train: np.ndarray
    chances: np.ndarray  # of each of `train`, to be drawn in an epoch
    recipe: Stage1Settings

    def __post_init__(self) -> None:
        recipe, rates = self.recipe, positive_rates(self.labels[self.train])
        self.tensors = blank_queries(log_odds(rates), *self.read(self.train[:1]).shape[1:])
        self.weights = class_weights(recipe.reweight, rates, recipe.gamma, recipe.rho)
        self.batch_size = min(recipe.batch_size, len(self.train))
        self.steps = max(int(self.chances.sum(dtype=np.float64)) // self.batch_size, 1)
        vectors, biases = ("queries", "weight"), ("place_bias", "bias")
        peaks = dict.fromkeys(vectors, recipe.lr) | dict.fromkeys(biases, BIAS_RATE_FACTOR * recipe.lr)
        self.optimiser = AdamW(peaks, dict.fromkeys(vectors, recipe.weight_decay))

    def epochs(self) -> Iterator[float]:
        """Train, and yield each epoch's mean BCE."""
        for epoch in range(self.recipe.epochs):
            rng = np.random.default_rng([self.recipe.seed, epoch])
            rows = self.train[draw_by_chance(self.chances, self.steps * self.batch_size, rng)]
            total = sum(map(self._step, rows.reshape(self.steps, -1)))
            yield total / max(int((self.labels[rows] >= 0).sum()), 1)

    def _step(self, rows: np.ndarray) -> float:
        patches, labels = self.read(rows), self.labels[rows]
        attended = attend(self.tensors, patches)
        losses, slopes = bce_and_slopes(attended.logits, labels)
        slopes *= np.where(labels == 1, self.weights[:, 1], self.weights[:, 0]) / len(rows)
        progress = self.optimiser.steps / (self.steps * self.recipe.epochs)
        self.optimiser.step(self.tensors, gradients(attended, patches, slopes), (1 + math.cos(math.pi * progress)) / 2)
        return float(losses.sum())
