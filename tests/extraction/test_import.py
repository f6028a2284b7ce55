from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import zarr

import attrbank
from attrbank.data.images import resized
from attrbank.extraction import imported as arrays
from attrbank.store.files import write_csv
from attrbank.store.result import Result
from helpers import cli, cli_json, head_of, reader_of, refusal, separable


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


@pytest.mark.slow
def test_a_plain_timm_models_features_refit_and_sweep(trained):
    dataset = trained.dataset
    torch.manual_seed(0)
    pixels = torch.from_numpy(np.stack([resized(dataset.image(index), 64, 32) for index in range(600)]))
    features = timm.create_model("test_resnet", num_classes=0)(pixels.permute(0, 3, 1, 2) / 255).detach().numpy()
    options = saved(features=features[::-1], images=dataset.images[::-1])
    bank = cli_json("bank", "import", *options, "--dataset", dataset.root / "labels.csv")["path"]
    rows = [dataset.images.index(name) for name in reader_of(bank).names]
    assert np.array_equal(reader_of(bank).read("images/pooled"), features[rows])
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


NAMES = np.array([f"images/{row}.jpg" for row in range(400)])
SHUFFLED = np.random.default_rng(0).permutation(400)


def imported(*options, **contents):
    return cli_json("bank", "import", *saved(**contents), *options)


def labels_table(**more):
    columns = {"image": NAMES, **dict(zip("abc", DATA["labels"].T, strict=True)), **more}
    write_csv(Path("labels.csv"), list(columns), zip(*columns.values(), strict=True))
    return "--labels", "labels.csv"


def test_features_are_matched_with_a_table_by_name():
    threaded_map = imported(*labels_table(), features=DATA["features"], split=DATA["split"])
    shuffled = {"features": DATA["features"][SHUFFLED], "split": DATA["split"][SHUFFLED]}
    np.savez("all.npz", filenames=[Path(name).stem for name in NAMES[SHUFFLED]], **shuffled)
    for bank in (
        imported(*labels_table(), images=NAMES[SHUFFLED], **shuffled),
        imported(*labels_table(), "--features", "all.npz"),
    ):
        for array in ("images/pooled", "images/labels", "images/split", "images/name"):
            assert np.array_equal(reader_of(bank["path"]).read(array), reader_of(threaded_map["path"]).read(array))
    options = saved(features=DATA["features"], images=np.char.add("other/x", NAMES))
    assert "cannot be matched" in refusal("bank", "import", *options, *labels_table())


def test_true_means_train_only_where_a_name_says_so():
    is_train, options = DATA["split"] == 0, saved(features=DATA["features"], labels=DATA["labels"])
    for flags in (is_train, is_train.astype(int)):
        assert "is_train" in refusal("bank", "import", *options, *saved(split=flags))
        np.save("train", flags)
        bank = reader_of(cli_json("bank", "import", *options, "--split", "train.npy")["path"])
        assert np.array_equal(bank.read("images/pooled")[bank.split == 2], DATA["features"][~is_train])
    assert "data.split_column" in refusal("bank", "import", *options[:2], *labels_table(train=is_train))


def test_probabilities_become_logits():
    logits = DATA["features"][:, :3] - 2
    bank = reader_of(imported(**DATA, logits=1 / (1 + np.exp(-logits)))["path"])
    assert bank.read("stage1/logits")[bank.split == 2] == pytest.approx(logits[DATA["split"] == 2], abs=1e-4)
    assert "percentages" in refusal("bank", "import", *saved(**DATA, logits=100 / (1 + np.exp(-logits))))


@pytest.mark.parametrize("option", ["--labels", "--dataset"])
def test_names_order_or_replace_those_of_a_table(option):
    options, arrays = [option, labels_table()[1]], {"features": DATA["features"], "images": NAMES}
    ordered = reader_of(imported(*options, **arrays, names=list("cab"))["path"])
    assert ordered.meta.attributes == list("cab")
    assert ordered.labels.sum(axis=0).tolist() == DATA["labels"].sum(axis=0)[[2, 0, 1]].tolist()
    assert reader_of(imported(*options, **arrays, names=list("xyz"))["path"]).meta.attributes == list("xyz")
    assert "--names" in refusal("bank", "import", *options, *saved(**arrays, names=list("abz")))


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 3), (1e6, 3), (1, 5000)])
@pytest.mark.parametrize("per_attribute", [False, True])
def test_float16_holds_features_of_any_size(scale, shift, per_attribute):
    features = (DATA["features"] + shift) * scale
    given = features[:, None].repeat(3, axis=1) if per_attribute else features
    bank = imported("--set", "stage2.dtype=float16", **DATA | {"features": given})["path"]
    expected = features[(DATA["split"] == 0) & (DATA["labels"][:, 1] == 1)]
    assert attrbank.open_bank(bank).features("attribute_1", "positive") == pytest.approx(expected, abs=0.01 * scale)
    if scale >= 1:
        assert attrbank.run_refit(bank=bank)["metrics"]["refit"]["test"]["mA"] > 80


def test_two_imports_of_the_same_images_say_so():
    def images_of(**changed):
        return Result.open(imported(**DATA | {"images": NAMES} | changed)["path"]).manifest.inputs.images

    same = images_of()
    assert images_of(features=DATA["features"][:, :5], images=np.char.add("/moved/", NAMES)) == same
    assert images_of(images=NAMES[::-1]) != same != images_of(split=DATA["split"][::-1])


def test_heads_of_two_imports_of_the_same_images_compare_and_a_probe_that_stalls_is_reported(monkeypatch):
    from attrbank.heads import logistic as probe

    def head(name, **changes):
        np.savez(f"{name}.npz", **data | changes)
        return attrbank.run_refit(bank=attrbank.import_bank(f"{name}.npz")["path"])["key"]

    data = separable()
    data["images"] = np.array([f"{index}.jpg" for index in range(len(data["labels"]))])
    first, noise = head("a"), head("b", features=np.random.default_rng(1).normal(size=data["features"].shape))
    assert attrbank.evaluate(first, against=noise, resamples=20)["difference"]["test"]["mA"]
    assert "not scored on the same images" in refusal(
        "evaluate", first, "--against", head("c", images=np.char.add("x", data["images"]))
    )
    monkeypatch.setattr(probe, "fit_logistic", lambda *given, fit=probe.fit_logistic: (fit(*given)[0], False))
    assert "not converged" in cli("bank", "import", "--features", "a.npz", "--force").stderr


def test_features_named_within_an_archive_take_its_other_arrays():
    data = separable()
    np.savez("f.npz", **data, other=data["features"][:, :4])
    assert attrbank.import_bank("f.npz:features")["key"] == attrbank.import_bank("f.npz")["key"]
    bank = reader_of(attrbank.import_bank("f.npz:other")["path"])
    assert bank.meta.feature_dim == 4 and np.bincount(bank.split).tolist() == np.bincount(data["split"]).tolist()
