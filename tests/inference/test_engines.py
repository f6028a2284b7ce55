import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from msgspec.structs import replace as with_fields
from scipy.special import expit

import attrbank
from attrbank.execution.workers import batched, threaded_map
from attrbank.inference import graph, int8
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines import choose, torch_engine
from attrbank.inference.graph import write_float32
from attrbank.inference.predict import open_export
from attrbank.inference.scoring import Int8Report
from attrbank.network.factory import blank_network
from attrbank.store.result import write_manifest
from helpers import (
    SMALL_STUDENT,
    TINY,
    as_installed_for_predict,
    cli,
    cli_json,
    dataset_of,
    refusal,
    sets,
    without_torch,
)


@pytest.fixture(scope="module")
def graphed(trained, tmp_path_factory):
    """An export whose graph counts as too large for one file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "LARGEST_SINGLE_FILE", 0)
        return Path(attrbank.export_model(tmp_path_factory.mktemp("onnx") / "m", onnx=True, **trained.options)["path"])


def probabilities(answer):
    return np.array([list(record["probabilities"].values()) for record in answer["predictions"]])


def some_paths(trained, count=40):
    return list(map(trained.dataset.path, trained.dataset.indices("test")[:count]))


@pytest.mark.slow
def test_the_graph_predicts_and_evaluates_as_torch_does_and_without_it(trained, graphed, exported):
    assert (graphed / "model.onnx.data").stat().st_size > (graphed / "model.onnx").stat().st_size
    paths = some_paths(trained)
    expected = cli_json("predict", graphed, *paths, "--engine", "torch")
    found = json.loads(without_torch("predict", graphed, *paths, "--batch-size", 3, "--json").stdout)
    assert (found["engine"], expected["engine"]) == ("onnx", "torch")
    assert probabilities(found) == pytest.approx(probabilities(expected), abs=1e-4)
    data = ["--dataset", trained.dataset.root / "labels.csv", "--split", "all", "--resamples", 0]
    metrics = json.loads(without_torch("evaluate", graphed, *data, "--json").stdout)["metrics"]
    for head, by_split in cli_json("evaluate", exported, *data)["metrics"].items():
        assert metrics[head]["all"] == pytest.approx(by_split["all"], abs=0.05)


def test_an_engine_that_cannot_do_what_is_asked_says_why(trained, graphed, exported):
    path = some_paths(trained, 1)[0]
    assert cli_json("predict", graphed, path, "--device", "cpu")["engine"] == "onnx"
    assert cli_json("predict", graphed, path, "--precision", "bfloat16")["engine"] == "torch"
    assert "export --onnx" in refusal("predict", exported, path, "--engine", "onnx")
    assert "export --onnx" in without_torch("predict", exported, path).stderr
    assert "runs on the CPU" in refusal("predict", graphed, path, "--engine", "onnx", "--device", "cuda")
    weights = shutil.copytree(graphed, Path("damaged")) / "model.onnx.data"
    weights.write_bytes(weights.read_bytes()[::-1])
    assert "is damaged" in refusal("predict", "damaged", path, "--device", "cpu")


@pytest.mark.slow
def test_the_least_install_predicts_searches_and_evaluates(trained, graphed):
    for words in (
        ["predict", graphed, *some_paths(trained, 3), "--out", "found.csv"],
        ["search", "found.csv", "--where", "hat", "--out", "found.html"],
        ["evaluate", graphed, "--dataset", trained.dataset.root / "labels.csv", "--resamples", 10],
    ):
        done = subprocess.run(as_installed_for_predict(*words), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_graph_of_the_first_release_predicts_but_needs_torch_to_evaluate(trained, graphed):
    old = shutil.copytree(graphed, Path("old"))
    model = onnx.load(old / "model.onnx")
    del model.graph.output[2:]
    onnx.save(model, old / "model.onnx")
    write_manifest(old, open_export(graphed).manifest)
    paths = some_paths(trained, 3)
    found, expected = (cli_json("predict", folder, *paths, "--engine", "onnx") for folder in (old, graphed))
    assert found["predictions"] == expected["predictions"]
    data = ["--dataset", trained.dataset.root / "labels.csv", "--split", "all", "--resamples", 0]
    assert "too old" in without_torch("evaluate", old, *data).stderr
    by_torch, by_graph = (cli_json("evaluate", folder, *data)["metrics"]["stage1"]["all"] for folder in (old, graphed))
    assert by_torch == pytest.approx(by_graph, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("most_probable", [True, False])
def test_the_graph_decides_as_the_operating_point_does(trained, exported, most_probable):
    bundle, rng = Bundle.of_export(open_export(exported)), np.random.default_rng(0)
    names = bundle.meta.attributes
    numbers = {"thresholds": rng.normal(size=12), "slope": rng.uniform(0.2, 3, 12), "intercept": rng.normal(size=12)}
    numbers = {name: values.tolist() for name, values in numbers.items()}
    point = with_fields(bundle.meta.operating_point, most_probable=most_probable, **numbers)
    point = with_fields(point, summing_to_one=[[1, 4, 9], [5, 6]])
    groups = {"a": [names[1], names[4], names[9]], "b": names[5:7]}
    bundle = replace(bundle, meta=with_fields(bundle.meta, operating_point=point, groups=groups, exclusive=["a", "b"]))
    write_float32(bundle, Path("model.onnx"))
    pixels = np.stack([bundle.pixels(image) for image in map(trained.dataset.image, range(200))])
    session = onnxruntime.InferenceSession("model.onnx")
    found, logits, decisions = session.run(["probabilities", "logits", "decisions"], {"images": pixels})
    assert found[:, [1, 4, 9]].sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert found == pytest.approx(point.probabilities(logits), abs=1e-5)
    thresholds = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert thresholds == pytest.approx(expit(np.multiply(point.slope, point.thresholds) + point.intercept), abs=1e-6)
    assert decisions.dtype == bool and np.array_equal(decisions, point.decisions(logits, bundle.exclusive))
    assert not np.array_equal(decisions, logits > point.thresholds)


@pytest.mark.slow
def test_int8_is_measured_on_validation_and_does_not_depend_on_the_batch(trained, monkeypatch):
    command = ["export", "--from", trained.result["key"], "--cache", trained.cache, "--out", "small", "--int8"]
    assert "goes with --onnx" in refusal(*command)
    compared = cli_json(*command, "--onnx")["int8"]["validation"]
    assert compared["float32"] == pytest.approx(trained.result["metrics"]["refit"]["val"])
    assert compared["int8"] != compared["float32"] and compared["int8"]["mAP"] > compared["float32"]["mAP"] - 5
    data = ["--dataset", trained.dataset.root / "labels.csv", "--split", "val"]
    data += ["--set", "run.device=cpu", "--set", "data.protocol=published"]
    metrics = cli_json("evaluate", "small", *data, "--resamples", 0)["metrics"]["refit"]["val"]
    assert metrics == pytest.approx(compared["int8"], abs=0.05)
    assert f"| val | int8 | {compared['int8']['mA']:.2f} |" in Path("small/README.md").read_text("utf-8")
    types = {tensor.name: tensor.data_type for tensor in onnx.load("small/model.onnx").graph.initializer}
    assert types["predictor.heads.0.weight"] == onnx.TensorProto.FLOAT and onnx.TensorProto.INT8 in types.values()
    assert b"site-packages" not in Path("small/model.onnx").read_bytes()
    model, paths = attrbank.load_model("small", "cpu"), some_paths(trained, 8)
    assert model.predict(paths, batch_size=1).probabilities == pytest.approx(
        model.predict(paths).probabilities, abs=1e-5
    )
    assert not list(Path("small").glob("*model.safetensors")) and not Path("small/heads.safetensors").exists()
    for option in (["--precision", "float32"], ["--engine", "torch"], ["--device", "cuda"]):
        assert "int8 graph alone" in refusal("predict", "small", paths[0], *option)
    assert "int8 graph alone" in refusal("stage1", "--dataset", "demo", *sets(TINY), "--init", "small")
    monkeypatch.setattr(choose, "torch_has_a_gpu", lambda: True)
    assert cli_json("predict", "small", paths[0])["engine"] == "onnx"


def test_a_frame_with_its_boxes_predicts_as_its_crops_do(trained, exported):
    model, crops = attrbank.load_model(exported), [np.asarray(trained.dataset.image(row)) for row in range(3)]
    height, width, _ = crops[0].shape
    frame, boxes = np.hstack(crops), np.array([[n * width, 0, (n + 1) * width, height] for n in range(3)], np.float32)
    expected = model.predict(crops).probabilities
    for given in (boxes, boxes.tolist(), torch.from_numpy(boxes)):
        assert np.array_equal(model.predict(frame, boxes=given).probabilities, expected)
    assert np.array_equal(model.predict([frame] * 3, boxes=boxes).probabilities, expected)
    assert model.predict(frame, boxes=np.empty((0, 4))).decisions.shape == (0, len(model.attributes))
    wrong = {"leave out scores": np.ones((2, 6)), "shares": [[0.1, 0.1, 0.5, 0.9]], "shape": boxes[0]}
    for message, given in wrong.items():
        with pytest.raises(attrbank.AttrbankError, match=message):
            model.predict(frame, boxes=given)


def test_the_torch_engine_computes_in_float32_on_any_device_unless_told(exported, monkeypatch):
    asked = []
    monkeypatch.setattr(torch_engine, "accelerated", lambda _network, _device, run: asked.append(run.precision))
    for precision in ("auto", "fastest"):
        attrbank.load_model(exported, precision=precision, engine="torch")
    assert asked == ["float32", "fastest"]


def test_large_weights_are_found_for_quantising():
    class Wide(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.predictor = torch.nn.Module()
            self.predictor.network = torch.nn.Module()
            self.predictor.network.backbone = torch.nn.Sequential(torch.nn.Linear(1024, 4096))

        def forward(self, tokens):
            return self.predictor.network.backbone(tokens)

    module, tokens = Wide().eval(), torch.rand(1, 2, 1024)
    with int8.quiet("torch.onnx"):
        model = torch.onnx.export(module, (tokens,), dynamo=True, verbose=False).model_proto
    int8._fold_transposes(model)
    assert list(int8._layers_by_node(model).values()) == ["0"]
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"tokens": tokens.numpy()})
    assert found == pytest.approx(module(tokens).detach().numpy(), abs=1e-4)


def test_a_loss_of_over_half_a_point_is_warned_of():
    def caution(accuracy):
        return Int8Report(1, 1, [], {"float32": {"mA": 80, "F1": 70}, "int8": {"mA": accuracy, "F1": 70}}).caution()

    assert caution(79.6) is None and "lost 0.60 mA" in caution(79.4)


@pytest.mark.slow
def test_without_validation_int8_is_compared_with_float32_on_training_images(tiny):
    settings = {"data.train_on": "train+val-once", "stage1.epochs": 1, "stage2.passes": 0}
    attrbank.run_all(dataset="demo", settings=TINY | settings, cache="unchecked", workers=1)
    options = {"dataset": "demo", "settings": TINY | settings, "cache": "unchecked"}
    student = attrbank.run_distill(**options | {"settings": TINY | settings | SMALL_STUDENT})
    command = ["export", "--from", student["key"], "--cache", "unchecked", "--onnx"]
    done = cli(*command, "--out", "small", "--int8", "--json")
    cli(*command, "--out", "exact")
    agreement = json.loads(done.stdout)["int8"]["agreement"]
    dataset = dataset_of(**options)
    paths = [dataset.path(row) for row in dataset.indices("train")]
    small, exact = (attrbank.load_model(folder, "cpu", engine="onnx").predict(paths) for folder in ("small", "exact"))
    assert agreement["images"] == min(len(paths), int8.AGREEMENT_IMAGES)
    assert agreement["decisions"] == pytest.approx(100 * np.mean(small.decisions == exact.decisions), abs=1)
    moved = np.abs(small.probabilities - exact.probabilities).mean()
    assert agreement["probability_change"] == pytest.approx(moved, rel=0.3) and moved > 0
    assert "not known" not in done.stderr + Path("small/README.md").read_text("utf-8")
    assert "of float32's decisions" in done.stderr


def test_too_few_equal_decisions_are_warned_of():
    def caution(decisions):
        return int8.UnvalidatedReport(0, 1, [], None, int8.Agreement(100, decisions, 0.01)).caution()

    assert caution(98.1) is None and "97.9% of float32's decisions" in caution(97.9)


def test_an_uneven_layer_is_equalised_or_else_stays_float(exported, monkeypatch):
    torch.manual_seed(0)
    spec = with_fields(Bundle.of_export(open_export(exported)).spec, backbone="test_vit", height=32, pooled_dim=64)
    network = blank_network(spec).eval().requires_grad_(False)
    block = network.backbone.blocks[0]
    block.ls2 = torch.nn.Identity()
    block.mlp.fc2.weight *= 30
    block.norm2.weight[0] *= 300  # one channel takes the whole range, as in large transformers
    block.mlp.fc1.weight[:, 0] /= 300
    pixels = np.random.default_rng(0).integers(256, size=(8, 32, 16, 3), dtype=np.uint8)
    before = network(torch.from_numpy(pixels))
    with monkeypatch.context() as patch:
        patch.setattr(int8, "WORTH_EQUALISING", np.inf)
        assert not int8._prepare_for_int8(network, pixels)["blocks.0.mlp.fc1"]
    assert int8._prepare_for_int8(network, pixels)["blocks.0.mlp.fc1"]
    torch.testing.assert_close(network(torch.from_numpy(pixels)), before, atol=1e-4, rtol=0)


def test_batches_are_slices_of_an_array_and_lists_of_a_stream():
    assert list(batched(iter("abcde"), 2)) == [["a", "b"], ["c", "d"], ["e"]]
    assert [batch.tolist() for batch in batched(np.arange(3), 2)] == [[0, 1], [2]]
    with pytest.raises(attrbank.AttrbankError, match="expected 1 or more"):
        batched([1], 0)


def test_threads_keep_the_order_and_read_only_a_little_ahead():
    source = iter(range(1000))
    results = threaded_map(lambda number: -number, source, threads=2)
    assert [next(results) for _ in range(3)] == [0, -1, -2] and next(source) < 10


@pytest.mark.slow
def test_a_graph_that_disagrees_with_torch_is_not_written(trained, monkeypatch):
    monkeypatch.setattr(graph, "TOLERANCE", -1)
    command = ["export", "--from", trained.result["key"], "--cache", trained.cache, "--out", "model", "--onnx"]
    assert "differ from torch's" in refusal(*command) and not Path("model").exists()
