"""The losses of a refit: the built-in ones, what any loss may ask to be told, and the checks on a user's own.

Arrays: `logits` (heads, rows), `labels` (rows,).
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import sigmoid
from attrbank.settings.schema import LOSS_SETTINGS, RefitSettings

CONTEXT = ("attribute", "rate", "step", "steps")
DIFFERENCE_STEP = 1e-3  # long enough for a loss that rounds to float32
GRADIENT_TOLERANCE = 5e-3  # as a share of the steepest slope
HALVINGS, SAMPLE_ROWS = 30, 1000
PAST_LOG_ODDS = 2.0  # how far a first bias may lie; a loss that levels off would run to where it has no slope
OF_BCE = ("bce", "eq4")  # whose best constant and second derivative are known
PROBE_LOGITS = np.linspace(-5.9, 6.1, 16)


class Loss(Protocol):
    """A loss on each drawn row; the refit minimises its mean over the batch.

    `value(logits, labels, centroid)` gets logits of shape (heads, rows), labels (0 or 1) of shape (rows,), and Eq. 4's
    centroid. It returns the shape of `logits`, and must not change its arguments. It may also name, as further
    arguments, `attribute`, its training `rate`, the `step` from 0, the number of `steps`, and any of
    `refit.parameters`.

    A method `gradient` of the same form gives the derivative by each logit, which is otherwise found by finite
    differences. It is checked against `value`, unless the loss sets `surrogate_gradient = True`.
    """

    @property
    def value(self) -> Callable[..., np.ndarray]: ...


class Bce:
    def value(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray:
        return np.logaddexp(0, logits * (1 - 2 * labels))

    def gradient(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray:
        return sigmoid(logits) - labels


class Eq4:
    """|BCE - centroid|."""

    def value(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray:
        return np.abs(Bce().value(logits, labels, centroid) - centroid)

    def gradient(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray:
        # BCE = -log(1 - |error|), so it exceeds the centroid just when |error| exceeds this; no logarithm is needed.
        error = sigmoid(logits) - labels
        return error * np.sign(np.abs(error) + math.expm1(-centroid))


class Focal:
    """BCE times |error| to the power gamma. Any alpha weighs the positives, and 1 - alpha the negatives."""

    def value(
        self, logits: np.ndarray, labels: np.ndarray, centroid: float, focal_gamma: float, focal_alpha: float | None
    ) -> np.ndarray:
        errors = sigmoid(logits * (1 - 2 * labels))
        return self._weights(labels, focal_alpha) * errors**focal_gamma * Bce().value(logits, labels, centroid)

    def gradient(
        self, logits: np.ndarray, labels: np.ndarray, centroid: float, focal_gamma: float, focal_alpha: float | None
    ) -> np.ndarray:
        signs = 1 - 2 * labels
        errors = sigmoid(logits * signs)
        slopes = errors + focal_gamma * (1 - errors) * Bce().value(logits, labels, centroid)
        return self._weights(labels, focal_alpha) * signs * errors**focal_gamma * slopes

    def _weights(self, labels: np.ndarray, alpha: float | None) -> np.ndarray | float:
        return 1.0 if alpha is None else alpha * labels + (1 - alpha) * (1 - labels)


class Asymmetric:
    """Focal loss with a gamma for each label, and with a margin taken off the probability of a negative.

    The focal weight is held constant in the gradient.
    """

    surrogate_gradient = True

    def value(self, logits: np.ndarray, labels: np.ndarray, centroid: float, **settings: Any) -> np.ndarray:
        weights, log_right, _ = self._terms(logits, labels, settings)
        return -weights * log_right

    def gradient(self, logits: np.ndarray, labels: np.ndarray, centroid: float, **settings: Any) -> np.ndarray:
        weights, log_right, is_past_margin = self._terms(logits, labels, settings)
        log_slope = -np.logaddexp(0, logits) - np.logaddexp(0, -logits)  # of the sigmoid
        return weights * is_past_margin * (1 - 2 * labels) * np.exp(log_slope - log_right)

    def _terms(self, logits: np.ndarray, labels: np.ndarray, settings: Mapping[str, Any]) -> tuple[np.ndarray, ...]:
        """Return the focal weights, the log probabilities of the right answer, and whether the margin leaves a loss."""
        log_right = -np.logaddexp(0, logits * (1 - 2 * labels))
        if margin := settings["asl_margin"]:
            log_right = np.where(labels == 1, log_right, np.logaddexp(log_right, math.log(margin)).clip(max=0))
        gammas = settings["asl_gamma_positive"] * labels + settings["asl_gamma_negative"] * (1 - labels)
        return (-np.expm1(log_right)) ** gammas, log_right, log_right < 0


class LogitAdjusted:
    """BCE of the logit plus tau times the training log-odds, so that the logit alone answers as if at equal rates."""

    def value(self, logits: np.ndarray, labels: np.ndarray, centroid: float, rate: float, tau: float) -> np.ndarray:
        return Bce().value(logits + tau * math.log(rate / (1 - rate)), labels, centroid)

    def gradient(self, logits: np.ndarray, labels: np.ndarray, centroid: float, rate: float, tau: float) -> np.ndarray:
        return Bce().gradient(logits + tau * math.log(rate / (1 - rate)), labels, centroid)


BUILT_IN: dict[str, Loss] = {
    "bce": Bce(),
    "eq4": Eq4(),
    "focal": Focal(),
    "asl": Asymmetric(),
    "logit-adjusted": LogitAdjusted(),
}


def parameters_of(settings: RefitSettings) -> dict[str, Any]:
    """Return the settings that this refit's loss may name as arguments."""
    if settings.loss not in BUILT_IN:
        return settings.parameters
    return {name: getattr(settings, name) for name in LOSS_SETTINGS.get(settings.loss, ())}


