"""The losses of a refit, and the protocol for a researcher's own."""

import hashlib
from typing import Protocol

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.evaluation.metrics import sigmoid


class Loss(Protocol):
    """A loss on each drawn row; the refit minimises its mean over the batch.

    `logits` has shape (heads, rows), `labels` (0 or 1) shape (rows,), and `centroid` is the attribute's
    mean stage-1 loss. Both methods return the shape of `logits`, and must not change their arguments.
    """

    def value(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray: ...

    def gradient(self, logits: np.ndarray, labels: np.ndarray, centroid: float) -> np.ndarray:
        """The derivative of `value` by each logit."""
        ...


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
        return error * np.sign(np.abs(error) + float(np.expm1(-centroid)))


BUILT_IN: dict[str, Loss] = {"bce": Bce(), "eq4": Eq4()}


def behaviour_digest(name: str, loss: Loss) -> str:
    """Digest what a user's loss returns on fixed logits, so that editing it changes the key."""
    logits = np.tile(np.linspace(-16, 16, 2048, dtype=np.float32).repeat(2), (2, 1))
    labels = np.tile(np.array([0, 1], np.float32), 2048)
    digest = hashlib.sha256()
    for method in ("value", "gradient"):
        if not callable(getattr(loss, method, None)):
            raise AttrbankError(f"The loss {name} has no method {method}(logits, labels, centroid).")
        for centroid in (0.001, 0.03, 0.2, 0.6):
            with np.errstate(all="ignore"):
                output = np.asarray(getattr(loss, method)(logits.copy(), labels.copy(), centroid), np.float32)
            if output.shape != logits.shape:
                raise AttrbankError(
                    f"{method} of the loss {name} returned shape {output.shape} for logits of shape {logits.shape}. "
                    "It must return one number for each logit, not their mean."
                )
            digest.update(output.tobytes())
    return digest.hexdigest()
