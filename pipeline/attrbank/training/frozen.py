"""`stage1.method=frozen`: a model whose backbone stays as it is.

The projection uses no label, so that a bank can be relabelled to what a fresh run would give.
"""

from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import at_most
from attrbank.data.dataset import Dataset
from attrbank.heads.logistic import SAMPLE, fit_probe, linear, probe_sample, whitening
from attrbank.network.factory import describe_network, save_network
from attrbank.network.network import Network
from attrbank.network.tower import Tower
from attrbank.settings.schema import Settings
from attrbank.store.files import write_json
from attrbank.store.records import HISTORY
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import initial_network

IMAGES_PER_DIMENSION = 4  # with fewer, the last axes are noise that a classifier would learn


def frozen_tower(dataset: Dataset, settings: Settings, keeps_patches: bool) -> Tower:
    """The tower that the settings name."""
    spec = with_fields(describe_network(settings.model, dataset.attributes), projection="shared", feature_dim=1)
    check_input_sizes(spec, with_fields(settings.stage1, early_size=None))
    backbone = initial_network(spec, settings, dataset, resuming=False).backbone
    tower = Tower(with_fields(spec, projection="none", attributes=[]), backbone).eval()
    if keeps_patches:
        with torch.no_grad():
            _, rows, columns, dim = tower.pooled_and_patches(torch.zeros(1, spec.height, spec.width, 3))[1].shape
        tower.spec = with_fields(tower.spec, grid=(rows, columns), feature_dim=dim)
    return tower


def fit_frozen(tower: Tower, pooled: np.ndarray, dataset: Dataset, settings: Settings, output: Path) -> None:
    """Fit a projection and a probe on the tower's `pooled` features, and save the model."""
    spec = with_fields(tower.spec, projection="shared", attributes=dataset.attributes)
    assert dataset.split is not None
    sample = at_most(dataset.indices("train"), SAMPLE, [settings.stage1.seed])
    width = min(settings.model.feature_dim or spec.pooled_dim, max(len(sample) // IMAGES_PER_DIMENSION, 1))
    projection = whitening(pooled[sample].astype(np.float32), width, power=0.5)
    sample = probe_sample(dataset.split)
    probe = fit_probe(linear(projection, pooled[sample].astype(np.float32)), dataset.labels[sample])

    fitted = Network(with_fields(spec, feature_dim=len(projection)), tower.backbone)
    tensors = {"projection.weight": projection[:, :-1], "projection.bias": projection[:, -1]}
    tensors |= {"weight": probe[:, :-1], "bias": probe[:, -1]}
    fitted.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()}, strict=False)
    save_network(fitted, output)
    write_json(output / HISTORY, [])
