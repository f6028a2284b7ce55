"""Describing, creating, saving and loading a network, from a stored model or from a user's file of weights."""

import inspect
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, TypeVar

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load, load_file, save, save_file
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.core.text import is_url
from attrbank.network.download import DUAL_ENCODERS, weights_file, weights_licence
from attrbank.network.joined import AnyNetwork, JoinedNetwork
from attrbank.network.network import Network
from attrbank.network.queries import QueryNetwork
from attrbank.network.tower import Tower, create_backbone, striped_features
from attrbank.settings.schema import STRIPED_POOLINGS, ModelSettings
from attrbank.store.files import write_json
from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Result

T = TypeVar("T", bound=Tower)

LEAST_SHARE = 0.95  # of the backbone's tensors that must be found, and of the file's that must be used
WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")
COUNTER = "num_batches_tracked"
_UNREADABLE = (SafetensorError, UnpicklingError, RuntimeError, EOFError, AttributeError, KeyError, IsADirectoryError)
FOREIGN_NAMES = {
    "Hugging Face transformers": ("embeddings.", "embedder."),
    "torchvision": ("features.0.", "encoder.layers.encoder_layer_"),
}


def describe_network(settings: ModelSettings, attributes: list[str], built: nn.Module | None = None) -> NetworkSpec:
    """Ask timm for the backbone's width and preprocessing, with no download. One that is `built` already saves time."""
    backbone: Any = (
        create_backbone(settings.backbone, settings.height, settings.width, "meta") if built is None else built
    )
    preprocessing = timm.data.resolve_model_data_config(backbone)
    pooled_dim = getattr(backbone, "head_hidden_size", None) or backbone.num_features
    if settings.pooling == "token+patches":
        if getattr(backbone, "global_pool", None) != "token" or not hasattr(backbone, "num_prefix_tokens"):
            raise AttrbankError(
                f"model.pooling=token+patches needs a class token, and {settings.backbone} pools by none."
            )
        pooled_dim = 2 * backbone.num_features
    if settings.pooling in STRIPED_POOLINGS:
        pooled_dim = _striped_width(settings, built)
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
        licence=weights_licence(settings.backbone) if settings.pretrained and not settings.weights else None,
    )


@torch.no_grad()
def _striped_width(settings: ModelSettings, backbone: nn.Module | None) -> int:
    """Measure the feature's width on one image, since timm declares those of its maps in several ways."""
    if backbone is None:
        with torch.random.fork_rng(devices=[]):
            backbone = create_backbone(settings.backbone, settings.height, settings.width).eval()
    if not hasattr(backbone, "forward_intermediates"):
        if settings.pooling == "regions":
            raise AttrbankError(f"timm has no feature maps for {settings.backbone}, so it has no regions to pool.")
        log.warning(f"timm has no feature maps for {settings.backbone}, so its pooled feature stands without stripes.")
    try:
        images = torch.zeros(1, 3, settings.height, settings.width)
        return striped_features(backbone, images, settings.pooling)[0].shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise AttrbankError(
            f"{settings.backbone} cannot take images of {settings.height} × {settings.width}: {error}. "
            "Change model.height and model.width."
        ) from error


def blank_network(spec: NetworkSpec, device: str = "cpu", any_size: bool = False) -> Network:
    """Create a network with random weights."""
    backbone = create_backbone(spec.backbone, spec.height, spec.width, device, any_size)
    with torch.device(device):
        return Network(spec, backbone)


def pretrained_network(spec: NetworkSpec, settings: ModelSettings, any_size: bool = False) -> Network:
    """Create a network whose backbone starts from a local file, timm's download or random weights."""
    if settings.weights or not settings.pretrained:
        network = blank_network(spec, any_size=any_size)
        if settings.weights:
            _load_backbone_weights(network.backbone, spec.backbone, Path(settings.weights).expanduser())
        return network
    advice = "Give a local file with --set model.weights=FILE, or start at random with --set model.pretrained=false."
    try:
        file = weights_file(spec.backbone)
        path = file.path() if file else None
    except AttrbankError as error:
        raise AttrbankError(f"{error}\n{advice}") from error
    try:
        return Network(spec, _pretrained_backbone(spec, path, any_size))
    except (OSError, RuntimeError, ValueError, KeyError, SafetensorError, UnpicklingError, EOFError) as error:
        reason = str(error).strip()[:600]
        raise AttrbankError(f"Cannot download or load the weights of {spec.backbone}: {reason}\n{advice}") from error


