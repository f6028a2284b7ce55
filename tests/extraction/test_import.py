from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import zarr

import attrbank
from attrbank.data.images import resized
from attrbank.extraction.importing import arrays
from attrbank.store.spreadsheet import write_csv
from helpers import cli_json, head_of, reader_of, refusal, separable


def saved(**contents):
    for name, array in contents.items():
        np.save(name, array)
    return [word for name in contents for word in (f"--{name}", f"{name}.npy")]


def test_every_container_gives_the_same_bank(monkeypatch):
    monkeypatch.setattr(arrays, "PIECE_BYTES", 1000)
    data = separable()
    first = cli_json("bank", "import", *saved(**data))
    np.savez_compressed("features.npz", **data)
    zarr.save_group("features.zarr", **data)
    np.savez("odd.npz", X=np.asfortranarray(data["features"], np.float64), Y=data["labels"].astype(bool))
    Path("split.txt").write_text("\n".join(np.array(["Train", "valid", "TEST"])[data["split"]]))
    odd = ["odd.npz:X", "--labels", "odd.npz:Y", "--split", "split.txt", "--set", "data.name=features"]
    for options in (["features.npz"], ["features.zarr"], odd):
        assert cli_json("bank", "import", "--features", *options) == first | {"reused": True}
    expected = data["features"][(data["split"] == 0) & (data["labels"][:, 1] == 1)]
    assert attrbank.open_bank(first["path"]).features("attribute_1", "positive") == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("scale", [1e-4, 1e5])
def test_features_of_any_scale_refit_alike(scale):
    data = separable()
    found = []
    for features in (data["features"], (data["features"] + 20) * scale):
        bank = cli_json("bank", "import", *saved(**data | {"features": features}))["path"]
        found.append(attrbank.run_refit(bank=bank)["metrics"]["refit"]["test"]["mA"])
    assert found[0] > 80 and found[1] == pytest.approx(found[0], abs=1)


def test_per_attribute_features_with_logits_and_a_table_of_labels():
    data = separable()
    write_csv(Path("labels.csv"), ["a", "b", "c"], data["labels"].tolist())
    logits = data["features"][:, :3] - 2
    options = saved(features=data["features"][:, :3, None].repeat(2, axis=2), logits=logits, split=data["split"])
    bank = cli_json("bank", "import", *options, "--labels", "labels.csv")["path"]
    refit = attrbank.run_refit(bank=bank, settings={"refit.lr": 0.05})
    assert np.array_equal(head_of(refit).scores.stage1[80:], logits[data["split"] == 2])
    assert refit["metrics"]["refit"]["test"]["mAP"] == pytest.approx(refit["metrics"]["stage1"]["test"]["mAP"], abs=1)
    assert reader_of(bank).meta.attributes == ["a", "b", "c"]
    assert "logits alone" in refusal("refit", "--bank", bank, "--set", "refit.init=stage1")
    assert "no GOAT rows" in refusal("refit", "--bank", bank, "--set", "refit.rows=goat")
    assert "per-attribute features" in refusal("decorrelate", "--bank", bank)
    assert "imported features" in refusal("export", "--from", refit["key"], "--out", "model")


def test_a_plain_timm_models_features_refit_and_sweep(trained):
    dataset = trained.dataset
    torch.manual_seed(0)
    pixels = torch.from_numpy(np.stack([resized(dataset.image(index), 64, 32) for index in range(600)]))
    features = timm.create_model("test_resnet", num_classes=0)(pixels.permute(0, 3, 1, 2) / 255).detach().numpy()
    options = saved(features=features[::-1], images=dataset.images[::-1])
    bank = cli_json("bank", "import", *options, "--dataset", dataset.root / "labels.csv")["path"]
    assert np.array_equal(reader_of(bank).read("images/pooled"), features)
    runs = cli_json("sweep", "--bank", bank, "--grid", "refit.lr=1e-3,1e-2")["runs"]
    assert all(run["metrics"]["refit"]["test"]["mA"] > 55 for run in runs)
    assert cli_json("refit", "--bank", bank)["metrics"]["refit"]["test"]["mA"] > 55


def with_value(array, place, value):
    changed = array.astype(float)
    changed[place] = value
    return changed


DATA = separable()


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"features": with_value(DATA["features"], (317, 2), np.nan)}, "nan in row 317"),
        ({"features": with_value(DATA["features"], (5, 0), 1e300)}, "inf in row 5"),
        ({"logits": with_value(DATA["labels"], (9, 1), -np.inf)}, "logits hold -inf in row 9"),
        ({"labels": DATA["labels"][:390]}, "400 rows, but the labels have 390"),
        ({"labels": 2 * DATA["labels"] - 1}, "data.coding"),
        ({"features": np.zeros((400, 2, 8))}, "for 2 attributes, but the labels have 3"),
        ({"features": np.zeros(400)}, "expected N × M"),
        ({"features": np.array([{}] * 400)}, "Cannot read the features"),
        ({"split": DATA["split"] + 1}, "must be train, val or test"),
        ({"names": np.array(["a", "b"])}, "2 names"),
    ],
)
def test_bad_arrays_are_refused(changed, words, monkeypatch):
    monkeypatch.setattr(arrays, "PIECE_BYTES", 1000)
    assert words in refusal("bank", "import", *saved(**DATA | changed))
    assert attrbank.cache_status()["bytes"] == 0
