"""The tower of a method that trains no backbone."""

import torch
from msgspec.structs import replace as with_fields

from attrbank.data.check import check_patches
from attrbank.data.dataset import Dataset
from attrbank.network.factory import describe_network
from attrbank.network.tower import Tower, patch_size
from attrbank.settings.schema import STRIPED_POOLINGS, Settings
from attrbank.training.feasibility import check_input_sizes
from attrbank.training.fit import initial_network


def frozen_tower(dataset: Dataset, settings: Settings, keeps_patches: bool) -> Tower:
    """Return the tower that the settings name. Its widths are measured on its own backbone, which is built once."""
    model = settings.model
    plain = describe_network(with_fields(model, pooling="backbone", feature_dim=1), dataset.attributes)
    if model.pooling not in STRIPED_POOLINGS:  # measuring stripes checks the size too
        check_input_sizes(plain, with_fields(settings.stage1, early_size=None))
    backbone = initial_network(with_fields(plain, projection="shared"), settings, dataset, False).backbone.eval()
    check_patches(model.backbone, patch_size(backbone), model.height, model.width, "model.height and model.width")
    spec = with_fields(describe_network(model, [], backbone), projection="none", feature_dim=1)
    tower = Tower(spec, backbone).eval()
    if keeps_patches:
        with torch.no_grad():
            _, rows, columns, dim = tower.pooled_and_patches(torch.zeros(1, spec.height, spec.width, 3))[1].shape
        tower.spec = with_fields(spec, grid=(rows, columns), feature_dim=dim)
    return tower
