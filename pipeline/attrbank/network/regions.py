"""The embeddings of a crop's regions: a backbone's own head, over each region's patches alone."""

from typing import Any

import torch
from timm.layers import AttentionPoolLatent
from torch import Tensor, nn

from attrbank.core.regions import region_rows


def region_embeddings(backbone: Any, last: Tensor, grid: tuple[int, int]) -> Tensor:
    """Return shape (B, regions, E), the whole crop first. `last` is what the backbone's head takes."""
    rows, columns = grid
    if last.ndim == 4:
        axis = 1 if getattr(backbone, "output_fmt", None) == "NHWC" else 2
        maps = [last.narrow(axis, part.start, part.stop - part.start) for part in region_rows(last.shape[axis])]
        return torch.stack([backbone.forward_head(each) for each in maps], dim=1)
    prefix = last.shape[1] - rows * columns  # class and register tokens
    spans = [slice(prefix + part.start * columns, prefix + part.stop * columns) for part in region_rows(rows)]
    pool = getattr(backbone, "attn_pool", None)
    if pool is None:
        # Every token is set to the region's mean, so that the head gets that mean whichever tokens it reads.
        regions = [last[:, span].mean(dim=1, keepdim=True).expand_as(last) for span in spans[1:]]
    elif prefix == 0 and has_one_plain_query(pool):
        return backbone.head(backbone.fc_norm(_attention_pooled(pool, last, spans)))
    else:
        regions = [torch.cat([last[:, :prefix], last[:, span]], dim=1) for span in spans[1:]]
    return torch.stack([backbone.forward_head(tokens) for tokens in [last, *regions]], dim=1)


def has_one_plain_query(pool: nn.Module) -> bool:
    """Return whether `folded_query` can stand for this attention pooling."""
    if type(pool) is not AttentionPoolLatent:
        return False
    is_plain = pool.pos_embed is None and isinstance(pool.k_norm, nn.Identity) and pool.kv.bias is not None
    return is_plain and pool.latent_len == 1 and pool.mlp is not None


def folded_query(pool: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return the query as weights on tokens (heads, D), and the values' weights (heads, D, head's D) and bias.

    With one query, no token's key or value has to be computed. The query is folded into the keys' weights, and the
    values' weights are applied to the tokens' weighted mean. The keys' bias adds the same to every score.
    """
    key_weight, value_weight = pool.kv.weight.unflatten(0, (2, pool.num_heads, pool.head_dim))
    query = pool.q(pool.latent).reshape(pool.num_heads, 1, pool.head_dim) * pool.scale
    return (query @ key_weight)[:, 0], value_weight.transpose(1, 2), pool.kv.bias.chunk(2)[1]


def _attention_pooled(pool: Any, tokens: Tensor, spans: list[slice]) -> Tensor:
    """Return what `pool` gives for each span of the tokens, shape (B, spans, D)."""
    query, value_weight, value_bias = folded_query(pool)
    scores = (tokens @ query.T).transpose(1, 2)  # (B, heads, tokens)
    means = torch.stack([scores[:, :, span].softmax(dim=2) @ tokens[:, span] for span in spans], dim=2)
    values = (means @ value_weight).transpose(1, 2).flatten(2) + value_bias
    pooled = pool.proj(values)
    return pooled + pool.mlp(pool.norm(pooled))