def _pretrained_backbone(spec: NetworkSpec, path: Path | None, any_size: bool) -> nn.Module:
    """Load the hub's file at `path`. Without one, timm downloads the weights from their authors' address."""
    create = partial(create_backbone, spec.backbone, spec.height, spec.width, any_size=any_size)
    if spec.backbone in DUAL_ENCODERS:
        backbone = create(device="meta")  # drawing random weights would take longer than reading the real ones
        backbone.load_state_dict(_convert_names(DUAL_ENCODERS[spec.backbone].image_tower(), backbone), assign=True)
        return backbone
    # With `custom_load`, timm would read any file as the .npz that the authors published.
    source = {"file": str(path), "custom_load": path.suffix == ".npz"} if path else None
    return create(pretrained=True, pretrained_cfg_overlay=source)


def save_network(network: Tower, folder: Path) -> None:
    """Write a network's weights and description to a folder."""
    write_json(folder / SPEC, network.spec)
    tensors, addresses = {}, set()
    for name, tensor in network.state_dict().items():
        tensors[name] = tensor.to("cpu", copy=tensor.data_ptr() in addresses).contiguous()  # it refuses tied ones
        addresses.add(tensor.data_ptr())
    save_file(tensors, folder / WEIGHTS)
    shutil.copymode(folder / SPEC, folder / WEIGHTS)  # safetensors makes its files private


def load_network(model: Result) -> AnyNetwork:
    """Load the network of a model or an export, in eval mode."""
    spec = model.read_json(SPEC, NetworkSpec)
    members: list[Network | QueryNetwork] = [
        _filled(QueryNetwork, tower, model, files)
        if tower.projection == "queries"
        else _filled(Network, tower, model, files)
        for tower, files in zip(spec.towers, spec.weight_files(), strict=True)
    ]
    return JoinedNetwork(spec, members).eval() if spec.members else members[0]


def load_fine_tuned(model: Result) -> Network:
    """Load the network of a model that stage 1 trained, in eval mode."""
    return _filled(Network, model.read_json(SPEC, NetworkSpec), model, [WEIGHTS])


def load_tower(result: Result) -> Tower:
    """Load the bare tower that features hold, or that a model with queries shares with them."""
    return _filled(Tower, result.read_json(SPEC, NetworkSpec), result, [WEIGHTS])


def _filled(kind: Callable[[NetworkSpec, nn.Module], T], spec: NetworkSpec, model: Result, files: list[str]) -> T:
    try:
        network, tensors = kind(spec, create_backbone(spec.backbone, spec.height, spec.width)), dict[str, Tensor]()
        for name in files:
            tensors |= load(model.read(name)) if is_url(model.location) else load_file(model.checked_path(name))
        network.load_state_dict(tensors)
    except (RuntimeError, SafetensorError) as error:
        raise model.damaged(f"its weights do not fit timm {timm.__version__}'s network ({error})") from error
    return network.eval()


