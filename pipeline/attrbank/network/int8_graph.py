"""A frozen vision transformer as an ONNX graph whose blocks compute in int8, for one image at a time.

The graph is written from the weights in a second. Tracing the tower and quantising the trace would take fifteen.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError
from attrbank.core.regions import region_rows
from attrbank.network.regions import folded_query, has_one_plain_query
from attrbank.network.tower import Tower, earlier_map, stripe_weights
from attrbank.settings.schema import STRIPED_POOLINGS

OPSET, IR_VERSION, RUNTIME_OPS = 17, 8, "com.microsoft"
WEIGHT_LEVELS = 127  # on each side of zero
TINY = 1e-12
GELU_FLOOR = 0.17  # no output of GELU is further below zero
PROBE_IMAGES, PROBE_GRID = 4, (12, 6)
LEAST_EXTENT = 0.3  # of a channel, as a share of the median's, so that a silent one is not amplified without bound


class GraphWriter:
    """Collects nodes and constants. A value is known by its name."""

    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "tower", [], []),
            opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME_OPS, 1)],
            ir_version=IR_VERSION,
        )

    def op(self, kind: str, *inputs: str | Tensor | list[int], **attributes: Any) -> str:
        """Add a node, and return its output. An input that is no name becomes a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = attributes.pop("output", f"{kind}_{len(self.model.graph.node)}")
        self.model.graph.node.append(helper.make_node(kind, names, [output], name=output, **attributes))
        return output

    def _constant(self, values: Tensor | list[int]) -> str:
        name = f"constant_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(
            numpy_helper.from_array(torch.as_tensor(values).detach().contiguous().numpy(), name)
        )
        return name

    def linear(self, rows: str, layer: nn.Linear) -> str:
        return self.op("Add", self.op("MatMul", rows, layer.weight.T), layer.bias)

    def int8_product(self, rows: str, weight: Tensor, bias: Tensor | None = None) -> str:
        """Multiply by `weight` (outputs, inputs). ONNX Runtime rounds `rows` to 8 bits over their own range."""
        codes, steps = rounded_weights(weight)
        optional: list[str | Tensor] = [] if bias is None else ["", bias]
        return self.op("DynamicQuantizeMatMul", rows, codes.T, steps, *optional, domain=RUNTIME_OPS)

    def norm(self, rows: str, weight: Tensor, bias: Tensor, epsilon: float) -> str:
        return self.op("LayerNormalization", rows, weight, bias, epsilon=epsilon)

    def gelu(self, rows: str) -> str:
        return self.op("Gelu", rows, domain=RUNTIME_OPS)


