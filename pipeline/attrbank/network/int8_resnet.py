"""A detector's ResNet as an ONNX graph whose blocks compute in int8, for frames of any size.

The graph is written from the weights in a second. Its ranges are fixed on a synthetic picture, so it depends on no
footage, and a video that starts in the dark is read as well as any other.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto, helper
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from attrbank.network.int8_graph import RUNTIME_OPS, TINY, GraphWriter, rounded_weights
from attrbank.network.runtime import open_session, usable_threads

PROBE_SIDE, PROBE_SHAPES = 384, 6000
HEADROOM = 1.5  # real frames reach beyond the probe's ranges
MOST_BIAS = 2**30  # in steps of a product, which leaves half of int32 for the sum


class Int8ResNet(nn.Module):
    """Stands for timm's ResNet of bottlenecks, as a backbone that gives its last map alone."""

    def __init__(self, resnet: Any, probe: Tensor) -> None:
        """`probe` is `probe_picture` as the network's input, shape (1, 3, H, W)."""
        super().__init__()
        self.session = open_session(_graph(resnet, probe), usable_threads(), False, "use --precision float32")

    def forward(self, images: Tensor) -> list[Tensor]:
        return [torch.from_numpy(each) for each in self.session.run(None, {"images": images.contiguous().numpy()})]


def probe_picture() -> Image.Image:
    """Draw overlapping shapes, many small and few large. Such "dead leaves" have a photograph's statistics."""
    rng, picture = np.random.default_rng(0), Image.new("RGB", (PROBE_SIDE, PROBE_SIDE))
    pen = ImageDraw.Draw(picture)
    for number, radius in enumerate(3 / np.sqrt(rng.uniform(0.002, 1, PROBE_SHAPES))):
        centre, colour = rng.uniform(0, PROBE_SIDE, 2), rng.normal(rng.uniform(0, 255), 40, 3).clip(0, 255)
        draw = pen.ellipse if number % 2 else pen.rectangle
        draw([*(centre - radius), *(centre + radius)], fill=tuple(colour.astype(int).tolist()))
    return picture


class _Map(NamedTuple):
    """A feature map in uint8."""

    name: str
    probed: Tensor  # its exact values for the probe
    step: Tensor
    zero: Tensor

    @property
    def inputs(self) -> tuple[str, Tensor, Tensor]:
        return self.name, self.step, self.zero


def _rounded(graph: GraphWriter, probed: Tensor, kind: str, *inputs: Any, bias: Any = (), **attributes: Any) -> _Map:
    """Add a node whose output is rounded to the range of `probed`. A range that starts at 0 does a ReLU's work."""
    low, high = HEADROOM * probed.min().clamp(max=0), HEADROOM * probed.max().clamp(min=TINY)
    step = (high - low) / 255
    zero = (-low / step).round().to(torch.uint8)
    return _Map(graph.op(kind, *inputs, step, zero, *bias, **attributes), probed, step, zero)


def _folded(conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
    return fuse_conv_bn_weights(
        conv.weight, None, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )


def _convolved(graph: GraphWriter, source: _Map, conv: Any, norm: Any, has_relu: bool = False) -> _Map:
    weight, bias = _folded(conv, norm)
    by_place = weight.permute(0, 2, 3, 1)  # the order in which ONNX Runtime pairs the products
    least_steps = bias.abs() / source.step / MOST_BIAS  # the bias of a channel with next to no weights must still fit
    codes, steps = rounded_weights(by_place.flatten(1), least_steps)
    codes = codes.reshape(by_place.shape).permute(0, 3, 1, 2)
    probed = norm(conv(source.probed))
    return _rounded(
        graph,
        probed.relu() if has_relu else probed,
        "QLinearConv",
        *source.inputs,
        codes,
        steps,
        torch.zeros_like(steps, dtype=torch.int8),
        bias=[(bias / source.step / steps).round().int()],
        strides=conv.stride,
        pads=conv.padding * 2,
    )


def _stem(graph: GraphWriter, resnet: Any, probe: Tensor) -> _Map:
    """It stays in float32, since three channels gain little from int8."""
    conv = resnet.conv1
    features = graph.op("Conv", "images", *_folded(conv, resnet.bn1), strides=conv.stride, pads=conv.padding * 2)
    pooled = graph.op("MaxPool", graph.op("Relu", features), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return _rounded(graph, resnet.maxpool(resnet.bn1(conv(probe)).relu()), "QuantizeLinear", pooled)


def _block(graph: GraphWriter, source: _Map, block: Any) -> _Map:
    branch = _convolved(graph, source, block.conv1, block.bn1, has_relu=True)
    branch = _convolved(graph, branch, block.conv2, block.bn2, has_relu=True)
    branch = _convolved(graph, branch, block.conv3, block.bn3)
    shortcut = _convolved(graph, source, *block.downsample) if block.downsample else source
    probed = (branch.probed + shortcut.probed).relu()
    return _rounded(graph, probed, "QLinearAdd", *branch.inputs, *shortcut.inputs, domain=RUNTIME_OPS)


@torch.no_grad()
def _graph(resnet: Any, probe: Tensor) -> bytes:
    graph = GraphWriter()
    features = _stem(graph, resnet, probe)
    for block in (*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4):
        features = _block(graph, features, block)
    graph.op("DequantizeLinear", *features.inputs, output="features")
    graph.model.graph.input.append(helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, None, None]))
    graph.model.graph.output.append(helper.make_tensor_value_info("features", TensorProto.FLOAT, [None] * 4))
    return graph.model.SerializeToString()
