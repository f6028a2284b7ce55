"""What a release stored opens whole in every later one, and gives the figures recorded with it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import attrbank
from attrbank.answers.file import TABLES, AnswersFile
from attrbank.footage.tracks import sightings_of, write_mot
from attrbank.heads.refit import task
from attrbank.network.factory import blank_network
from attrbank.network.tower import freeze_layers
from attrbank.resolve.request import Request
from attrbank.settings.values import to_flat, to_settings, within
from attrbank.store.keys import differences
from attrbank.store.kinds import KINDS
from attrbank.store.known_images import KnownImages
from attrbank.store.records import HISTORY, SPEC, Epoch, NetworkSpec
from attrbank.store.result import Result
from attrbank.training.checkpoint import restore_checkpoint
from attrbank.training.fit import make_optimiser
from helpers import SPECIMEN_PIXELS, SPECIMENS, labels_by_image, reader_of
from tiny_hub import SPECIMEN_WORDS

RELEASES = sorted(path.parent for path in SPECIMENS.glob("*/figures.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def figures(request, monkeypatch):
    """The recorded figures, with the specimens copied into `cache`."""
    if request.param.name in ("1", "2", "3"):  # their refits did not bound the centroid, which is 0.65 in one bank
        monkeypatch.setattr(task, "MAX_CENTROID", np.inf)
    shutil.copytree(request.param, "cache")
    return json.loads(Path("cache/figures.json").read_text())


def only_in(*releases):
    return pytest.mark.parametrize("figures", [SPECIMENS / name for name in releases], indirect=True, ids=releases)


def assert_same(found, recorded, tolerance=1e-6):
    assert found.keys() == recorded.keys()
    for head, splits in recorded.items():
        for split, metrics in splits.items():
            assert {name: found[head][split][name] for name in metrics} == pytest.approx(metrics, abs=tolerance)


def test_every_current_format_has_a_specimen():
    manifests = [Result.open(path.parent).manifest for path in SPECIMENS.glob("*/*/manifest.json")]
    assert {(name, kind.version) for name, kind in KINDS.items()} - {
        (each.kind, each.version) for each in manifests
    } == {("pixels", 1)}


@pytest.mark.slow
def test_the_bank_verifies_and_refits_to_its_figures(figures):
    assert attrbank.verify_bank(bank="cache/bank")["ok"]
    rows = attrbank.open_bank("cache/bank").features("red_top", "positive")
    assert rows.sum(dtype=np.float64) == pytest.approx(figures["positive sum"])
    assert_same(attrbank.run_refit(bank="cache/bank", cache="new")["metrics"], figures["head"], 0.01)


def test_the_head_gives_its_figures(figures):
    assert_same(attrbank.evaluate("cache/head", resamples=0)["metrics"], figures["head"])


@pytest.mark.slow
@only_in("2", "3", "4")
def test_a_name_and_a_changed_fine_tuned_bank_give_their_figures(figures):
    assert_same(attrbank.show_result("chosen")["metrics"], figures["head"])
    assert attrbank.verify_bank(bank="cache/fine-tuned-bank")["ok"]
    assert_same(attrbank.run_refit(bank="cache/fine-tuned-bank")["metrics"], figures["fine-tuned-bank"], 0.01)


@only_in("2", "3")
def test_a_bank_of_two_rounds_gives_its_figures(figures):
    assert attrbank.verify_bank(bank="cache/two-round-bank")["ok"]
    answer = attrbank.run_refit(bank="cache/two-round-bank")
    assert "val" in answer["first_round"]
    assert_same(answer["metrics"], figures["two-round-bank"], 0.01)


@only_in("2", "3")
def test_a_head_with_an_evened_vote_predicts_as_recorded(figures):
    attrbank.export_model("again", from_key="cache/vote-head", with_memory=True, calibrate=False)
    found = attrbank.load_model("again", "cpu").predict(SPECIMEN_PIXELS)
    np.testing.assert_allclose(found.probabilities, figures["vote-head"], atol=1e-4)


@only_in("3")
def test_the_features_are_the_models(figures):
    features, known = zarr.open_group("cache/features", mode="r"), KnownImages.read(Result.open("cache/model"))
    rows = np.searchsorted(features["digests"][:].view("<u8").ravel(), known.digests)
    assert np.array_equal(features["pooled"][:][rows], np.load("cache/model/features.npy"))


@only_in("3")
def test_a_head_of_words_and_a_joined_model_give_their_figures(figures):
    assert all(attrbank.verify_bank(bank=f"cache/{name}-bank")["ok"] for name in ("words", "joined"))
    assert attrbank.run_refit(bank="cache/words-bank", cache="new")["words"]
    refit = attrbank.run_refit(bank="cache/joined-bank", cache="new")["metrics"]["refit"]["test"]
    assert refit["mAP"] == pytest.approx(figures["joined-bank"]["refit"]["test"]["mAP"], abs=1)
    attrbank.export_model("words-export", from_key="cache/words-head")
    for folder in ("words-export", "cache/joined-export"):
        found = attrbank.load_model(folder, "cpu").predict(SPECIMEN_PIXELS)
        np.testing.assert_allclose(found.probabilities, figures[Path(folder).name], atol=1e-3)


@only_in("3")
def test_a_student_and_its_int8_export_predict_as_recorded(figures):
    attrbank.export_model("again", from_key="cache/student")
    for folder, tolerance in (("cache/student-export", 1e-4), ("again", 0.05)):
        found = attrbank.load_model(folder, "cpu").predict(SPECIMEN_PIXELS)
        np.testing.assert_allclose(found.probabilities, figures["student-export"], atol=tolerance)


@only_in("4")
def test_the_features_are_the_banks(figures):
    features, bank = zarr.open_group("cache/features", mode="r"), reader_of("cache/bank")
    digests = KnownImages.read(bank.result).digests[: bank.meta.first_added]
    rows = np.searchsorted(features["digests"][:].view("<u8").ravel(), digests)
    assert np.array_equal(features["pooled"][:][rows], bank.read("images/pooled")[: len(rows)])


@only_in("4")
def test_a_head_of_phrases_on_regions_and_its_export_predict_as_recorded(figures):
    assert attrbank.verify_bank(bank="cache/words-bank")["ok"]
    assert list(attrbank.run_refit(bank="cache/words-bank", cache="new")["words"]) == ["hat", "top::red", "top::blue"]
    attrbank.export_model("again", from_key="cache/words-head")
    for folder in ("cache/words-export", "again"):
        found = attrbank.load_model(folder, "cpu").predict(SPECIMEN_PIXELS)
        np.testing.assert_allclose(found.probabilities, figures["words-export"], atol=1e-3)


@only_in("4")
def test_tracks_give_the_text_that_they_gave(figures):
    write_mot(Path("tracks.txt"), sightings_of(Result.open("cache/tracks")))
    assert np.array_equal(*(np.loadtxt(file, delimiter=",") for file in ("tracks.txt", "cache/project/tracks.txt")))


@pytest.mark.slow
@only_in("4")
def test_an_answers_file_alone_gives_its_labels_splits_phrases_and_added_images(figures, hub, monkeypatch):
    monkeypatch.chdir("cache/project")
    file = AnswersFile(Path("cache.answers.sqlite"))
    assert [name for table, name in TABLES.items() if not file.rows(table)] == ["taken_in"]
    for dataset, options in {"crops": {}, "street.mp4": {"boxes": "tracks.txt"}}.items():
        attrbank.run_all(dataset=dataset, settings=SPECIMEN_WORDS, workers=1, **options)
        assert labels_by_image(dataset) == figures["labels"][dataset]
    assert attrbank.describe_dataset(dataset="crops")["phrases"]["hat"] == "a person in a cap"


@pytest.mark.slow
@only_in("1")
def test_the_window_head_and_the_sweep_give_their_figures(figures):
    assert_same(attrbank.evaluate("cache/window-head", resamples=0)["metrics"], figures["window-head"])
    page = Path(attrbank.write_report(from_key="cache/sweep")["path"]).read_text("utf-8")
    assert f"{figures['head']['refit']['test']['mA']:.2f}" in page


@pytest.mark.slow
def test_the_export_and_a_new_one_from_model_and_head_predict_as_recorded(figures):
    attrbank.export_model("again", from_key="cache/head", operating_point="best-F1", with_memory=True)
    for folder in ("cache/export", "again"):
        found = attrbank.load_model(folder, "cpu").predict(SPECIMEN_PIXELS)
        np.testing.assert_allclose(found.probabilities, figures["probabilities"], atol=1e-4)
        assert found.decisions.tolist() == figures["decisions"]


@only_in("1")
def test_the_settings_and_the_checkpoint_still_lead_to_the_model(figures):
    model = Result.open("cache/model")
    settings = Request.parse({"dataset": "demo", "config": "cache/settings.toml"}).settings()
    assert not differences(model.manifest, within(to_flat(settings), "data", "stage1"))
    assert to_settings(within(model.manifest.settings, "stage1")).stage1 == settings.stage1
    network = blank_network(model.read_json(SPEC, NetworkSpec))
    freeze_layers(network.backbone, settings.stage1.frozen_layers)
    optimiser = make_optimiser(network, settings.stage1)
    history = restore_checkpoint(Path("cache/checkpoint.safetensors"), network, optimiser)
    assert history == model.read_json(HISTORY, list[Epoch])[:1]
    assert optimiser.state[network.bias]["step"] == 72 // 8