def rounded_weights(weight: Tensor, least_steps: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the int8 codes of a matrix (outputs, inputs), and each output's step.

    An x86 CPU without VNNI adds the products of two neighbouring inputs in 16 bits. The step keeps the sum of such a
    pair's codes within 128, so that this cannot overflow. That loses far less than the usual cure of 7 bits.
    """
    pairs = weight[:, ::2] + weight[:, 1::2]
    steps = torch.maximum(weight.abs().amax(dim=1), pairs.abs().amax(dim=1)).clamp(min=TINY) / WEIGHT_LEVELS
    steps = steps if least_steps is None else torch.maximum(steps, least_steps)
    return (weight / steps[:, None]).round_().to(torch.int8), steps


@torch.no_grad()
def int8_graph(tower: Tower) -> bytes:
    """Return a graph from `pixels` (H, W, 3) in uint8 to the `pooled` feature (D) and the `patches` (P, channels)."""
    backbone, graph = tower.backbone, GraphWriter()
    if not _is_plain_transformer(backbone):
        raise AttrbankError(
            f"int8 is for plain vision transformers, such as SigLIP 2 and DINOv2, and {tower.spec.backbone} is none. "
            "Use --precision auto."
        )
    tokens, maps = _embedded(graph, tower), []
    for block, samples in zip(backbone.blocks, _normalised_samples(tower), strict=True):
        tokens = graph.op("Add", tokens, _attention(graph, tokens, block, samples[0]))
        tokens = graph.op("Add", tokens, _mlp(graph, tokens, block, samples[1]))
        maps.append(tokens)
    norm = backbone.norm
    earlier, last = (graph.norm(each, norm.weight, norm.bias, norm.eps) for each in (earlier_map(maps), tokens))
    parts = [graph.op("Reshape", part, [-1]) for part in _pooled_parts(graph, tower, earlier, last)]
    graph.op("Concat", *parts, axis=0, output="pooled")
    graph.op("Slice", last, [backbone.num_prefix_tokens], [np.iinfo(np.int64).max], output="patches")
    shape = (tower.spec.height, tower.spec.width, 3)
    graph.model.graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, shape))
    for name, rank in (("pooled", 1), ("patches", 2)):
        graph.model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank))
    return graph.model.SerializeToString()


def _is_plain_transformer(backbone: Any) -> bool:
    """Return whether the backbone has just the layers that this file writes."""
    if type(backbone) is not VisionTransformer:
        return False
    pool = backbone.attn_pool
    if not (has_one_plain_query(pool) and not backbone.num_prefix_tokens if pool else backbone.global_pool == "token"):
        return False
    blocks: list[Any] = list(backbone.blocks)
    if not all((type(each), type(each.attn), type(each.mlp)) == (Block, Attention, Mlp) for each in blocks):
        return False
    mlps = [each.mlp for each in [*blocks, pool] if each]
    absent = [backbone.patch_embed.norm, backbone.norm_pre, backbone.fc_norm, *(mlp.norm for mlp in mlps)]
    absent += [layer for each in blocks for layer in (each.attn.q_norm, getattr(each.attn, "norm", nn.Identity()))]
    with_bias = [each for each in backbone.modules() if isinstance(each, nn.Linear | nn.Conv2d | nn.LayerNorm)]
    return (
        all(isinstance(layer, nn.Identity) for layer in absent)
        and all(layer.bias is not None for layer in with_bias)
        and all(getattr(each.attn, "gate", None) is None for each in blocks)
        and all(type(mlp.act).__name__ == "GELU" and getattr(mlp.act, "approximate", "none") == "none" for mlp in mlps)
        and isinstance(backbone.norm, nn.LayerNorm)
    )


def _grid(tower: Tower) -> tuple[int, int]:
    height, width = tower.backbone.patch_embed.patch_size
    return tower.spec.height // height, tower.spec.width // width


def _first_tokens(tower: Tower, pixels: Tensor) -> Tensor:
    return tower.backbone._pos_embed(tower.backbone.patch_embed(tower.normalised(pixels)))


def _embedded(graph: GraphWriter, tower: Tower) -> str:
    """Return the tokens that enter the first block: those of a black image, plus a linear function of the pixels."""
    (rows, columns), (height, width) = _grid(tower), tower.backbone.patch_embed.patch_size
    weight = tower.backbone.patch_embed.proj.weight.permute(0, 2, 3, 1) / tower.std
    cut = graph.op("Transpose", graph.op("Reshape", "pixels", [rows, height, columns, width * 3]), perm=[0, 2, 1, 3])
    patches = graph.op("Cast", graph.op("Reshape", cut, [rows * columns, -1]), to=TensorProto.FLOAT)
    products = graph.op("MatMul", patches, weight.flatten(1).T)
    padded = graph.op("Pad", products, [tower.backbone.num_prefix_tokens, 0, 0, 0])
    return graph.op("Add", padded, _first_tokens(tower, torch.zeros(1, tower.spec.height, tower.spec.width, 3))[0])


def _normalised_samples(tower: Tower) -> Iterator[list[Tensor]]:
    """Yield the outputs of each block's two norms on smooth random images, so that the graph depends on no data."""
    coarse = torch.rand(PROBE_IMAGES, 3, *PROBE_GRID, generator=torch.Generator().manual_seed(0)) * 255
    images = nn.functional.interpolate(coarse, (tower.spec.height, tower.spec.width), mode="bicubic").clamp(0, 255)
    tokens = _first_tokens(tower, images.permute(0, 2, 3, 1))
    for block in tower.backbone.blocks:
        first = block.norm1(tokens)
        tokens = tokens + block.ls1(block.attn(first))
        second = block.norm2(tokens)
        tokens = tokens + block.ls2(block.mlp(second))
        yield [first.flatten(0, 1), second.flatten(0, 1)]


def _normalised_product(graph: GraphWriter, tokens: str, norm: nn.LayerNorm, layer: nn.Linear, sample: Tensor) -> str:
    """Apply a norm and the layer after it.

    A few channels are far wider than the rest, and would leave those few levels. So the norm centres each channel and
    hands half of its scale to the weights, as SmoothQuant does (Xiao et al., 2023).
    """
    centre = sample.mean(dim=0)
    extents = (sample - centre).abs().amax(dim=0)
    extents = extents.clamp(min=LEAST_EXTENT * float(extents.median()) + TINY)
    scales = (extents / layer.weight.abs().amax(dim=0).clamp(min=1e-4)).sqrt()
    rows = graph.norm(tokens, norm.weight / scales, (norm.bias - centre) / scales, norm.eps)
    return graph.int8_product(rows, layer.weight * scales, layer.bias + layer.weight @ centre)


def _scaled(layer: nn.Linear, layer_scale: nn.Module) -> tuple[Tensor, Tensor]:
    """Return a layer's weight and bias, with the scale that follows it folded in."""
    gamma = layer_scale(torch.ones_like(layer.bias))
    return layer.weight * gamma[:, None], layer.bias * gamma


def _attention(graph: GraphWriter, tokens: str, block: Any, sample: Tensor) -> str:
    attention = block.attn
    stacked = _normalised_product(graph, tokens, block.norm1, attention.qkv, sample)
    stacked = graph.op("Reshape", stacked, [0, 3, attention.num_heads, -1])
    stacked = graph.op("Transpose", stacked, perm=[1, 2, 0, 3])
    queries, keys, values = (graph.op("Gather", stacked, torch.tensor(index)) for index in range(3))
    scores = graph.op("FusedMatMul", queries, keys, transB=1, alpha=attention.scale, domain=RUNTIME_OPS)
    mixed = graph.op("Transpose", graph.op("MatMul", graph.op("Softmax", scores), values), perm=[1, 0, 2])
    return graph.int8_product(graph.op("Reshape", mixed, [0, -1]), *_scaled(attention.proj, block.ls1))


def _mlp(graph: GraphWriter, tokens: str, block: Any, sample: Tensor) -> str:
    """A few tokens have huge hidden values, so each token is rounded over its own range."""
    hidden = graph.gelu(_normalised_product(graph, tokens, block.norm2, block.mlp.fc1, sample))
    ranges = graph.op("Max", graph.op("ReduceMax", hidden, axes=[1]), torch.tensor(GELU_FLOOR))
    weight, bias = _scaled(block.mlp.fc2, block.ls2)
    products = graph.int8_product(graph.op("Mul", hidden, graph.op("Reciprocal", ranges)), weight)
    return graph.op("Add", graph.op("Mul", products, ranges), bias)


def _pooled_parts(graph: GraphWriter, tower: Tower, earlier: str, last: str) -> list[str]:
    """Return the parts of the pooled feature, in the order of `Tower.pooled`. They stay in float32."""
    backbone, pooling = tower.backbone, tower.spec.pooling
    rows, columns = _grid(tower)

    def by_token(by_row: Tensor) -> Tensor:
        return nn.functional.pad(by_row.repeat_interleave(columns, dim=1) / columns, (backbone.num_prefix_tokens, 0))

    shares = torch.stack([torch.eye(rows)[part].mean(dim=0) for part in region_rows(rows)])
    means = by_token(shares if pooling == "regions" else shares[:1])
    if backbone.attn_pool:
        embeddings = _attention_pooled(graph, backbone.attn_pool, last, means > 0)
        whole = graph.op("Slice", embeddings, [0], [1])
    else:
        embeddings, whole = graph.op("MatMul", means, last), graph.op("Slice", last, [0], [1])
    if pooling not in STRIPED_POOLINGS:
        return [whole, embeddings] if pooling == "token+patches" else [whole]
    stripes = by_token(torch.from_numpy(stripe_weights(rows)))
    parts = [whole, graph.op("MatMul", stripes, earlier), graph.op("MatMul", stripes, last)]
    return [*parts, graph.op("Slice", embeddings, [1], [len(means)])] if pooling == "regions" else parts


def _attention_pooled(graph: GraphWriter, pool: Any, tokens: str, is_within: Tensor) -> str:
    """Pool the tokens of each region of `is_within` (regions, tokens), as network/regions.py does."""
    query, value_weight, value_bias = folded_query(pool)
    scores = graph.op("Unsqueeze", graph.op("Gemm", query, tokens, transB=1), [1])
    weights = graph.op("Softmax", graph.op("Add", scores, is_within.float().log()))  # (heads, regions, tokens)
    values = graph.op("MatMul", graph.op("MatMul", weights, tokens), value_weight)
    values = graph.op("Reshape", graph.op("Transpose", values, perm=[1, 0, 2]), [0, -1])
    pooled = graph.linear(graph.op("Add", values, value_bias), pool.proj)
    hidden = graph.linear(graph.norm(pooled, pool.norm.weight, pool.norm.bias, pool.norm.eps), pool.mlp.fc1)
    return graph.op("Add", pooled, graph.linear(graph.gelu(hidden), pool.mlp.fc2))
