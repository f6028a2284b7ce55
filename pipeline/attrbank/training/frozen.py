"""`stage1.method=frozen`: a model whose backbone stays as it is.

The projection uses no label, so that a bank can be relabelled to what a fresh run would give.
"""

from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields
from safetensors.numpy import save

from attrbank.bank.features import Features
from attrbank.bank.plan import at_most
from attrbank.data.dataset import Dataset
from attrbank.heads.logistic import SAMPLE, fit_probe, linear, probe_sample, whitening
from attrbank.settings.schema import Settings
from attrbank.store.files import write_json
from attrbank.store.records import FEATURES, HISTORY, PROJECTION, SPEC, WEIGHTS

IMAGES_PER_DIMENSION = 4  # with fewer, the last axes are noise that a classifier would learn


def fit_frozen(features: Features, dataset: Dataset, settings: Settings, output: Path) -> None:
    """Fit a projection and a probe on the pooled features, and save them with the features' tower as a model."""
    pooled = features.mapped_pooled(output / FEATURES)
    spec = with_fields(features.spec, projection="shared", attributes=dataset.attributes, has_projection_file=True)
    assert dataset.split is not None
    sample = at_most(dataset.indices("train"), SAMPLE, [settings.stage1.seed])
    width = min(settings.model.feature_dim or spec.pooled_dim, max(len(sample) // IMAGES_PER_DIMENSION, 1))
    projection = whitening(pooled[sample].astype(np.float32), width, power=0.5)
    sample = probe_sample(dataset.split)
    probe = fit_probe(linear(projection, pooled[sample].astype(np.float32)), dataset.labels[sample])

    tensors = {"projection.weight": projection[:, :-1], "projection.bias": projection[:, -1]}
    tensors |= {"weight": probe[:, :-1], "bias": probe[:, -1]}
    (output / PROJECTION).write_bytes(
        save({name: np.ascontiguousarray(each, np.float32) for name, each in tensors.items()})
    )
    features.result.share(WEIGHTS, output / WEIGHTS)
    write_json(output / SPEC, with_fields(spec, feature_dim=len(projection)))
    write_json(output / HISTORY, [])
