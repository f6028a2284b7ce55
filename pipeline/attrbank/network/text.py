"""Phrases as vectors in a dual encoder's space of image embeddings."""

from collections.abc import Sequence
from functools import cached_property, partial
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


class TextTower:
    """A dual encoder's text tower, loaded once for any number of phrases."""

    def __init__(self, encoder: DualEncoder) -> None:
        config = encoder.model_config()
        text = config["text_cfg"]
        self._weights, self._length = encoder.weights.path(), text["context_length"]
        # It is given bytes, since on Windows SentencePiece cannot open a path with accents.
        self._tokenizer = SentencePieceProcessor(model_proto=encoder.tokenizer.path().read_bytes())
        with torch.device("meta"):
            self._tower = TextTransformer(
                vocab_size=1,
                output_dim=config["embed_dim"],
                act_layer=partial(torch.nn.GELU, **text["act_kwargs"]),
                norm_layer=partial(torch.nn.LayerNorm, **text["norm_kwargs"]),
                **{name: text[name] for name in SHAPE},
            ).eval()
        weights = {TOKENS: torch.zeros(1, text["width"])} | encoder.tensors("text.", but=TOKENS)
        self._tower.load_state_dict(weights, assign=True)
        if torch.backends.mkldnn.is_available():
            _multiply_in_onednn(self._tower)

    def phrase_vectors(self, phrases: Sequence[str]) -> np.ndarray:
        """Return each phrase's mean unit vector over the templates, less the mean of fixed other phrases."""
        vectors = self.text_vectors([template.format(phrase) for phrase in phrases for template in TEMPLATES])
        return vectors.reshape(len(phrases), len(TEMPLATES), -1).mean(axis=1) - self._others

    @cached_property
    def _others(self) -> np.ndarray:
        texts = [template.format(phrase) for phrase, template in zip(OTHER_PHRASES, cycle(TEMPLATES))]
        return self.text_vectors(texts).mean(axis=0)

    @torch.inference_mode()
    def text_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Return the unit vector of each text."""
        # The table of all tokens is most of the tower's weights, so only the rows in use are read.
        used, tokens = np.unique(self._tokens(texts), return_inverse=True)
        with safe_open(self._weights, "pt") as file:
            table = file.get_slice(f"text.{TOKENS}")
            rows = torch.cat([table[token : token + 1] for token in used.tolist()])
        self._tower.token_embedding = torch.nn.Embedding.from_pretrained(rows)
        parts = []
        with Progress("Reading phrases", len(texts), "texts") as bar:
            for batch in torch.from_numpy(tokens).split(BATCH_SIZE):
                parts.append(torch.nn.functional.normalize(self._tower(batch)))
                bar.update(len(batch))
        return torch.cat(parts).numpy()

    def _tokens(self, texts: Sequence[str]) -> np.ndarray:
        clean = get_clean_fn("canonicalize")  # as the encoder was trained to read: lower case, and no punctuation
        tokens = np.zeros((len(texts), self._length), np.int64)
        for row, text in zip(tokens, texts, strict=True):
            ids = self._tokenizer.encode(clean(text), add_eos=True)
            if len(ids) > self._length:
                raise AttrbankError(f"The text encoder reads {self._length} tokens, and this has {len(ids)}: {text}")
            row[: len(ids)] = ids
        return tokens


def _multiply_in_onednn(tower: torch.nn.Module) -> None:
    """Run the linear layers in oneDNN, which on an AMD processor is 1.7 times as fast as torch's usual library."""
    for layer in tower.modules():
        if type(layer) is torch.nn.Linear:
            layer.register_forward_pre_hook(lambda _, inputs: (inputs[0].to_mkldnn(),))
            layer.register_forward_hook(lambda _, inputs, output: output.to_dense())
