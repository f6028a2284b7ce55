"""A tiny dual encoder with random weights, in place of the hub's SigLIP 2."""

import json

import sentencepiece
import timm
import torch
from open_clip.transformer import TextTransformer
from safetensors.torch import save_file

from attrbank.core.phrases import OTHER_PHRASES
from attrbank.network import download, hub
from attrbank.settings.values import without
from attrbank.store.files import file_digest
from helpers import SMALL_SIGLIP

SMALL_WORDS = without(SMALL_SIGLIP, "refit") | {"model.pretrained": True}
SPECIMEN_WORDS = SMALL_WORDS | {"model.height": 32, "model.width": 16}
TEXT = {
    "context_length": 64,
    "width": 16,
    "heads": 2,
    "layers": 1,
    "no_causal_mask": True,
    "proj_bias": True,
    "pool_type": "last",
}


def write_hub(folder):
    torch.manual_seed(0)
    towers = {
        "visual.trunk": timm.create_model("test_vit", num_classes=0),
        "text": TextTransformer(vocab_size=100, output_dim=64, **TEXT),
    }
    weights = {f"{prefix}.{name}": w for prefix, tower in towers.items() for name, w in tower.state_dict().items()}
    # Two values a matrix, so that git stores a specimen's in a few kilobytes.
    save_file(
        {name: w.sign() * w.abs().mean() if w.ndim > 1 else w for name, w in weights.items()},
        folder / "open_clip_model.safetensors",
    )
    config = {"embed_dim": 64, "text_cfg": TEXT | {"act_kwargs": {}, "norm_kwargs": {}}}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(OTHER_PHRASES), model_writer=file, vocab_size=100, model_type="bpe", minloglevel=2
        )
    return folder


def use_hub(monkeypatch, folder):
    monkeypatch.setitem(download.DUAL_ENCODERS, "test_vit", download.DualEncoder("tiny", "tiny"))
    monkeypatch.setitem(hub.PINS, "tiny", hub.Pin("0" * 40, file_digest(folder / "open_clip_model.safetensors")))
    monkeypatch.setattr(hub.HubFile, "cached", lambda file: folder / file.name)
    monkeypatch.setattr(hub, "_remembered_digest", file_digest)  # which leaves no note in the home folder
