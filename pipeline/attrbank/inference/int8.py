"""An export's graph with its backbone in int8. Ranges are fixed on training images, and heads stay in float32."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError, log
from attrbank.execution.progress import Progress
from attrbank.execution.workers import batched
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.onnx_engine import OnnxEngine
from attrbank.inference.engines.torch_engine import TorchEngine
from attrbank.inference.graph import Graph, save_graph, trace, write_graph
from attrbank.inference.predict import Runner
from attrbank.inference.scoring import Int8Report, OwnImages, run_on_rows
from attrbank.network.joined import AnyNetwork
from attrbank.network.tracing import quiet
from attrbank.settings.schema import RunSettings

Layer = nn.Linear | nn.Conv2d
WEIGHT_LEVELS = 64  # on each side of zero; see `reduce_range` below
CALIBRATION_IMAGES, PROBE_IMAGES, RANGE_IMAGES = 128, 8, 32
AGREEMENT_IMAGES, LEAST_AGREEMENT = 256, 98.0  # the second in percent of decisions
# How far the rounding of one layer moves the logits, as a share of their spread over images.
WORTH_EQUALISING, SENSITIVE = 0.025, 0.2
TINY = 1e-12

BACKBONE = "predictor.network.backbone."
PROJECTION = "projection"
MEMBERS_PROJECTION = re.compile(rf"\d+\.{PROJECTION}")  # in a joined network
WEIGHTED = ("Conv", "Gemm", "MatMul")
FOLLOWERS = ("Relu", "Clip", "MaxPool", "Add")  # quantised too, so that values stay int8 between convolutions
# An activation's range is the mean of its extremes in batches of this size, so that one outlier cannot widen it.
CALIBRATION_BATCH = 2


@torch.no_grad()
def _prepare_for_int8(network: AnyNetwork, pixels: np.ndarray) -> dict[str, bool]:
    """Equalise the layers that need it, which changes no output, and return whether each tolerates int8."""
    layers = {name: module for name, module in network.backbone.named_modules() if _is_quantisable(module)}
    layers = {name: layer for name, layer in layers.items() if not MEMBERS_PROJECTION.fullmatch(name)}
    probes = torch.from_numpy(pixels[:PROBE_IMAGES])
    errors = _rounding_errors(network, layers, probes)
    # Only plain linear layers are equalised. Scaling a convolution's input would force a return to float32 between
    # two int8 layers, and a subclass may compute anything.
    linear = {name: layer for name, layer in layers.items() if type(layer) is nn.Linear}
    uneven = {name: layer for name, layer in linear.items() if errors[name] > WORTH_EQUALISING}
    for name, extents in _input_extents(network, uneven, torch.from_numpy(pixels[:RANGE_IMAGES])).items():
        _equalise(uneven[name], extents)
    errors |= _rounding_errors(network, uneven, probes)
    return {name: error <= SENSITIVE for name, error in errors.items()}


def _is_quantisable(module: nn.Module) -> bool:
    """Return whether a layer may go to int8. Depthwise convolutions and patch embeddings would lose too much."""
    if not isinstance(module, nn.Conv2d):
        return isinstance(module, nn.Linear)
    cuts_patches = module.stride == module.kernel_size != (1, 1)
    return module.weight.shape[1] > 1 and not cuts_patches


def _is_projection_quantised(network: AnyNetwork) -> bool:
    """Return whether the projection after the backbone goes to int8 too.

    A `bn-relu` projection holds half of a small model's weights, and its batch norm keeps its output in a narrow range.
    The others stay in float32: a projection that whitens features would magnify the rounding errors.
    """
    return network.spec.projection == "bn-relu"


def _rounding_errors(network: AnyNetwork, layers: Mapping[str, Layer], pixels: Tensor) -> dict[str, float]:
    """Return how far rounding each layer alone moves stage 1's logits, as a share of their spread over images.

    The head's logits would not do, since a head that remembers these training images would hardly move.
    """
    # A model made from phrases alone has constant logits in stage 1, so its features are measured instead.
    has_learnt = bool(network(pixels).std(dim=0).any())

    def outputs() -> Tensor:
        return network(pixels) if has_learnt else network.encode(pixels).pooled

    exact, errors = outputs(), {}
    spread = exact.var(dim=0).mean().clamp(min=TINY)
    with Progress("Finding sensitive layers", len(layers), "layers") as bar:
        for name, layer in layers.items():
            with _rounded(layer):
                errors[name] = float(((outputs() - exact).square().mean() / spread).sqrt())
            bar.update()
    return errors


@contextmanager
def _rounded(layer: Layer) -> Iterator[None]:
    """Round a layer's weights and input for a while, as int8 would."""
    exact = layer.weight.data
    steps = exact.abs().amax(dim=tuple(range(1, exact.ndim)), keepdim=True).clamp(min=TINY) / WEIGHT_LEVELS
    layer.weight.data = (exact / steps).round() * steps
    try:
        with layer.register_forward_pre_hook(lambda _, inputs: (_to_8_bits(inputs[0]), *inputs[1:])):
            yield
    finally:
        layer.weight.data = exact


