"""A stored model's layers after its backbone, applied without torch."""

import numpy as np
from safetensors import safe_open

from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Result

BATCH_NORM_EPSILON = 1e-5  # torch's


class Projection:
    """Reads one attribute's weights at a time, so that it is small to send to a worker."""

    def __init__(self, model: Result) -> None:
        self.path, self.spec = model.checked_path(WEIGHTS), model.read_json(SPEC, NetworkSpec)

    def tensor(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        with safe_open(self.path, "numpy") as tensors:
            return tensors.get_slice(name)[rows]

    def features(self, attribute: int, pooled: np.ndarray) -> np.ndarray:
        """An attribute's float32 features (images, M), as `Network.features` gives them in eval mode."""
        start = 0 if self.spec.projection == "shared" else attribute * self.spec.feature_dim
        rows = slice(start, start + self.spec.feature_dim)
        weight, bias = self.tensor("projection.weight", rows), self.tensor("projection.bias", rows)
        projected = pooled.astype(np.float32, copy=False) @ weight.T + bias
        if self.spec.projection != "bn-relu":
            return projected
        mean, variance, scale, shift = (
            self.tensor(f"activation.0.{name}", rows) for name in ("running_mean", "running_var", "weight", "bias")
        )
        return np.maximum((projected - mean) * (scale / np.sqrt(variance + BATCH_NORM_EPSILON)) + shift, 0)
