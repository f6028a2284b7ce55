import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import attrbank
from attrbank import AttrbankError
from attrbank.evaluation.metrics import metrics, sigmoid
from attrbank.inference.predict import Runner
from helpers import SMALL_NETWORK, cli, cli_json, head_of, read_csv, refusal


def paths_of(dataset, split="test"):
    return [dataset.path(index) for index in dataset.indices(split)]


def test_a_moved_export_predicts_what_refit_scored(tiny, tmp_path):
    dataset = tiny.dataset
    cli("export", "--dataset", "demo", "--cache", tiny.cache, "--out", "first", "--no-calibrate")
    shutil.rmtree(tiny.cache / "stage1")
    Path("first").rename("moved")
    Path("list.txt").write_text("\n".join(map(str, paths_of(dataset))))
    cli("predict", "moved", "list.txt", "--out", "out.csv", "--batch-size", "7")
    frame = pd.read_csv("out.csv")
    assert list(frame) == ["image", *dataset.attributes, *(f"p({name})" for name in dataset.attributes)]
    decisions, probabilities = frame.iloc[:, 1:13].to_numpy(bool), frame.iloc[:, 13:].to_numpy()
    assert np.abs(probabilities - sigmoid(head_of(tiny.result).scores.logits[90:])).mean() < 0.003
    found = metrics(probabilities, dataset.labels[450:], decisions)["mA"]
    assert found == pytest.approx(tiny.result["metrics"]["refit"]["test"]["mA"], abs=0.6)
    card = Path("moved/README.md").read_text("utf-8")
    assert "(synthetic)" in card and "prior shift" in card and "research only" in card
    assert not [file for file in Path("moved").iterdir() if str(tmp_path.parent).encode() in file.read_bytes()]
    assert "stage1/KEY" in refusal("export", "--from", tiny.result["key"], "--cache", tiny.cache, "--out", "again")


def test_paths_pil_images_arrays_and_boxes_agree(trained, exported):
    model, path = attrbank.load_model(exported), trained.dataset.path(0)
    frame = Image.new("RGB", (200, 150))
    frame.paste(Image.open(path), (30, 20))
    frame.save("frame.png")
    expected = model.predict(path).probabilities
    assert expected.shape == (1, 12) and len(model.predict([])) == 0
    for found in (
        model.predict([str(path), Image.open(path), np.asarray(Image.open(path))]),
        model.predict([frame], boxes=[(30, 20, 78, 116)]),
    ):
        assert np.abs(found.probabilities - expected).max() < 1e-5
    Path("boxes.csv").write_text(
        "Frame;X;Y;Width;Height\nframe.png;30;20;48,0;96\nframe.png;900;0;5;5\nframe.png;-5;0;50;50"
    )
    for inputs in ([], ["."]):
        done = cli("predict", exported, *inputs, "--boxes", "boxes.csv", "--out", "out.jsonl", status=3)
        assert "lies outside its frame of 200 × 150" in done.stderr and "was cut" in done.stderr
        first, _ = map(json.loads, Path("out.jsonl").read_text().splitlines())
        assert first["box"] == [30, 20, 78, 116] and list(first["probabilities"].values()) == pytest.approx(
            expected[0], abs=1e-5
        )
    Path("boxes.csv").write_text('image,x1,y1,x2,y2\nframe.png,1.5,2.125,"1,200",80')
    assert "found '1,200', expected a number without" in refusal("predict", exported, "--boxes", "boxes.csv")
    with pytest.raises(AttrbankError, match="expected uint8"):
        model.predict(np.zeros((8, 8, 3)))


def test_an_unreadable_image_is_skipped_and_the_status_says_so(trained, exported):
    Path("photos").mkdir()
    shutil.copy(trained.dataset.path(0), "photos/good.JPEG")
    shutil.copy(trained.dataset.path(0), "=1+1.jpg")
    for name in ("bad.png", "._good.JPEG", "notes.doc"):
        Path("photos", name).write_text("?")
    done = cli("predict", exported, "photos", "=1+1.jpg", "--out", "out.csv", status=3)
    assert "bad.png: not an image" in done.stderr and "2 predicted, 1 skipped" in done.stdout
    assert [row["image"] for row in read_csv("out.csv")] == ["photos/good.JPEG", "'=1+1.jpg"]
    assert cli("predict", exported, "photos/good.JPEG").stdout.startswith("photos/good.JPEG: ")
    assert len(cli_json("predict", exported, "photos/good.JPEG")["predictions"]) == 1


def test_a_failed_run_leaves_the_old_output(trained, exported, monkeypatch):
    Path("empty").mkdir()
    cli("predict", exported, trained.dataset.path(0), "--out", "out.csv")
    old = Path("out.csv").read_text()
    assert "no images in empty" in refusal("predict", exported, "empty", "--out", "out.csv")
    assert "No image could be read" in refusal("predict", exported, "gone.jpg", "--out", "out.csv")
    assert "attrbank export" in refusal("predict", "empty", trained.dataset.path(0))
    assert "is no export" in refusal("predict", trained.bank, trained.dataset.path(0))
    calls, logits = [], Runner.logits

    def interrupted(self, pixels):
        calls.append(len(pixels))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return logits(self, pixels)

    monkeypatch.setattr(Runner, "logits", interrupted)
    cli("predict", exported, trained.dataset.root, "--out", "out.csv", status=130)
    assert Path("out.csv").read_text() == old and sorted(path.name for path in Path().iterdir()) == [
        ".out.csv.attrbank",
        "empty",
        "out.csv",
    ]


