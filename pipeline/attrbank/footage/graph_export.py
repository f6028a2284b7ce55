"""A detector as an ONNX graph, for an export to take along."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from attrbank.core.messages import AttrbankError
from attrbank.footage.detector_files import DetectorChoice
from attrbank.footage.graph_detector import GRAPH, GRAPH_SPEC, GraphDetector, GraphSpec
from attrbank.footage.torch_detector import TorchDetector
from attrbank.network.tracing import quiet
from attrbank.settings.schema import RunSettings
from attrbank.store.files import write_json

TRACED_SIZE, CHECKED_SIZE = (640, 480), (854, 500)
TOLERANCE = 0.02  # of a score


class _Graph(torch.nn.Module):
    """A processor's steps after resizing, the model, and for each of its queries the box and the class's score."""

    def __init__(self, detector: TorchDetector) -> None:
        super().__init__()
        processor, self.model, self.detector = detector.processor, detector.model, detector
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0.0, 1.0)
        self.scale = (processor.rescale_factor if processor.do_rescale else 1.0) / torch.tensor(std)
        self.shift = torch.tensor(mean) / torch.tensor(std)

    def forward(self, frame: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.decoded(self.model(pixel_values=(frame.float() * self.scale - self.shift).permute(0, 3, 1, 2)))

    def decoded(self, outputs: Any) -> tuple[torch.Tensor, torch.Tensor]:
        logits, (centres, sizes) = outputs.logits[0], outputs.pred_boxes[0].chunk(2, -1)
        scores = logits.softmax(-1) if self.detector.is_softmax(outputs) else logits.sigmoid()
        return torch.cat([centres - sizes / 2, centres + sizes / 2], -1), scores[:, self.detector.classes].amax(-1)


@torch.no_grad()
def write_detector(choice: DetectorChoice, folder: Path) -> None:
    """Write a detector's graph into an export's folder, after checking it against the model with its own processor."""
    detector = TorchDetector(choice, RunSettings(device="cpu", precision="float32"))
    noise = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    picture, graph = Image.fromarray(noise).resize(CHECKED_SIZE), _Graph(detector).eval()
    inputs = detector.inputs(picture)
    outputs, (height, width) = detector.model(**inputs), inputs["pixel_values"].shape[2:]
    limits = detector.size_limits
    spec = GraphSpec(choice.wanted, detector.least_score(outputs), limits or (width, height), bool(limits))
    free = torch.export.Dim.DYNAMIC
    try:
        with quiet("torch.onnx", "onnxscript", "onnx_ir"):
            program = torch.onnx.export(
                graph,
                (torch.from_numpy(spec.pixels(picture.resize(TRACED_SIZE))),),
                input_names=["frame"],
                output_names=["boxes", "scores"],
                dynamic_shapes=({1: free, 2: free},) if limits else None,
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        raise AttrbankError(f"torch cannot export {choice.name} to ONNX: {str(error)[:600]}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    content = model.SerializeToString()
    (scores,) = GraphDetector.of(content, spec).session.run(["scores"], {"frame": spec.pixels(picture)})
    if not np.abs(np.sort(scores) - np.sort(graph.decoded(outputs)[1].numpy())).max() <= TOLERANCE:
        raise AttrbankError(f"The graph of {choice.name} scores otherwise than the model does, so it was not written.")
    (folder / GRAPH).write_bytes(content)
    write_json(folder / GRAPH_SPEC, spec)
