"""A batch of stored codes that acts as a batch of features."""

import numpy as np

from attrbank.bank.quantise import Quantiser
from attrbank.bank.sampler import Batch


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
        gradient = slopes.sum(axis=1, keepdims=True) * self.mean_offset
        gradient[:, :-1] += (slopes @ self.codes) * self.mean_scale
        return gradient