def test_export_replaces_only_an_export(trained):
    command = ["export", "--from", trained.result["key"], "--cache", trained.cache, "--out", "model"]
    cli(*command)
    cli(*command)
    Path("model/thesis.tex").write_text("mine")
    assert "no part of an export" in refusal(*command) and Path("model/thesis.tex").exists()
    assert "attrbank refit" in refusal(
        "export", "--dataset", "demo", "--cache", trained.cache, "--set", "refit.seed=4", "--out", "x"
    )


@pytest.mark.slow
def test_onnx_agrees_with_torch(trained):
    import onnxruntime

    result = attrbank.export_model("model", onnx=True, calibrate=True, operating_point="best-F1", **trained.options)
    runtime, model = onnxruntime.InferenceSession(result["onnx"]), attrbank.load_model("model")
    metadata = {
        name: json.loads(text)
        for name, text in runtime.get_modelmeta().custom_metadata_map.items()
        if name in ("attributes", "thresholds")
    }
    for count in (1, 64):
        paths = paths_of(trained.dataset)[:count]
        pixels = np.stack([Image.open(path).resize((16, 32), Image.Resampling.BILINEAR) for path in paths])
        found, expected = runtime.run(None, {"images": pixels})[0], model.predict(paths)
        assert np.abs(found - expected.probabilities).max() < 1e-4
        assert np.array_equal(found > metadata["thresholds"], expected.decisions)
    assert metadata["attributes"] == model.attributes and b"site-packages" not in Path(result["onnx"]).read_bytes()


@pytest.mark.slow
def test_an_exclusive_group_yields_one_answer_in_figures_and_predictions(tiny):
    file = tiny.dataset.root / "labels.csv"
    frame = pd.read_csv(file)
    frame["legs"] = np.select([frame.pop("skirt") == 1, frame.pop("shorts") == 1], ["skirt", "shorts"], "trousers")
    frame[["image", "split", "legs"]].to_csv(file, index=False)
    refit = attrbank.run_all(dataset=file, settings=SMALL_NETWORK)["metrics"]["refit"]["test"]
    attrbank.export_model("model", dataset=file)
    assert (attrbank.load_model("model").predict(paths_of(tiny.dataset)).decisions.sum(axis=1) == 1).all()
    assert refit["precision"] == refit["recall"]


@pytest.mark.slow
def test_new_attributes_are_fitted_and_exported_with_the_rest(tiny):
    dataset = tiny.dataset
    red = dataset.labels[:, dataset.attributes.index("red_top")]
    rows = np.arange(600)[np.arange(600) % 4 > 0][::-1]
    names = [Path(dataset.images[row]).name for row in rows]
    pd.DataFrame({"file": names, "crimson": red[rows] + 1}).to_csv("new.csv")
    options = ["--dataset", "demo", "--cache", tiny.cache, "--set", "data.coding=1/2"]
    extended = cli_json("extend", "new.csv", *options)
    assert extended["metrics"]["extended"]["test"]["mA"] > 80 and cli_json("extend", "new.csv", *options)["reused"]
    attrbank.export_model("model", add=[extended["key"]], calibrate=False, **tiny.options)
    found = attrbank.load_model("model").predict(paths_of(dataset))
    assert found.attributes == [*dataset.attributes, "crimson"]
    assert found.probabilities[:, -1] == pytest.approx(sigmoid(head_of(extended).scores.logits[90:, 0]), abs=0.01)
    for text, words in [
        ("image,hat\n00001.jpg,1", "already has hat"),
        ("image,x\nabc.jpg,1", "abc.jpg is not there"),
        ("image,x\n00001.jpg,1", "a negative"),
    ]:
        Path("new.csv").write_text(text)
        assert words in refusal("extend", "new.csv", *options[:4])


def test_evaluate_on_another_data_set_matches_attributes_by_name(trained, exported):
    dataset = trained.dataset
    frame = pd.DataFrame(dataset.labels[450:], columns=dataset.attributes).assign(image=paths_of(dataset), umbrella=0)
    frame[["umbrella", "backpack", "image", "red_top"]].rename(columns={"red_top": "Red_Top"}).to_csv("other.csv")
    own = {
        row["attribute"]: float(row["AP"])
        for row in read_csv(trained.result["csv"])
        if (row["split"], row["head"]) == ("test", "refit")
    }
    found = cli_json(
        "evaluate",
        exported,
        "--dataset",
        "other.csv",
        "--against",
        trained.result["key"],
        "--cache",
        trained.cache,
        "--resamples",
        50,
    )
    assert list(found["attributes"]) == ["red_top", "backpack"] and len(found["unmatched"]) == 10
    assert found["metrics"]["refit"]["all"]["mAP"] == pytest.approx((own["red_top"] + own["backpack"]) / 2, abs=0.5)
    assert found["difference"]["all"]["mA"] == {"value": 0, "interval": [0, 0]}
    assert "--dataset" in refusal("evaluate", exported)


def test_a_paired_comparison_is_tighter_than_either_interval(tiny):
    other = attrbank.run_refit(**tiny.with_settings({"refit.seed": 1}))
    command = [
        "evaluate",
        "--from",
        tiny.result["key"],
        "--against",
        other["key"],
        "--cache",
        tiny.cache,
        "--split",
        "test",
        "--resamples",
        200,
    ]
    found = cli_json(*command)
    ours, theirs = (result["metrics"]["refit"]["test"]["mAP"] for result in (tiny.result, other))
    (low, high), difference = found["intervals"]["refit"]["test"]["mAP"], found["difference"]["test"]["mAP"]
    assert low < ours < high and found["resampled_by"] == "identity"
    assert difference["value"] == pytest.approx(ours - theirs) and np.ptp(difference["interval"]) < (high - low) / 2
    assert "difference" in cli(*command).stdout
