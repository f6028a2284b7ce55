"""A tower: timm's backbone with its preprocessing and pooling. It knows nothing of attributes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np
import timm
import torch
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError, nearest
from attrbank.data.windows import window_weights
from attrbank.network.batches import upload
from attrbank.network.regions import region_embeddings
from attrbank.settings.schema import STRIPED_POOLINGS
from attrbank.store.records import NetworkSpec

T = TypeVar("T")

STRIPES = 3
FEW_MAPS = 6  # a convolutional network has a map for each stage, and a transformer one for each block


def create_backbone(
    name: str, height: int, width: int, device: str = "cpu", any_size: bool = False, **options: Any
) -> nn.Module:
    """Create a timm model without a classifier. `any_size` lets a ViT resample its position embedding."""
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
    if device == "meta" and timm.models.is_model_in_modules(name, ["vision_transformer"]):
        options["weight_init"] = "skip"  # which is slow even where there are no values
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
    """Return the size of the patches that the first convolution cuts, or (1, 1) if it pads or overlaps."""
    first = next((module for module in backbone.modules() if isinstance(module, nn.Conv2d)), None)
    if type(first) is not nn.Conv2d or first.kernel_size != first.stride or any(first.padding):
        return 1, 1
    return first.stride[0], first.stride[1]


def layers_of(backbone: nn.Module) -> list[list[nn.Parameter]]:
    """Return the parameters by depth, as timm groups them: the stem, then each block."""
    matcher = getattr(backbone, "group_matcher", None)
    if matcher is None:
        return [list(backbone.parameters())]
    groups = timm.models.group_parameters(backbone, matcher(coarse=False), return_values=True)
    return [groups[depth] for depth in sorted(groups)]


def freeze_layers(backbone: nn.Module, count: int) -> str:
    """Freeze the first layers, which saves two thirds of their cost, and return a description of them."""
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
    """Put frozen batch norms back in eval mode after `train()`: their statistics move without a gradient."""
    for norm in _frozen_norms(backbone):
        norm.eval()


def _frozen_norms(backbone: nn.Module) -> list[nn.Module]:
    norms = [module for module in backbone.modules() if getattr(module, "running_mean", None) is not None]
    return [norm for norm in norms if [each.requires_grad for each in norm.parameters()][:1] == [False]]


def striped_features(backbone: Any, images: Tensor, pooling: str) -> tuple[Tensor, Tensor | None]:
    """Return the pooled feature followed by two feature maps' means over horizontal stripes, and the last map.

    With `regions` pooling, the embeddings of the regions follow those.
    """
    if not hasattr(backbone, "forward_intermediates"):
        return backbone(images).float(), None
    last, maps = backbone.forward_intermediates(images, norm=True, output_fmt="NCHW")
    if pooling == "regions":
        whole, *regions = region_embeddings(backbone, last, maps[-1].shape[2:]).float().unbind(1)
    else:
        whole, regions = backbone.forward_head(last).float(), []
    return torch.cat([whole, _stripes(earlier_map(maps)), _stripes(maps[-1]), *regions], dim=1), maps[-1]


def earlier_map(maps: Sequence[T]) -> T:
    """Return the second map to take stripes of, which has colours and textures that the last one drops."""
    return maps[len(maps) // 2 - 1] if len(maps) > FEW_MAPS else maps[-min(2, len(maps))]


def stripe_weights(rows: int) -> np.ndarray:
    """Return each row's share of each stripe, shape (stripes, rows). Stripes tell a hat from shoes."""
    boxes = np.array([(0, row / STRIPES, 1, (row + 1) / STRIPES) for row in range(STRIPES)], np.float32)
    return window_weights(boxes, rows, 1)


def _stripes(feature_map: Tensor) -> Tensor:
    """Average a map (B, D, h, w) over each stripe by area, to shape (B, stripes × D)."""
    weights = upload(stripe_weights(feature_map.shape[2]), feature_map.device)
    with torch.autocast(feature_map.device.type, enabled=False):
        return (weights @ feature_map.float().mean(dim=3).transpose(1, 2)).flatten(1)