def _to_8_bits(values: Tensor) -> Tensor:
    step = (values.max().clamp(min=0) - values.min().clamp(max=0)).clamp(min=TINY) / 255
    return (values / step).round() * step


def _input_extents(network: AnyNetwork, layers: Mapping[str, Layer], pixels: Tensor) -> dict[str, Tensor]:
    """Return the largest magnitude in each input channel. A layer that is never called has none."""
    extents: dict[str, Tensor] = {}

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        largest = inputs[0].abs().flatten(0, -2).amax(dim=0)
        extents[name] = torch.maximum(largest, extents.get(name, largest))

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        for batch in pixels.split(PROBE_IMAGES):
            network(batch)
    return extents


def _equalise(layer: Layer, extents: Tensor) -> None:
    """Share each channel's scale evenly between input and weights, as SmoothQuant does (Xiao et al., 2023)."""
    weights = layer.weight.abs().amax(dim=0)
    # The floors keep a channel that happened to be silent from being amplified without bound.
    scales = (extents.clamp(min=1e-2 * extents.median() + TINY) / weights.clamp(min=1e-2 * weights.max() + TINY)).sqrt()
    layer.weight.data = layer.weight.data * scales
    inverse = 1 / scales
    layer.register_forward_pre_hook(lambda _, inputs: (inputs[0] * inverse, *inputs[1:]))


class _Batches(CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.batches = ({"images": batch} for batch in batched(pixels, CALIBRATION_BATCH))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def _fold_transposes(model: onnx.ModelProto) -> None:
    """Transpose weights in place. torch leaves that to run time for large ones, which the quantiser then misses."""
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    uses = Counter(name for node in model.graph.node for name in node.input)
    for index, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Transpose" and node.input[0] in weights and uses[node.input[0]] == 1:
            tensor, order = weights[node.input[0]], node.attribute[0].ints if node.attribute else None
            tensor.CopyFrom(from_array(to_array(tensor).transpose(order), node.output[0]))
            del model.graph.node[index]


def _layers_by_node(model: onnx.ModelProto) -> dict[str, str]:
    """Map each node that could be quantised to the layer that it computes."""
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
    """Return the modules that torch was in when it made this node, outermost first."""
    notes = {note.key: note.value for note in node.metadata_props}
    return ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]"))


def _quantise(model: onnx.ModelProto, nodes: Collection[str], pixels: np.ndarray, scratch: Path) -> onnx.ModelProto:
    """Quantise these nodes with fixed ranges, so that an image's answer does not depend on its batch."""
    if not nodes:
        raise AttrbankError("This backbone has no layer that int8 would not harm. Leave out --int8.")
    chosen = [*nodes, *_followers(model, nodes)]
    with TemporaryDirectory(dir=scratch) as folder, quiet(""):
        before, after = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        is_split = save_graph(model, before)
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
    """Return the nodes all of whose inputs are in int8 already."""
    in_int8, followers = set[str](), []
    for node in model.graph.node:
        inputs = node.input if node.op_type == "Add" else node.input[:1]
        if node.op_type in FOLLOWERS and in_int8.issuperset(inputs):
            followers.append(node.name)
            in_int8.update(node.output)
        elif node.op_type != "MatMul" and node.name in nodes:
            in_int8.update([node.input[0], *node.output])
    return followers


def _is_mobile(network: AnyNetwork) -> bool:
    """Return whether it has depthwise convolutions and batch norms, as MobileNets do. int8 ruins their activations."""
    modules = list(network.backbone.modules())
    has_depthwise = any(isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1 for module in modules)
    return has_depthwise and any(isinstance(module, nn.BatchNorm2d) for module in modules)


