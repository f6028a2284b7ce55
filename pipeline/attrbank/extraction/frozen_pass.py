"""The pass of images through a frozen backbone: in ONNX Runtime for int8, which needs no torch, or else in torch."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from attrbank.core.messages import needs_extra
from attrbank.execution.workers import batched, threaded_map
from attrbank.extraction.features import stored_form
from attrbank.extraction.staging import Arrays
from attrbank.settings.schema import RunSettings
from attrbank.store.records import INT8_TOWER, SPEC, NetworkSpec
from attrbank.store.result import Result

# From uint8 images (B, H, W, 3) to their features in batches, in the form in which they are stored.
Encoder = Callable[[np.ndarray], list[Arrays]]

_turn = threading.Lock()  # a process loads the backbone once, and its tasks take turns with it


@dataclass(frozen=True)
class FrozenPass:
    """All that a worker needs to pass images through a backbone."""

    backbone: Result
    pixels: Path
    run: RunSettings  # with its precision chosen

    def describe(self) -> str:
        """Return where and in which precision it runs."""
        if self.run.precision == "int8":
            return "cpu, in int8"
        with needs_extra("The pass through a frozen backbone"):
            from attrbank.network.device import choose_device, describe_device, half_type
        device = choose_device(self.run.device)
        return describe_device(device, half_type(self.run.precision, device))

    def features(self, images: np.ndarray) -> Arrays:
        """Return the features of these rows of the pixels, in the form in which they are stored."""
        with _turn:
            parts = _encoder(self.backbone.location, self.run)(np.load(self.pixels, mmap_mode="r")[images])
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def release(self) -> None:
        """Free the backbone that this process has loaded."""
        _encoder.cache_clear()
        if self.run.precision != "int8":
            from attrbank.network.device import release_memory

            release_memory()


@lru_cache(1)
def _encoder(location: str, run: RunSettings) -> Encoder:
    _encoder.cache_clear()  # or memory would hold the one before while this one loads
    if run.precision == "int8":
        return _Int8Encoder(Result.open(location))
    from attrbank.extraction.torch_pass import TorchEncoder

    return TorchEncoder(Result.open(location), run)


class _Int8Encoder:
    def __init__(self, backbone: Result) -> None:
        with needs_extra("The pass in int8", "onnx"):
            from attrbank.network.runtime import Int8Tower, usable_threads
        self.spec, self.threads = backbone.read_json(SPEC, NetworkSpec), usable_threads()
        self.tower = Int8Tower(backbone.checked_path(INT8_TOWER))

    def __call__(self, pixels: np.ndarray) -> list[Arrays]:
        # Each thread also rounds its own image's patches for storage, so that no core waits for that.
        return list(threaded_map(self._features, batched(pixels, 1), self.threads))

    def _features(self, pixels: np.ndarray) -> Arrays:
        pooled, patches = self.tower.pooled_and_patches(pixels)
        if self.spec.flip_average:
            pooled = (pooled + self.tower.pooled_and_patches(pixels[:, :, ::-1])[0]) / 2
        return stored_form(pooled, patches if any(self.spec.grid) else None)