def storable(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Copy tensors to the host for safetensors, which refuses channels-last and tied ones."""
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    """Serialise tensors as safetensors."""
    return save(storable(tensors))


def read_weights(path: Path, setting: str, wrappers: Sequence[str] = WRAPPERS) -> dict[str, Tensor]:
    """Read a safetensors file or a torch state dict, which may lie under one of the keys in `wrappers`."""
    try:
        content: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        inner = next((content[key] for key in wrappers if isinstance(content.get(key), Mapping)), content)
        return {name.removeprefix("module."): value for name, value in inner.items() if isinstance(value, Tensor)}
    except _UNREADABLE as error:
        raise AttrbankError(f"{setting}: {path} is not a safetensors file or a plain torch state dict.") from error


def _load_backbone_weights(backbone: Any, name: str, path: Path) -> None:
    """Load a user's weights, or refuse with what did not fit. timm's own loader skips unknown names in silence."""
    if path.suffix == ".npz" and hasattr(backbone, "load_pretrained"):  # Google's form, which timm reads strictly
        try:
            backbone.load_pretrained(str(path))
        except (KeyError, RuntimeError, ValueError) as error:
            raise AttrbankError(f"model.weights: {path} does not fit {name}: {error}") from error
        return
    own = {key: tensor for key, tensor in backbone.state_dict().items() if not key.endswith(COUNTER)}
    found = _convert_names(_without_prefix(read_weights(path, "model.weights"), own.keys(), path), backbone)
    fitting = {key: found[key] for key in own if key in found and found[key].shape == own[key].shape}
    lacking = [tensor_mismatch(key, own[key].shape, found.get(key)) for key in own if key not in fitting]
    classifier = backbone.pretrained_cfg.get("classifier") or "head"
    classifiers = tuple(f"{each}." for each in ([classifier] if isinstance(classifier, str) else classifier))
    unused = [
        f"{key}: not in this backbone"
        for key in found
        if key not in own and not key.endswith(COUNTER) and not key.startswith(classifiers)
    ]
    if len(fitting) < LEAST_SHARE * len(own) or len(fitting) < LEAST_SHARE * (len(fitting) + len(unused)):
        heading = f"model.weights: {path} does not fit {name}: {len(fitting)} of its {len(own)} tensors were found."
        raise AttrbankError(listing(heading + _foreign_hint(found), lacking or unused))
    if lacking or unused:
        log.warning(listing(f"model.weights: {path} was loaded, but for these:", lacking + unused))
    backbone.load_state_dict(fitting | {key: found[key] for key in found if key.endswith(COUNTER)}, strict=False)


def _without_prefix(tensors: dict[str, Tensor], own: Collection[str], path: Path) -> dict[str, Tensor]:
    """Return the tensors under the prefix, such as `model.backbone.`, that most of the backbone's names follow."""
    votes: Counter[str] = Counter()
    for name in tensors:
        starts = [0, *(place + 1 for place, letter in enumerate(name) if letter == ".")]
        votes.update([name[:start] for start in starts if name[start:] in own])
    if not votes:
        return tensors
    (prefix, count), *others = votes.most_common(2)
    if count < len(own) / 2:
        return tensors
    if others and others[0][1] == count:
        raise AttrbankError(
            f"model.weights: {path} holds two backbones, {prefix}* and {others[0][0]}*. Save one alone."
        )
    if prefix:
        log.info(f"model.weights: taking the tensors under {prefix}*")
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _convert_names(tensors: dict[str, Tensor], backbone: Any) -> dict[str, Tensor]:
    """Apply timm's filter for this family, which knows its authors' names and resizes position embeddings."""
    family = sys.modules[type(backbone).__module__]
    convert = getattr(family, "checkpoint_filter_fn", None) or getattr(family, "_filter_fn", None)
    if convert is None:
        return tensors
    arguments = [dict(tensors), backbone][: len(inspect.signature(convert).parameters)]
    try:
        return convert(*arguments)
    except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError):
        return tensors  # they are of another network, which the comparison will show


def tensor_mismatch(name: str, expected: Sequence[int], found: Tensor | None) -> str:
    """Describe a tensor that is missing or has another shape."""
    fault = "missing" if found is None else f"found shape {tuple(found.shape)}, expected {tuple(expected)}"
    return f"{name}: {fault}"


def _foreign_hint(names: Iterable[str]) -> str:
    for library, marks in FOREIGN_NAMES.items():
        if example := next((name for name in names if any(mark in name for mark in marks)), None):
            return f" Its names, such as {example}, are those of {library}. Use timm's copy of these weights."
    return ""