def _store_in_int8(model: onnx.ModelProto, nodes: Collection[str]) -> None:
    """Round these nodes' weights, by output channel. A runtime turns them back into float32 as it loads the graph."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name in dict.fromkeys(node.input[1] for node in model.graph.node if node.name in nodes):
        weights = to_array(tensors[name])
        steps = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True).clip(min=TINY) / 127
        tensors[name].CopyFrom(from_array(np.rint(weights / steps).astype(np.int8), f"{name}.codes"))
        model.graph.initializer.append(from_array(steps, f"{name}.steps"))
        # ONNX Runtime folds a Cast and a Mul as it loads, but would compute DequantizeLinear for every batch.
        widen = make_node("Cast", [f"{name}.codes"], [f"{name}.whole"], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, make_node("Mul", [f"{name}.whole", f"{name}.steps"], [name]))
        model.graph.node.insert(0, widen)


def _with_int8_weights(graph: Graph) -> tuple[onnx.ModelProto, Int8Report]:
    modules = graph.predictor.network.backbone.named_modules()
    rounded = {name for name, module in modules if _is_quantisable(module) and not MEMBERS_PROJECTION.fullmatch(name)}
    if _is_projection_quantised(graph.predictor.network):
        rounded.add(PROJECTION)
    model = trace(graph)
    _fold_transposes(model)
    layers = {node: layer for node, layer in _layers_by_node(model).items() if layer in rounded}
    _store_in_int8(model, layers)
    return model, Int8Report(0, len(set(layers.values())), [], None)


def _with_int8_layers(graph: Graph, pixels: np.ndarray, scratch: Path) -> tuple[onnx.ModelProto, Int8Report]:
    tolerates_int8 = _prepare_for_int8(graph.predictor.network, pixels)
    sensitive = [layer for layer, tolerates in tolerates_int8.items() if not tolerates]
    tolerates_int8[PROJECTION] = _is_projection_quantised(graph.predictor.network)
    model = trace(graph)
    _fold_transposes(model)
    layers = {node: layer for node, layer in _layers_by_node(model).items() if tolerates_int8.get(layer)}
    report = Int8Report(len(pixels), len(set(layers.values())), sensitive, None)
    return _quantise(model, layers, pixels, scratch), report


@dataclass(frozen=True)
class Agreement:
    """How near int8's answers are to float32's, which takes no label."""

    images: int
    decisions: float  # the percentage that are the same
    probability_change: float  # the mean of its size

    def __str__(self) -> str:
        return (
            f"On {self.images:,} training images, int8 makes {self.decisions:.1f}% of float32's decisions, "
            f"and moves a probability by {self.probability_change:.3f} on average."
        )


@dataclass(frozen=True)
class UnvalidatedReport(Int8Report):
    """The report of a model that has no validation labels, such as one made from phrases."""

    agreement: Agreement

    def caution(self) -> str | None:
        is_poor = self.agreement.decisions < LEAST_AGREEMENT
        return f"{self.agreement} For float32, export without --int8." if is_poor else None


def _agreement(rounded: Runner, images: OwnImages, rows: np.ndarray) -> Agreement:
    """Compare the int8 graph with the network in float32, which is what a float32 graph is checked against."""
    exact = Runner(rounded.bundle, TorchEngine(rounded.bundle, RunSettings(device="cpu", precision="float32")))
    ours, theirs = (
        runner.predictions(run_on_rows(runner, images.open, rows, f"Measuring {name}")[0])
        for name, runner in (("int8", rounded), ("float32", exact))
    )
    change = np.abs(ours.probabilities - theirs.probabilities).mean()
    return Agreement(len(rows), 100 * float(np.mean(ours.decisions == theirs.decisions)), float(change))


def write_int8(bundle: Bundle, path: Path, images: OwnImages) -> Int8Report:
    """Write a bundle's graph with its backbone in int8, and measure what that costs: on validation, if it can."""
    graph, shuffled = Graph(bundle), np.random.default_rng(0).permutation(images.train)
    if _is_mobile(graph.predictor.network):
        model, report = _with_int8_weights(graph)
    else:
        pixels = np.stack([bundle.pixels(images.open(row)) for row in shuffled[:CALIBRATION_IMAGES].tolist()])
        model, report = _with_int8_layers(graph, pixels, path.parent)
    write_graph(model, bundle, path)
    runner = Runner(bundle, OnnxEngine(path, is_int8=True, streams=True))
    validation = images.compare_int8(runner)
    if validation and validation["float32"]["mA"] is not None:
        return replace(report, validation=validation)
    # These are the last of the shuffled images, since the first ones fixed the ranges.
    agreement = _agreement(runner, images, shuffled[-AGREEMENT_IMAGES:])
    measured = UnvalidatedReport(report.calibration_images, report.int8_layers, report.float_layers, None, agreement)
    if not measured.caution():
        log.info(agreement)
    return measured
