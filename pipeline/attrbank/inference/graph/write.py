"""An export's graph on disk, in float32 or in int8."""

from pathlib import Path

from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.onnx_engine import OnnxEngine
from attrbank.inference.graph.quantise import PROJECTION, fold_transposes, layers_of, quantised
from attrbank.inference.graph.sensitivity import prepare_for_int8
from attrbank.inference.graph.trace import Graph, check_against_torch, describe, save, traced
from attrbank.inference.int8 import Int8Report, OwnImages, measured


def write_float32(bundle: Bundle, path: Path) -> None:
    graph = Graph(bundle)
    model = traced(graph)
    describe(model, bundle)
    save(model, path)
    check_against_torch(graph, path)


def write_int8(bundle: Bundle, path: Path, images: OwnImages) -> Int8Report:
    graph, pixels = Graph(bundle), images.for_calibration(bundle)
    bears_int8 = prepare_for_int8(graph.predictor.network, pixels)
    sensitive = [layer for layer, bears in bears_int8.items() if not bears]
    # That form has half of a small model's weights, and a bounded output. A whitening would magnify the rounding.
    bears_int8[PROJECTION] = bundle.spec.projection == "bn-relu"
    model = traced(graph)
    fold_transposes(model)
    layers = {node: layer for node, layer in layers_of(model).items() if bears_int8.get(layer)}
    model = quantised(model, layers, pixels, path.parent)
    describe(model, bundle)
    save(model, path)
    validation = measured(bundle, OnnxEngine(path, is_int8=True, streams=True), images)
    return Int8Report(len(pixels), len(set(layers.values())), sensitive, validation)
