"""Backbone, projection to one feature per attribute, and linear classifiers."""

import pickle
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from attrbank.data.windows import window_weights
from attrbank.errors import AttrbankError
from attrbank.model_spec import SPEC, WEIGHTS, NetworkSpec
from attrbank.settings.schema import ModelSettings
from attrbank.store.files import write_json
from attrbank.store.result import Result
from attrbank.training.backbone import create_backbone
from attrbank.training.batches import upload


class Network(nn.Module):
    mean: Tensor
    std: Tensor
    backbone: Any
    half_type: torch.dtype | None = None  # what the backbone computes in; all after it stays float32

    def __init__(self, spec: NetworkSpec, backbone: nn.Module) -> None:
        super().__init__()
        self.spec, self.backbone = spec, backbone
        count, dim = len(spec.attributes), spec.feature_dim
        self.projection = nn.Linear(spec.pooled_dim, count * dim)
        self.activation = (
            nn.Sequential(nn.BatchNorm1d(count * dim), nn.ReLU()) if spec.projection == "bn-relu" else nn.Identity()
        )
        self.weight = nn.Parameter(torch.empty(count, dim).uniform_(-(dim**-0.5), dim**-0.5))
        self.bias = nn.Parameter(torch.zeros(count))
        self.register_buffer("mean", 255 * torch.tensor(spec.mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std), persistent=False)

    def normalised(self, pixels: Tensor) -> Tensor:
        """Pixels of shape (B, H, W, 3) in 0 to 255 as the backbone's input, which is then channels-last."""
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)

    def pooled(self, pixels: Tensor) -> Tensor:
        """The pooled feature of each image as it is given, which is what training sees."""
        with self._autocast():
            return self._pool(self.backbone.forward_features(self.normalised(pixels))).float()

    def pooled_and_maps(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        """What inference sees: the pooled feature, and the maps (B, D, h, w) of these layers, counted back from -1."""
        pooled, maps = self._one_view(pixels, layers)
        if self.spec.flip_average:
            pooled = (pooled + self.pooled(pixels.flip(2))) / 2
        return pooled, maps

    def _one_view(self, pixels: Tensor, layers: Sequence[int]) -> tuple[Tensor, dict[int, Tensor]]:
        if not layers:
            return self.pooled(pixels), {}
        backbone = self.backbone
        if not hasattr(backbone, "forward_intermediates"):
            raise AttrbankError(
                f"timm gives no feature maps for {self.spec.backbone}. Use stage2.window_features=histograms."
            )
        with self._autocast():
            last, maps = backbone.forward_intermediates(self.normalised(pixels), output_fmt="NCHW")
            pooled = self._pool(last).float()
        if min(layers) < -len(maps):
            raise AttrbankError(
                f"stage2.window_layer is {min(layers)}, but {self.spec.backbone} has {len(maps)} feature maps."
            )
        return pooled, {layer: maps[layer].float() for layer in layers}

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half_type) if self.half_type else nullcontext()

    def _pool(self, last: Tensor) -> Tensor:
        if self.spec.pooling == "backbone":
            return self.backbone.forward_head(last)
        return torch.cat([last[:, 0], last[:, self.backbone.num_prefix_tokens :].mean(dim=1)], dim=1)

    def features(self, pooled: Tensor) -> Tensor:
        """One feature per attribute, shape (B, C, M)."""
        return self.activation(self.projection(pooled)).unflatten(1, self.weight.shape)

    def logits(self, features: Tensor) -> Tensor:
        return (features * self.weight).sum(dim=2) + self.bias

    def forward(self, pixels: Tensor) -> Tensor:
        return self.logits(self.features(self.pooled(pixels)))

    @property
    def device(self) -> torch.device:
        return self.weight.device

    @torch.no_grad()
    def folded_projection(self) -> tuple[Tensor, Tensor]:
        """The projection in eval mode as one affine map before any ReLU: weight (C, M, pooled) and bias (C, M)."""
        weight, bias = self.projection.weight, self.projection.bias
        if isinstance(self.activation, nn.Sequential):
            norm: Any = self.activation[0]
            weight, bias = torch.nn.utils.fuse_linear_bn_weights(
                weight, bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
        return weight.detach().unflatten(0, self.weight.shape), bias.detach().unflatten(0, self.weight.shape)


def pooled_windows(feature_map: Tensor, boxes: np.ndarray) -> Tensor:
    """A map (B, D, h, w) averaged over boxes (windows, 4) or (B, windows, 4), to shape (B, windows, D)."""
    weights = upload(window_weights(boxes, *feature_map.shape[2:]), feature_map.device)
    return weights @ feature_map.flatten(2).transpose(1, 2)


def describe_network(settings: ModelSettings, attributes: list[str]) -> NetworkSpec:
    """Ask timm for the backbone's width and preprocessing, without allocating or downloading weights."""
    backbone: Any = create_backbone(settings.backbone, settings.height, settings.width, device="meta")
    preprocessing = timm.data.resolve_model_data_config(backbone)
    pooled_dim = getattr(backbone, "head_hidden_size", None) or backbone.num_features
    if settings.pooling == "token+patches":
        if getattr(backbone, "global_pool", None) != "token" or not hasattr(backbone, "num_prefix_tokens"):
            raise AttrbankError(
                f"model.pooling=token+patches needs a class token, and {settings.backbone} pools by none."
            )
        pooled_dim = 2 * backbone.num_features
    return NetworkSpec(
        backbone=settings.backbone,
        height=settings.height,
        width=settings.width,
        mean=list(preprocessing["mean"]),
        std=list(preprocessing["std"]),
        pooled_dim=pooled_dim,
        feature_dim=settings.feature_dim or pooled_dim,
        projection=settings.projection,
        attributes=attributes,
        pooling=settings.pooling,
        flip_average=settings.flip_average,
    )


def blank_network(spec: NetworkSpec, device: str = "cpu", any_size: bool = False) -> Network:
    """A network with random weights."""
    backbone = create_backbone(spec.backbone, spec.height, spec.width, device, any_size)
    with torch.device(device):
        return Network(spec, backbone)


def pretrained_network(spec: NetworkSpec, settings: ModelSettings, any_size: bool = False) -> Network:
    """A network whose backbone starts as the settings say: from a local file, timm's download or random weights."""
    if not (settings.weights or settings.pretrained):
        return blank_network(spec, any_size=any_size)
    overlay = {"file": str(Path(settings.weights).expanduser())} if settings.weights else None
    try:
        backbone = create_backbone(
            spec.backbone, spec.height, spec.width, any_size=any_size, pretrained=True, pretrained_cfg_overlay=overlay
        )
    except (OSError, RuntimeError, ValueError, KeyError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        reason = str(error).strip()[:600]
        if settings.weights:
            raise AttrbankError(f"model.weights: {settings.weights} does not fit {spec.backbone}. {reason}") from error
        raise AttrbankError(
            f"Cannot download the pretrained weights of {spec.backbone}: {reason}\n"
            "Give a local file with --set model.weights=FILE, or start at random with --set model.pretrained=false."
        ) from error
    return Network(spec, backbone)


def save_network(network: Network, folder: Path) -> None:
    (folder / WEIGHTS).write_bytes(tensor_bytes(network.state_dict()))
    write_json(folder / SPEC, network.spec)


def load_network(model: Result) -> Network:
    spec = model.read_json(SPEC, NetworkSpec)
    try:
        network = blank_network(spec)
        network.load_state_dict(load(model.read(WEIGHTS)))
    except (RuntimeError, SafetensorError) as error:
        raise model.damaged(f"its weights do not fit timm {timm.__version__}'s network ({error})") from error
    return network.eval()


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    # Copies, since safetensors refuses channels-last and tied tensors.
    return save({name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()})
