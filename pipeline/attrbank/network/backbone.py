"""What attrbank asks of timm: a backbone by name, and its layers in order."""

from typing import Any

import timm
import torch
from torch import nn

from attrbank.core.errors import AttrbankError, nearest


def create_backbone(
    name: str, height: int, width: int, device: str = "cpu", any_size: bool = False, **options: Any
) -> nn.Module:
    """`any_size` lets a vision transformer take other sizes too, by resampling its position embedding."""
    # Only timm's own architectures: a name such as hf-hub:... in a stranger's export must not fetch anything.
    if ":" in name or not timm.is_model(name):
        raise AttrbankError(f"model.backbone: timm has no {name}.{nearest(name, timm.list_models())}")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        known = ", ".join(timm.list_pretrained(name.partition(".")[0] + ".*"))
        raise AttrbankError(f"model.backbone: timm has no {name}. It has: {known}.") from error
    if config is not None and config.fixed_input_size:
        options["img_size"] = (height, width)
        if any_size:
            options["dynamic_img_size"] = True
    try:
        with torch.device(device):
            return timm.create_model(name, num_classes=0, **options)
    except TypeError as error:
        if "dynamic_img_size" not in str(error):
            raise
        raise AttrbankError(f"{name} takes one input size only. Drop stage1.early_size and early_epochs.") from error
    except (NotImplementedError, RuntimeError):
        if device != "meta":
            raise
        return timm.create_model(name, num_classes=0, **options).to("meta")  # a few read values as they are built


def layers_of(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """The parameters by depth, as timm groups them: the stem, then each block."""
    matcher = getattr(backbone, "group_matcher", None)
    if matcher is None:
        return [list(backbone.parameters())]
    groups = timm.models.group_parameters(backbone, matcher(coarse=False), return_values=True)
    return [groups[depth] for depth in sorted(groups)]


def freeze_layers(backbone: nn.Module, count: int) -> None:
    """No gradient is then computed for these first layers, which saves two thirds of their cost."""
    layers = layers_of(backbone)
    if count > len(layers):
        raise AttrbankError(f"stage1.frozen_layers is {count}, but this backbone has {len(layers)} layers.")
    for layer in layers[:count]:
        for parameter in layer:
            parameter.requires_grad_(False)
