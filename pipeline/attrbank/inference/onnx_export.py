"""An export as one ONNX graph."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.log import log
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.torch_graph import Predictor

TOLERANCE = 1e-4


class _Graph(nn.Module):
    slope: Tensor
    intercept: Tensor

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.predictor = Predictor(bundle)
        self.register_buffer("slope", torch.tensor(bundle.meta.operating_point.slope))
        self.register_buffer("intercept", torch.tensor(bundle.meta.operating_point.intercept))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, _ = self.predictor(images)
        return torch.sigmoid(self.slope * logits + self.intercept), logits


def write_onnx(bundle: Bundle, path: Path) -> None:
    with needs_extra("--onnx", "onnx"):
        import onnx
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    meta, point = bundle.meta, bundle.meta.operating_point
    if any(part.windows and part.windows.source == "histograms" for part in meta.parts):
        raise AttrbankError(
            "Histogram features are not computed by a network, so they have no ONNX graph. Leave out --onnx."
        )
    graph = _Graph(bundle).eval()
    spec = graph.predictor.network.spec
    images = np.random.default_rng(0).integers(256, size=(3, spec.height, spec.width, 3), dtype=np.uint8)
    model = _traced(graph, torch.from_numpy(images[:2]), spec.backbone)
    properties = {
        "attributes": meta.attributes,
        "thresholds": point.probabilities(np.array(point.thresholds)).tolist(),
        "logit_thresholds": point.thresholds,
        "exclusive": {group: meta.groups[group] for group in meta.exclusive},
        "exclusive_rule": "the most probable member",
        "input": f"uint8 RGB (batch, {spec.height}, {spec.width}, 3), resized with Pillow's bilinear filter",
    }
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in properties.items()})
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    path.write_bytes(model.SerializeToString())
    found = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"]).run(None, {"images": images})[0]
    if (difference := np.abs(found - graph(torch.from_numpy(images))[0].numpy()).max()) > TOLERANCE:
        log.warning(f"On random pixels, ONNX Runtime's probabilities differ from torch's by up to {difference:.1g}.")


def _traced(graph: nn.Module, example: Tensor, backbone: str) -> Any:
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph,
                (example,),
                input_names=["images"],
                output_names=["probabilities", "logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        raise AttrbankError(f"torch cannot export {backbone} to ONNX: {str(error)[:600]}") from error
    finally:
        chatter.setLevel(level)
    assert program is not None
    return program.model_proto
