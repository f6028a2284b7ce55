"""Users' files of weights, loaded whole or refused with what did not fit."""

import inspect
import pickle
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log

LEAST_SHARE = 0.95  # of the backbone's tensors that must be found, and of the file's that must be used
WRAPPERS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")
COUNTER = "num_batches_tracked"
FOREIGN_NAMES = {
    "Hugging Face transformers": ("embeddings.", "embedder."),
    "torchvision": ("features.0.", "encoder.layers.encoder_layer_"),
}


def read_weights(path: Path, setting: str, wrappers: Sequence[str] = WRAPPERS) -> dict[str, Tensor]:
    try:
        content: Any = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        inner = next((content[key] for key in wrappers if isinstance(content.get(key), Mapping)), content)
        return {name.removeprefix("module."): value for name, value in inner.items() if isinstance(value, Tensor)}
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
        KeyError,
        IsADirectoryError,
    ) as error:
        raise AttrbankError(f"{setting}: {path} is not a safetensors file or a plain torch state dict.") from error


def load_backbone_weights(backbone: Any, name: str, path: Path) -> None:
    """timm's own loader passes over every tensor whose name it does not know, and so may load nothing."""
    if path.suffix == ".npz" and hasattr(backbone, "load_pretrained"):  # Google's form, which timm reads strictly
        try:
            backbone.load_pretrained(str(path))
        except (KeyError, RuntimeError, ValueError) as error:
            raise AttrbankError(f"model.weights: {path} does not fit {name}: {error}") from error
        return
    own = {key: tensor for key, tensor in backbone.state_dict().items() if not key.endswith(COUNTER)}
    found = _converted(_without_prefix(read_weights(path, "model.weights"), own.keys(), path), backbone)
    fitting = {key: found[key] for key in own if key in found and found[key].shape == own[key].shape}
    lacking = [_fault(key, own[key], found.get(key)) for key in own if key not in fitting]
    classifier = backbone.pretrained_cfg.get("classifier") or "head"
    classifiers = tuple(f"{each}." for each in ([classifier] if isinstance(classifier, str) else classifier))
    unused = [
        f"{key}: not in this backbone"
        for key in found
        if key not in own and not key.endswith(COUNTER) and not key.startswith(classifiers)
    ]
    if len(fitting) < LEAST_SHARE * len(own) or len(fitting) < LEAST_SHARE * (len(fitting) + len(unused)):
        heading = f"model.weights: {path} does not fit {name}: {len(fitting)} of its {len(own)} tensors were found."
        raise AttrbankError(listing(heading + _origin(found), lacking or unused))
    if lacking or unused:
        log.warning(listing(f"model.weights: {path} was loaded, but for these:", lacking + unused))
    backbone.load_state_dict(fitting | {key: found[key] for key in found if key.endswith(COUNTER)}, strict=False)


def _without_prefix(tensors: dict[str, Tensor], own: Collection[str], path: Path) -> dict[str, Tensor]:
    """The tensors under the prefix, such as `model.backbone.`, that most of the backbone's names follow."""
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


def _converted(tensors: dict[str, Tensor], backbone: Any) -> dict[str, Tensor]:
    """Through timm's filter for this family, which knows its authors' names and resizes position embeddings."""
    family = sys.modules[type(backbone).__module__]
    convert = getattr(family, "checkpoint_filter_fn", None) or getattr(family, "_filter_fn", None)
    if convert is None:
        return tensors
    arguments = [dict(tensors), backbone][: len(inspect.signature(convert).parameters)]
    try:
        return convert(*arguments)
    except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError):
        return tensors  # they are of another network, which the comparison will show


def _fault(name: str, own: Tensor, found: Tensor | None) -> str:
    if found is None:
        return f"{name}: missing"
    return f"{name}: found shape {tuple(found.shape)}, expected {tuple(own.shape)}"


def _origin(names: Iterable[str]) -> str:
    for library, marks in FOREIGN_NAMES.items():
        if example := next((name for name in names if any(mark in name for mark in marks)), None):
            return f" Its names, such as {example}, are those of {library}. Use timm's copy of these weights."
    return ""
