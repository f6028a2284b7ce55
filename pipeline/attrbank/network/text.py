"""Phrases as vectors in a dual encoder's space of image embeddings."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np
import torch
from open_clip.tokenizer import get_clean_fn
from open_clip.transformer import TextTransformer
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor

from attrbank.core.messages import AttrbankError
from attrbank.core.phrases import OTHER_PHRASES, TEMPLATES
from attrbank.execution.progress import Progress
from attrbank.network.download import DualEncoder

TOKENS = "token_embedding.weight"
SHAPE = ("context_length", "width", "heads", "layers", "no_causal_mask", "proj_bias", "pool_type")
BATCH_SIZE = 16


def phrase_vectors(encoder: DualEncoder, phrases: Sequence[str]) -> np.ndarray:
    """Return each phrase's mean unit vector over the templates, less the mean of fixed other phrases."""
    own = [template.format(phrase) for phrase in phrases for template in TEMPLATES]
    others = [template.format(phrase) for phrase, template in zip(OTHER_PHRASES, cycle(TEMPLATES))]
    vectors = text_vectors(encoder, own + others)
    return vectors[: len(own)].reshape(len(phrases), len(TEMPLATES), -1).mean(axis=1) - vectors[len(own) :].mean(axis=0)


@torch.inference_mode()
def text_vectors(encoder: DualEncoder, texts: Sequence[str]) -> np.ndarray:
    """Return the unit vector of each text."""
    config = json.loads(encoder.config.path().read_bytes())["model_cfg"]
    text = config["text_cfg"]
    tokens = _tokens(encoder, texts, text["context_length"])
    # The table of all tokens is most of the tower's weights, so only the rows in use are read.
    used, tokens = np.unique(tokens, return_inverse=True)
    with safe_open(encoder.weights.path(), "pt") as file:
        table = file.get_slice(f"text.{TOKENS}")
        weights = {TOKENS: torch.cat([table[token : token + 1] for token in used.tolist()])}
    with torch.device("meta"):
        tower = TextTransformer(
            vocab_size=len(used),
            output_dim=config["embed_dim"],
            act_layer=partial(torch.nn.GELU, **text["act_kwargs"]),
            norm_layer=partial(torch.nn.LayerNorm, **text["norm_kwargs"]),
            **{name: text[name] for name in SHAPE},
        )
    tower.load_state_dict(weights | encoder.tensors("text.", but=TOKENS), assign=True)
    if torch.backends.mkldnn.is_available():
        _multiply_in_onednn(tower)
    parts = []
    with Progress("Reading phrases", len(texts), "texts") as bar:
        for batch in torch.from_numpy(tokens).split(BATCH_SIZE):
            parts.append(torch.nn.functional.normalize(tower.eval()(batch)))
            bar.update(len(batch))
    return torch.cat(parts).numpy()


def _multiply_in_onednn(tower: torch.nn.Module) -> None:
    """Run the linear layers in oneDNN, which on an AMD processor is 1.7 times as fast as torch's usual library."""
    for layer in tower.modules():
        if type(layer) is torch.nn.Linear:
            layer.register_forward_pre_hook(lambda _, inputs: (inputs[0].to_mkldnn(),))
            layer.register_forward_hook(lambda _, inputs, output: output.to_dense())


def _tokens(encoder: DualEncoder, texts: Sequence[str], length: int) -> np.ndarray:
    # It is given bytes, since on Windows SentencePiece cannot open a path with accents.
    tokenizer = SentencePieceProcessor(model_proto=encoder.tokenizer.path().read_bytes())
    clean = get_clean_fn("canonicalize")  # as the encoder was trained to read: lower case, and no punctuation
    tokens = np.zeros((len(texts), length), np.int64)
    for row, text in zip(tokens, texts, strict=True):
        ids = tokenizer.encode(clean(text), add_eos=True)
        if len(ids) > length:
            raise AttrbankError(f"The text encoder reads {length} tokens, and this has {len(ids)}: {text}")
        row[: len(ids)] = ids
    return tokens
