"""Which files of the hub hold a backbone's pretrained weights, and what keys say of them. It imports without torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open

from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.network.hub import PINS, HubFile
from attrbank.settings.schema import FROZEN_METHODS, ModelSettings, Settings
from attrbank.settings.values import to_settings
from attrbank.store.result import Manifest

if TYPE_CHECKING:
    from torch import Tensor

TIMM_FILE, OLDER_TIMM_FILE = "model.safetensors", "pytorch_model.bin"


@dataclass(frozen=True)
class DualEncoder:
    """A repository in open_clip's layout, whose one file holds an image tower and a text tower."""

    repository: str
    tokenizer_repository: str

    @property
    def weights(self) -> HubFile:
        return HubFile(self.repository, "open_clip_model.safetensors")

    @property
    def config(self) -> HubFile:
        return HubFile(self.repository, "open_clip_config.json")

    @property
    def tokenizer(self) -> HubFile:
        return HubFile(self.tokenizer_repository, "tokenizer.model")

    def model_config(self) -> dict[str, Any]:
        """Read open_clip's description of both towers."""
        return json.loads(self.config.path().read_bytes())["model_cfg"]

    def tensors(self, prefix: str, but: str = "") -> "dict[str, Tensor]":
        """Read the tensors under `prefix` alone, without that prefix."""
        with safe_open(self.weights.path(), "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix) and name != prefix + but]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def image_tower(self) -> "dict[str, Tensor]":
        return self.tensors("visual.trunk.")


DUAL_ENCODERS = {  # by model.backbone
    "vit_base_patch16_siglip_224.v2_webli": DualEncoder("timm/ViT-B-16-SigLIP2", "google/siglip2-base-patch16-224")
}


def dual_encoder(settings: Settings) -> DualEncoder:
    """Return the encoder whose text tower goes with the embeddings that these settings give, or refuse."""
    model, stage1 = settings.model, settings.stage1
    is_unchanged = model.pretrained and not (model.weights or stage1.init) and stage1.method in FROZEN_METHODS
    if model.backbone not in DUAL_ENCODERS or not is_unchanged:
        raise AttrbankError("Words need SigLIP 2 frozen, with its own pretrained weights. Use --config siglip.")
    return DUAL_ENCODERS[model.backbone]


def dual_encoder_of(made: Manifest) -> DualEncoder:
    """Return the encoder that made a stored model's or bank's embeddings, or refuse if its weights have changed."""
    settings = to_settings(made.settings)
    encoder = dual_encoder(settings)
    encoder.weights.path()  # a failed download must not pass for a change of weights
    if weights_digest(settings.model) != made.inputs.weights:
        raise AttrbankError(
            f"The {made.kind} {made.key} was made with other weights of {encoder.repository} than this machine has, "
            "so its images cannot be compared with phrases. Make it again with `attrbank run`."
        )
    return encoder


def weights_digest(model: ModelSettings) -> str | None:
    """Return what a key must hold of the weights that these settings take from the hub: their SHA-256.

    It is None if they take none, or if the content is the pinned one, for which the backbone's name already stands.
    Only while the weights are not on this machine does it make a request.
    """
    file = weights_file(model.backbone) if model.pretrained and not model.weights else None
    if file is None:
        return None
    digest, pin = file.sha256(), PINS.get(file.repository)
    return None if pin and digest == pin.sha256 else digest


def weights_file(backbone: str) -> HubFile | None:
    """Return the file of a backbone's pretrained weights, or None if timm knows of none on the hub."""
    if backbone in DUAL_ENCODERS:
        return DUAL_ENCODERS[backbone].weights
    if f"timm/{backbone}" in PINS:  # the presets' backbones, which are spared the seconds that importing timm takes
        return HubFile(f"timm/{backbone}", TIMM_FILE)
    config = _timm_config(backbone)
    if not (config and config.hf_hub_id):
        return None
    if not config.hf_hub_filename:
        return HubFile(config.hf_hub_id, TIMM_FILE, OLDER_TIMM_FILE)
    safe_name = Path(config.hf_hub_filename.replace("pytorch_", "")).with_suffix(".safetensors").as_posix()
    return HubFile(config.hf_hub_id, safe_name, config.hf_hub_filename)


def weights_licence(backbone: str) -> str | None:
    """Return the licence that timm records for a backbone's pretrained weights."""
    config = _timm_config(backbone)
    return config.license if config else None


def _timm_config(backbone: str) -> Any:
    with needs_extra("Reading pretrained weights"):
        import timm
    try:
        return timm.models.get_pretrained_cfg(backbone)
    except RuntimeError:  # an unknown tag, which creating the backbone reports with the known ones
        return None