class Encoded(NamedTuple):
    """All that a bank or a head takes from a network, for B images and C attributes."""

    pooled: Tensor  # (B, D)
    features: Tensor  # (B, C, M)
    logits: Tensor  # (B, C), of stage 1
    maps: dict[int, Tensor]  # (B, D, h, w), of the layers that were asked for
    heat_maps: Tensor | None = None  # (B, C, h, w), where the network has queries
    patches: Tensor | None = None  # (B, h × w, D), standardised, where those are all that it has


class Tower(nn.Module):
    mean: Tensor
    std: Tensor
    backbone: Any
    half_type: torch.dtype | None = None  # what the backbone computes in; all after it stays float32
    # Where it is set, this stands for the backbone: from uint8 pixels to pooled features and patches (B, P, D).
    in_int8: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None

    def __init__(self, spec: NetworkSpec, backbone: nn.Module) -> None:
        super().__init__()
        self.spec, self.backbone = spec, backbone
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def towers(self) -> "list[Tower]":
        """Itself. A joined network has several."""
        return [self]

    def normalised(self, pixels: Tensor) -> Tensor:
        """Normalise pixels (B, H, W, 3) in 0 to 255 to the backbone's input, channels-last but on MPS."""
        planes = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        return planes.contiguous() if planes.device.type == "mps" else planes

    def pooled(self, pixels: Tensor) -> Tensor:
        """Return the pooled feature of each image as it is, which is what training sees."""
        if self.in_int8:
            return self._through_int8(pixels)[0]
        with self._autocast():
            if self.spec.pooling in STRIPED_POOLINGS:
                return striped_features(self.backbone, self.normalised(pixels), self.spec.pooling)[0]
            return self._pool(self.backbone.forward_features(self.normalised(pixels))).float()

    def pooled_and_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the striped feature, and the cells of the last map, shape (B, h, w, D)."""
        if self.in_int8:
            pooled, patches = self._through_int8(pixels)
            return pooled, patches.unflatten(1, self.spec.grid)
        with self._autocast():
            pooled, last = striped_features(self.backbone, self.normalised(pixels), self.spec.pooling)
        if last is None:
            raise AttrbankError(f"timm has no feature maps for {self.spec.backbone}, so there are no patches to query.")
        return pooled, last.float().permute(0, 2, 3, 1)

    def pooled_and_maps(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """Return what inference sees: the pooled feature, and the maps (B, D, h, w) of layers counted from -1."""
        pooled, maps = self._one_view(pixels, layers)
        if self.spec.flip_average:
            pooled = (pooled + self.pooled(pixels.float().flip(2))) / 2  # TensorRT slices no uint8
        return pooled, maps

    def _one_view(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        if not layers:
            return self.pooled(pixels), {}
        backbone = self.backbone
        if not hasattr(backbone, "forward_intermediates"):
            raise AttrbankError(
                f"timm has no feature maps for {self.spec.backbone}. Use stage2.window_features=histograms."
            )
        with self._autocast():
            last, maps = backbone.forward_intermediates(self.normalised(pixels), output_fmt="NCHW")
            pooled = self.pooled(pixels) if self.spec.pooling in STRIPED_POOLINGS else self._pool(last).float()
        if min(layers) < -len(maps):
            raise AttrbankError(
                f"stage2.window_layer is {min(layers)}, but {self.spec.backbone} has {len(maps)} feature maps."
            )
        return pooled, {layer: maps[layer].float() for layer in layers}

    def _through_int8(self, pixels: Tensor) -> list[Tensor]:
        assert self.in_int8
        return [upload(array, self.device) for array in self.in_int8(pixels.to("cpu", torch.uint8).numpy())]

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half_type) if self.half_type else nullcontext()

    def _pool(self, last: Tensor) -> Tensor:
        if self.spec.pooling == "backbone":
            return self.backbone.forward_head(last)
        return torch.cat([last[:, 0], last[:, self.backbone.num_prefix_tokens :].mean(dim=1)], dim=1)
