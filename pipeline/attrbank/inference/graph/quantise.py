"""A graph's backbone in int8, with ranges fixed on training images. The heads stay in float32."""

import ast
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from attrbank.core.errors import AttrbankError
from attrbank.inference.graph.trace import is_large, quiet, save

BACKBONE = "predictor.network.backbone."
PROJECTION = "projection"
WEIGHTED = ("Conv", "Gemm", "MatMul")
FOLLOWERS = ("Relu", "Clip", "MaxPool", "Add")  # between two convolutions they spare a return to float32
# A range is the mean of the extremes of such batches, so that one rare value does not coarsen all others.
CALIBRATION_BATCH = 2


class _Batches(CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        starts = range(0, len(pixels), CALIBRATION_BATCH)
        self.batches = ({"images": pixels[start : start + CALIBRATION_BATCH]} for start in starts)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def fold_transposes(model: onnx.ModelProto) -> None:
    """torch leaves large weights to be transposed at run time, which would hide them from the quantiser."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    uses = Counter(name for node in model.graph.node for name in node.input)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Transpose" and node.input[0] in weights and uses[node.input[0]] == 1:
            tensor, order = weights[node.input[0]], node.attribute[0].ints if node.attribute else None
            tensor.CopyFrom(from_array(to_array(tensor).transpose(order), node.output[0]))
            del model.graph.node[index]


def layers_of(model: onnx.ModelProto) -> dict[str, str]:
    """By each node that could be quantised, the layer that it computes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = {}
    for node in model.graph.node:
        if node.op_type not in WEIGHTED or node.input[1] not in weights:
            continue
        if node.input[1] == f"predictor.network.{PROJECTION}.weight":
            layers[node.name] = PROJECTION
        elif node.input[1].startswith(BACKBONE):
            layers[node.name] = node.input[1].removeprefix(BACKBONE).rpartition(".")[0]
        elif scopes := [scope for scope in _scopes(node) if scope.startswith(BACKBONE)]:
            layers[node.name] = scopes[-1].removeprefix(BACKBONE)
    return layers


def _scopes(node: onnx.NodeProto) -> list[str]:
    """The modules that torch was in when it made this node, outermost first."""
    notes = {note.key: note.value for note in node.metadata_props}
    return ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))


def quantised(model: onnx.ModelProto, nodes: Collection[str], pixels: np.ndarray, scratch: Path) -> onnx.ModelProto:
    """Ranges are fixed, not taken from each batch, so an image's answer does not depend on the images beside it."""
    if not nodes:
        raise AttrbankError("This backbone has no layer that int8 would not harm. Leave out --int8.")
    chosen, is_split = [*nodes, *_followers(model, nodes)], is_large(model)
    with TemporaryDirectory(dir=scratch) as folder, quiet(""):
        before, after = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        save(model, before)
        quantize_static(
            before,
            after,
            _Batches(pixels),
            op_types_to_quantize=[*WEIGHTED, *FOLLOWERS],
            nodes_to_quantize=chosen,
            per_channel=True,
            reduce_range=True,  # weights of 7 bits: with 8, sums overflow on x86 processors that lack VNNI
            activation_type=QuantType.QUInt8,
            use_external_data_format=is_split,
            extra_options={"CalibMovingAverage": True, "OpTypesToExcludeOutputQuantization": ["MatMul"]},
        )
        return onnx.load_model(after)


def _followers(model: onnx.ModelProto, nodes: Collection[str]) -> list[str]:
    """The nodes all of whose inputs are in int8 already."""
    in_int8, followers = set[str](), []
    for node in model.graph.node:
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        if node.op_type in FOLLOWERS and in_int8.issuperset(inputs):
            followers.append(node.name)
            in_int8.update(node.output)
        elif node.op_type != "MatMul" and node.name in nodes:
            in_int8.update([node.input[0], *node.output])
    return followers
