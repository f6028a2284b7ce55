"""Feature sources that need no torch: any features under a linear probe, and a frozen model's."""

from collections.abc import Callable
from functools import partial

import numpy as np
from safetensors import safe_open

from attrbank.bank.builder import FeatureSource
from attrbank.bank.format import Quantiser
from attrbank.bank.writer import ArrayWriter
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import batched
from attrbank.heads.embedding import blocks
from attrbank.heads.logistic import Probe, probe_sample, refit_units
from attrbank.store.records import FEATURES, SPEC, NetworkSpec
from attrbank.store.result import Result

BATCH_NORM_EPSILON = 1e-5  # torch's

IMAGES_AT_ONCE = 4096


class Projection:
    """Reads one attribute's weights at a time, so that it is small to send to a worker."""

    def __init__(self, model: Result) -> None:
        self.spec = model.read_json(SPEC, NetworkSpec)
        self.path = model.checked_path(self.spec.own_file)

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


class ProbedSource(FeatureSource):
    """A subclass needs only `dim` and `features`."""

    logits: np.ndarray | None = None  # of the model that made the features, which then take the probe's place

    def stage1(self, dataset: Dataset, seed: int) -> dict[str, np.ndarray]:
        assert dataset.split is not None
        labels, split = dataset.labels, dataset.split
        if self.is_shared:
            return probe_arrays(partial(self.features, 0), labels, split, seed, self.logits)
        parts = []
        for k in range(labels.shape[1]):
            logits = None if self.logits is None else self.logits[:, [k]]
            parts.append(probe_arrays(partial(self.features, k), labels[:, [k]], split, seed, logits))
        return {name: np.concatenate([part[name] for part in parts], axis=int(name == "logits")) for name in parts[0]}

    def quantiser(self, dataset: Dataset, dtype: str) -> Quantiser:
        low = np.full((len(dataset.attributes), self.dim), np.inf, np.float32)
        high = -low
        for attribute in range(1 if self.is_shared else len(low)):
            rows = slice(None) if self.is_shared else slice(attribute, attribute + 1)
            for images in batched(dataset.indices("train"), IMAGES_AT_ONCE):
                features = self.features(attribute, images)
                low[rows] = np.minimum(low[rows], features.min(axis=0))
                high[rows] = np.maximum(high[rows], features.max(axis=0))
        return Quantiser.spanning(low, high, dtype)


def probe_arrays(
    features: Callable[[np.ndarray], np.ndarray],
    labels: np.ndarray,
    split: np.ndarray,
    seed: int,
    logits: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """The arrays of a bank's `stage1` group: the units of a refit, and `logits` or else a probe and its logits."""
    sample = probe_sample(split, seed)
    if logits is not None:
        centre, std = refit_units(features(sample), labels[sample])
        return {"centre": centre, "std": std, "logits": logits}
    probe = Probe.fit(features(sample), labels[sample])
    parts = batched(np.arange(len(labels)), IMAGES_AT_ONCE)
    logits = np.concatenate([probe.logits(features(images)) for images in parts])
    weight, bias = probe.parameters[:, :-1], probe.parameters[:, -1]
    return {"centre": probe.centre, "std": probe.spread, "weight": weight, "bias": bias, "logits": logits}


class FrozenSource(ProbedSource):
    def __init__(self, model: Result) -> None:
        projection = Projection(model)
        self.backbone, self.dim = model.manifest.digest, projection.spec.feature_dim
        self.pooled = np.load(model.checked_path(FEATURES), mmap_mode="r")
        self.shared = np.concatenate([projection.features(0, self.pooled[part]) for part in blocks(len(self.pooled))])

    def features(self, attribute: int, images: np.ndarray) -> np.ndarray:
        return self.shared[images]

    def write_images(self, writer: ArrayWriter, count: int) -> None:
        writer.float16("images/pooled", self.pooled.shape, self.pooled.__getitem__)
        writer.array("images/shared", self.shared)
