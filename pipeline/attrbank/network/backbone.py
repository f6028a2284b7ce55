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


def patch_size(backbone: nn.Module) -> tuple[int, int]:
    """The height and width of the patches that its first convolution cuts, or 1 and 1 if that pads or overlaps."""
    first = next((module for module in backbone.modules() if isinstance(module, nn.Conv2d)), None)
    if type(first) is not nn.Conv2d or first.kernel_size != first.stride or any(first.padding):
        return 1, 1
    return first.stride[0], first.stride[1]


def layers_of(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """The parameters by depth, as timm groups them: the stem, then each block."""
    matcher = getattr(backbone, "group_matcher", None)
    if matcher is None:
        return [list(backbone.parameters())]
    groups = timm.models.group_parameters(backbone, matcher(coarse=False), return_values=True)
    return [groups[depth] for depth in sorted(groups)]


def freeze_layers(backbone: nn.Module, count: int) -> str:
    """Stop the gradient of these first layers, which saves two thirds of their cost. Gives what they are, in words."""
    layers = layers_of(backbone)
    if count > len(layers):
        raise AttrbankError(f"stage1.frozen_layers is {count}, but this backbone has {len(layers)} layers.")
    frozen = [parameter for layer in layers[:count] for parameter in layer]
    if not frozen:
        return ""
    for parameter in frozen:
        parameter.requires_grad_(False)
    last = next(name for name, parameter in backbone.named_parameters() if parameter is frozen[-1])
    share = sum(map(torch.numel, frozen)) / sum(map(torch.numel, backbone.parameters()))
    norms = len(_frozen_norms(backbone))
    statistics = f", and the statistics of {norms} batch norms" if norms else ""
    return f"{count} of the backbone's {len(layers)} layers, up to {last}: {share:.0%} of its weights{statistics}"


def hold_frozen_norms(backbone: nn.Module) -> None:
    """Call after `train()`: a batch norm's running statistics move without any gradient."""
    for norm in _frozen_norms(backbone):
        norm.eval()


def _frozen_norms(backbone: nn.Module) -> list[nn.Module]:
    norms = [module for module in backbone.modules() if getattr(module, "running_mean", None) is not None]
    return [norm for norm in norms if [each.requires_grad for each in norm.parameters()][:1] == [False]]
