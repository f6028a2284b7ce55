"""Every kind of graph, in runtimes other than the one that attrbank uses."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import attrbank
from attrbank.heads import memory
from attrbank.inference.bundle import Bundle
from attrbank.inference.graph import write_float32
from attrbank.inference.predict import open_export
from helpers import SMALL_NETWORK, SMALL_SIGLIP, SMALL_STUDENT, dataset_of, head_of, write_recipe
from tiny_hub import SMALL_WORDS, use_hub

FEW = {"data.demo_images": 200}
WIDER = SMALL_NETWORK | {"model.width": 32}  # OpenVINO refuses to pool a map that is narrower than the kernel


def linear(_request):
    return attrbank.run_all(dataset="demo", settings=WIDER | FEW | {"stage1.epochs": 3})


def windows(_request):
    settings = WIDER | FEW | {"stage2.windows": "stripes", "model.flip_average": True}
    attrbank.run_all(dataset="demo", settings=settings)
    return attrbank.run_decorrelate(dataset="demo", settings=settings | {"decorrelate.lambdas": [0.001]})


def words(request):
    use_hub(request.getfixturevalue("monkeypatch"), request.getfixturevalue("hub_folder"))
    phrases = {name: f"a {name}" for name in ("hat", "backpack")}
    return attrbank.run_all(dataset="demo", describe=phrases, settings=SMALL_WORDS | {"data.demo_images": 700})


def joined(_request):
    members = [
        attrbank.run_stage1(dataset="demo", config="siglip", settings=SMALL_SIGLIP | FEW)["key"],
        attrbank.run_stage1(dataset="demo", config=write_recipe("small.toml", WIDER), settings=FEW)["key"],
    ]
    return attrbank.run_all(dataset="demo", config="duo", settings=FEW | {"model.members": members})


def student(request):
    settings = SMALL_STUDENT | {"distill.steps": 40}
    return attrbank.run_distill(from_key=cached("trained")(request)["key"], settings=settings)


def in_cells(request):
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setattr(memory, "EXACT_IMAGES", 200)
    monkeypatch.setattr(memory, "CELL_IMAGES", 150)
    result = attrbank.run_refit(from_key=cached("frozen")(request)["key"], force=True, workers=1)
    assert len(head_of(result).classifier.tensors["centres"]) > 1
    return result


def cached(fixture):
    def copy(request):
        shutil.copytree(request.getfixturevalue(fixture).cache, "cache")
        return request.getfixturevalue(fixture).result

    return copy


HEADS = {
    "linear": linear,
    "memory": cached("frozen"),
    "memory-in-cells": in_cells,
    "blend": cached("queried"),
    "windows-and-flips": windows,
    "words": words,
    "joined": joined,
    "student": student,
}
KINDS = [(name, False) for name in HEADS] + [(name, True) for name in ("linear", "memory", "blend", "student")]


def in_onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    return lambda pixels: session.run(["probabilities"], {"images": pixels})[0]


def in_openvino(path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)  # or importing it would report to its makers
        import openvino
    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: model(pixels)["probabilities"]


def in_opencv(path):
    cv2 = pytest.importorskip("cv2", exc_type=ImportError)  # as where libGL is missing
    network = cv2.dnn.readNetFromONNX(path)

    def run(pixels):
        network.setInput(pixels)
        return network.forward("probabilities")

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "int8"), KINDS)
def test_a_graph_agrees_with_attrbank_in_other_runtimes(kind, int8, request, trained):
    attrbank.export_model("model", from_key=HEADS[kind](request)["key"], onnx=True, int8=int8, with_memory=True)
    images = list(map(dataset_of(**trained.options).image, range(8)))
    expected = attrbank.load_model("model", "cpu", engine="onnx" if int8 else "torch").predict(images).probabilities
    assert np.ptp(expected, axis=0).max() > 0.005  # or mixing up the images would go unseen
    pixels = np.stack(list(map(Bundle.of_export(open_export("model")).pixels, images)))
    # Where activations are in int8 too, a last bit can move one by a whole step.
    tolerance = 0.03 if int8 and kind != "student" else 1e-3
    graph = onnx.load("model/model.onnx").graph
    # Older torch spells GELU out with Erf, and OpenCV 5.1 crashes as it reads that.
    is_old_gelu = torch.__version__ < "2.9" and any(node.op_type == "Erf" for node in graph.node)
    for runtime in [in_onnx_runtime, in_openvino, *([] if int8 or is_old_gelu else [in_opencv])]:
        run = runtime("model/model.onnx")
        for size in (1, 8):
            assert run(pixels[:size]) == pytest.approx(expected[:size], abs=tolerance), (runtime.__name__, size)
    assert {node.op_type for node in graph.node if "images" in node.input} <= {"Cast", "Shape"}  # as TensorRT needs


@pytest.mark.slow
def test_a_memory_with_no_known_label_of_an_attribute_gives_a_number(frozen):
    attrbank.export_model("model", from_key=frozen.result["key"], cache=frozen.cache, with_memory=True)
    bundle = Bundle.of_export(open_export("model"))
    bundle = replace(bundle, tensors=bundle.tensors | {"0/sides": 0 * bundle.tensors["0/sides"]})
    write_float32(bundle, Path("model.onnx"))
    pixels = np.zeros((1, bundle.spec.height, bundle.spec.width, 3), np.uint8)
    assert np.isfinite(in_onnx_runtime("model.onnx")(pixels)).all()