def takes(method: Callable[..., object], name: str) -> bool:
    """Return whether a loss's method accepts this keyword after its three usual arguments."""
    try:
        inspect.signature(method).bind_partial(None, None, None, **{name: None})
    except TypeError:
        return False
    return True


@dataclass
class AttributeLoss:
    """A loss that has been told all that it asks about one attribute."""

    loss: Loss
    centroid: float
    offered: Mapping[str, Any] = field(default_factory=dict)  # the context and the parameters

    def __post_init__(self) -> None:
        self.value = self._bound(self.loss.value)
        gradient = getattr(self.loss, "gradient", None)
        self.gradient = self._bound(gradient) if gradient else self._central_differences

    @classmethod
    def of(cls, loss: Loss, settings: RefitSettings, attribute: str, rate: float, centroid: float) -> "AttributeLoss":
        context = {"attribute": attribute, "rate": rate, "steps": settings.steps}
        return cls(loss, centroid, context | parameters_of(settings))

    def best_constant(self, negative: float, positive: float, share: float) -> float:
        """Return the best logit to give every row, where the two labels weigh so much and `share` are positive."""
        # A loss may look at the batch as a whole, so it is shown a likely one.
        labels = (np.arange(SAMPLE_ROWS) < np.clip(share * SAMPLE_ROWS, 1, SAMPLE_ROWS - 1)).astype(np.float32)
        weights = np.where(labels == 1, positive / labels.sum(), negative / (1 - labels).sum())
        high = abs(math.log(positive / negative)) + PAST_LOG_ODDS
        low = -high
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            slope = self.gradient(np.full((1, SAMPLE_ROWS), middle), labels, 0)[0] @ weights
            if not abs(slope) > 0:  # the loss is flat here, or not finite
                break
            low, high = (low, middle) if slope > 0 else (middle, high)
        return middle

    def _bound(self, method: Callable[..., np.ndarray]) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
        keywords = {name: value for name, value in self.offered.items() if takes(method, name)}
        if takes(method, "step"):
            return lambda logits, labels, step: method(logits, labels, self.centroid, step=step, **keywords)
        return lambda logits, labels, _: method(logits, labels, self.centroid, **keywords)

    def _central_differences(self, logits: np.ndarray, labels: np.ndarray, step: int) -> np.ndarray:
        precise = logits.astype(np.float64)
        above, below = (self.value(precise + shift, labels, step) for shift in (DIFFERENCE_STEP, -DIFFERENCE_STEP))
        return (above - below) / (2 * DIFFERENCE_STEP)


