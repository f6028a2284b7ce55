"""An export as one ONNX graph, from pixels to decisions."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError
from attrbank.inference.bundle import ONNX_DATA, Bundle
from attrbank.inference.engines.onnx_engine import BASELINE, HEAT_MAPS, OnnxEngine
from attrbank.inference.engines.torch_engine import Predictor
from attrbank.network.tracing import traced

TOLERANCE = 0.01
OUTPUTS = ("probabilities", "logits", "decisions", BASELINE)
LARGEST_SINGLE_FILE = 1_900_000_000  # bytes of weights; Protocol Buffers end at 2 GiB


class Graph(nn.Module):
    """A predictor with its operating point. Its probabilities and decisions are those of `OperatingPoint`."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        if any(part.windows and part.windows.source == "histograms" for part in bundle.meta.parts):
            raise AttrbankError(
                "Histogram features are not computed by a network, so they have no ONNX graph. Leave out --onnx."
            )
        point = bundle.meta.operating_point
        self.predictor = Predictor(bundle)
        # The mean and deviation are expanded to the image's shape, since ONNX Runtime is slow to broadcast them.
        for tower in self.predictor.network.towers:
            shape = (tower.spec.height, tower.spec.width, 3)
            tower.mean, tower.std = tower.mean.expand(shape).clone(), tower.std.expand(shape).clone()
        self.most_probable = point.most_probable
        self.slope, self.intercept = torch.tensor(point.slope), torch.tensor(point.intercept)
        self.thresholds = torch.tensor(_rounded_down(np.array(point.thresholds)))
        self.groups = [torch.tensor(bundle.exclusive == group) for group in range(len(bundle.meta.exclusive))]
        self.positions = torch.arange(len(point.slope))
        self.summing_to_one = [torch.isin(self.positions, torch.tensor(each)) for each in point.summing_to_one]
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, *others = self.predictor(images)
        calibrated = self.slope * logits + self.intercept
        ranks = calibrated if self.most_probable else logits - self.thresholds
        decisions = logits > self.thresholds
        for members in self.groups:
            winners = torch.where(members, ranks, -torch.inf).argmax(dim=1, keepdim=True)
            decisions = (decisions & ~members) | (self.positions == winners)
        probabilities = torch.sigmoid(calibrated)
        for members in self.summing_to_one:
            logs = torch.where(members, -nn.functional.softplus(-calibrated), -torch.inf)
            probabilities = torch.where(members, logs.softmax(dim=1), probabilities)
        return probabilities, logits, decisions, *others


def _rounded_down(values: np.ndarray) -> np.ndarray:
    """Round to float32 such that a float32 exceeds the result exactly where it exceeds the value."""
    near = values.astype(np.float32)
    return np.where(near > values, np.nextafter(near, np.float32(-np.inf)), near)


def trace(graph: Graph) -> onnx.ModelProto:
    images = torch.from_numpy(_random_pixels(graph)[:2])
    spec = graph.predictor.network.spec
    return traced(graph, images, [*OUTPUTS, *[HEAT_MAPS] * spec.has_heat_maps], spec.backbone).model_proto


def write_graph(model: onnx.ModelProto, bundle: Bundle, path: Path) -> None:
    """Save a graph with all that another language needs to know, and nothing of this machine."""
    meta, point, spec = bundle.meta, bundle.meta.operating_point, bundle.spec
    properties: dict[str, object] = {
        "attributes": meta.attributes,
        "thresholds": point.probability_thresholds.tolist(),
        "logit_thresholds": point.thresholds,
        "exclusive": {group: meta.groups[group] for group in meta.exclusive},
        "exclusive_rule": "the most probable member",
        "input": f"uint8 RGB (batch, {spec.height}, {spec.width}, 3), resized with Pillow's bilinear filter",
    }
    if spec.members:
        properties["input"] = f"{properties['input']} to each of `views`, laid side by side from the top left"
        properties["views"] = spec.sizes
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in properties.items()})
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    save_graph(model, path)


def save_graph(model: onnx.ModelProto, path: Path) -> bool:
    """Save a graph, and return whether its weights went to a second file, which also removes them from `model`."""
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > LARGEST_SINGLE_FILE
    # Tensors are marked here, since `save_model(location=...)` fails if the current folder has a file of that name.
    for tensor in model.graph.initializer:
        if is_large and len(tensor.raw_data) >= 1024:
            onnx.external_data_helper.set_external_data(tensor, ONNX_DATA)
    onnx.save_model(model, path)
    if is_large:
        path.with_name(ONNX_DATA).chmod(path.stat().st_mode)  # onnx makes it private
    return is_large


def _random_pixels(graph: Graph) -> np.ndarray:
    spec = graph.predictor.network.spec
    return np.random.default_rng(0).integers(256, size=(3, spec.height, spec.width, 3), dtype=np.uint8)


def write_float32(bundle: Bundle, path: Path) -> None:
    """Write a bundle's float32 graph, and check it against torch on random pixels."""
    graph = Graph(bundle)
    write_graph(trace(graph), bundle, path)
    images = _random_pixels(graph)
    found = OnnxEngine(path, is_int8=False, streams=False).session.run(None, {"images": images})[0]
    difference = np.abs(found - graph(torch.from_numpy(images))[0].numpy()).max()
    if not difference <= TOLERANCE:
        raise AttrbankError(
            f"On random pixels, ONNX Runtime's probabilities differ from torch's by up to {difference:.1g}, "
            "so nothing was written. Upgrade onnxruntime and onnxscript, or leave out --onnx."
        )
