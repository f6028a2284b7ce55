"""Describing, creating, saving and loading a network."""

import pickle
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.network.backbone import create_backbone, striped_features
from attrbank.network.network import Network
from attrbank.network.weights import load_backbone_weights
from attrbank.settings.schema import ModelSettings
from attrbank.store.files import write_json
from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Result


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
    if settings.pooling == "stripes":
        pooled_dim = _striped_width(settings)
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


@torch.no_grad()
def _striped_width(settings: ModelSettings) -> int:
    """timm declares the widths of its maps in several ways, so one image is passed through."""
    with torch.random.fork_rng(devices=[]):
        backbone = create_backbone(settings.backbone, settings.height, settings.width).eval()
    if not hasattr(backbone, "forward_intermediates"):
        log.warning(
            f"timm gives no feature maps for {settings.backbone}, so its pooled feature stands without stripes."
        )
    try:
        return striped_features(backbone, torch.zeros(1, 3, settings.height, settings.width)).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise AttrbankError(
            f"{settings.backbone} cannot take images of {settings.height} × {settings.width}: {error}. "
            "Change model.height and model.width."
        ) from error


def blank_network(spec: NetworkSpec, device: str = "cpu", any_size: bool = False) -> Network:
    """A network with random weights."""
    backbone = create_backbone(spec.backbone, spec.height, spec.width, device, any_size)
    with torch.device(device):
        return Network(spec, backbone)


def pretrained_network(spec: NetworkSpec, settings: ModelSettings, any_size: bool = False) -> Network:
    """A network whose backbone starts as the settings say: from a local file, timm's download or random weights."""
    if settings.weights or not settings.pretrained:
        network = blank_network(spec, any_size=any_size)
        if settings.weights:
            load_backbone_weights(network.backbone, spec.backbone, Path(settings.weights).expanduser())
        return network
    try:
        backbone = create_backbone(spec.backbone, spec.height, spec.width, any_size=any_size, pretrained=True)
    except (OSError, RuntimeError, ValueError, KeyError, SafetensorError, pickle.UnpicklingError, EOFError) as error:
        reason = str(error).strip()[:600]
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
