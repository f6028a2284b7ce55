"""Pretrained weights from the model hub, with the size of a download logged before it starts."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import timm
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from safetensors import safe_open
from torch import Tensor

from attrbank.core.messages import AttrbankError, log, readable_size
from attrbank.settings.schema import Settings

TIMM_FILE = "model.safetensors"


@dataclass(frozen=True)
class DualEncoder:
    """A repository in open_clip's layout, whose one file holds an image tower and a text tower."""

    repository: str
    tokenizer_repository: str
    file: str = "open_clip_model.safetensors"

    def tensors(self, prefix: str, but: str = "") -> dict[str, Tensor]:
        """Read the tensors under `prefix` alone, without that prefix."""
        with safe_open(download(self.repository, self.file), "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix) and name != prefix + but]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def image_tower(self) -> dict[str, Tensor]:
        return self.tensors("visual.trunk.")


DUAL_ENCODERS = {  # by model.backbone
    "vit_base_patch16_siglip_224.v2_webli": DualEncoder("timm/ViT-B-16-SigLIP2", "google/siglip2-base-patch16-224")
}


def dual_encoder(settings: Settings) -> DualEncoder:
    """Return the encoder whose text tower goes with the embeddings that these settings give, or refuse."""
    model, stage1 = settings.model, settings.stage1
    is_unchanged = model.pretrained and not (model.weights or stage1.init) and stage1.method in ("queries", "frozen")
    if model.backbone not in DUAL_ENCODERS or not is_unchanged:
        raise AttrbankError("Words need SigLIP 2 frozen, with its own pretrained weights. Use --config siglip.")
    return DUAL_ENCODERS[model.backbone]


def download(repository: str, file: str) -> Path:
    """Return a file of the hub, from the hub's cache on this machine if it is there."""
    log_download(repository, file)
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's errors and its HTTP client's have no other common base
        raise AttrbankError(f"Cannot download {file} of {repository}: {str(error).strip()[:600]}") from error


def log_download(repository: str, file: str) -> None:
    """Log the size of a file that is not on this machine yet."""
    if try_to_load_from_cache(repository, file) is None:
        with suppress(Exception):  # the download itself reports what is wrong
            size = get_hf_file_metadata(hf_hub_url(repository, file)).size or 0
            log.info(f"Downloading {readable_size(size)} from {repository}, once.")


def log_timm_download(backbone: str) -> None:
    """Log the size of the weights that timm is about to download."""
    config = timm.models.get_pretrained_cfg(backbone)
    if config and config.hf_hub_id:
        log_download(config.hf_hub_id, config.hf_hub_filename or TIMM_FILE)


def weights_licence(backbone: str) -> str | None:
    """Return the licence that timm records for a backbone's pretrained weights."""
    config = timm.models.get_pretrained_cfg(backbone)
    return config.license if config else None