def check_arguments(loss: Loss, settings: RefitSettings) -> None:
    """Refuse a user's loss whose methods cannot be called with what a refit has to give."""
    name, offered = settings.loss, [*CONTEXT, *settings.parameters]
    if taken := sorted(settings.parameters.keys() & {"logits", "labels", "centroid", *CONTEXT}):
        raise AttrbankError(f"A refit gives a loss its {taken[0]}, so refit.parameters.{taken[0]} needs another name.")
    for method_name in ("value", "gradient") if hasattr(loss, "gradient") else ("value",):
        form = f"{method_name}(logits, labels, centroid, ...)"
        if not callable(method := getattr(loss, method_name, None)):
            raise AttrbankError(f"The loss {name} has no method {form}.")
        signature = inspect.signature(method)
        # A third argument called `rate` would be given the centroid.
        misplaced = [argument for argument in list(signature.parameters)[2:3] if argument in offered]
        try:
            signature.bind(None, None, None, **{each: None for each in offered if takes(method, each)})
        except TypeError as error:
            misplaced.append(str(error))
        if misplaced:
            raise AttrbankError(
                f"The loss {name} has {method_name}{signature}, expected {form}. Further arguments may be "
                f"{', '.join(CONTEXT)}, and any NAME that has a default or is set as refit.parameters.NAME."
            )


def check_gradient(name: str, loss: AttributeLoss, step: int) -> None:
    """Refuse a user's loss of the wrong shape, or whose gradient is not the slope of its value."""
    logits = PROBE_LOGITS.repeat(2)[None]
    labels = np.resize([0, 1], logits.size).astype(np.float32)

    def probe(method: str, at: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            output = np.asarray(getattr(loss, method)(at.copy(), labels.copy(), step))
        if output.shape != at.shape:
            raise AttrbankError(
                f"{method} of the loss {name} returned shape {output.shape} for logits of shape {at.shape}. "
                "It must return one number for each logit, not their mean."
            )
        return output[0].astype(np.float64)

    probe("value", logits)
    gradient = probe("gradient", logits)
    if getattr(loss.loss, "surrogate_gradient", False) and hasattr(loss.loss, "gradient"):
        return
    # One logit moves at a time, since a row's value may depend on other rows. At a kink, either side's slope is right.
    values, moves = probe("value", logits), DIFFERENCE_STEP * np.eye(logits.size)
    below = [(values - probe("value", logits - move)).sum() for move in moves]
    above = [(probe("value", logits + move) - values).sum() for move in moves]
    slopes = np.array([below, above]) / DIFFERENCE_STEP
    excess = np.maximum(slopes.min(axis=0) - gradient, gradient - slopes.max(axis=0))
    worst = int(excess.argmax())
    if not excess[worst] > GRADIENT_TOLERANCE * np.abs(slopes).max():
        return
    if not hasattr(loss.loss, "gradient"):
        raise AttrbankError(f"In the loss {name}, one row's value depends on other rows' logits. Give it a gradient.")
    raise AttrbankError(
        f"The gradient of the loss {name} is {gradient[worst]:.3g} at logit {logits[0, worst]:.1f} and label "
        f"{labels[worst]:.0f}, where its value has the slope {slopes[:, worst].mean():.3g}. Correct it, or delete it "
        "to use finite differences. If they are meant to differ, set `surrogate_gradient = True` in its class."
    )
