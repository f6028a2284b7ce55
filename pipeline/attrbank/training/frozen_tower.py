"""The tower of a method that trains no backbone."""

import torch
from msgspec.structs import replace as with_fields

from attrbank.data.dataset import Dataset
from attrbank.network.factory import describe_network
from attrbank.network.tower import Tower
from attrbank.settings.schema import Settings
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import initial_network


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
