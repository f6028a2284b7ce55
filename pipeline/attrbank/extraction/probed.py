"""Features that no label has shaped. A linear probe on them stands as stage 1."""

from collections.abc import Callable
from functools import partial

import numpy as np

from attrbank.bank.builder import FeatureSource
from attrbank.bank.format import Quantiser
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import batched
from attrbank.heads.logistic import Probe, probe_sample, refit_units

IMAGES_AT_ONCE = 4096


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
