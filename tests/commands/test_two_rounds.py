"""`data.train_on=train+val`: choices are made on validation first, and never on test."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.core.labels import TEST, TRAIN, VAL
from attrbank.resolve import datasets
from attrbank.training import fit
from helpers import SMALL_QUICK, TINY, cli, head_of, reader_of, refusal, separable, sets, without_torch

BOTH = {"data.train_on": "train+val"}
CHOOSING = {"refit.head": "memory", "refit.decay_choices": [0, 1], "refit.operating_point": "best-F1"}


@pytest.fixture(scope="module")
def rounds(trained, tmp_path_factory):
    """The answers of a run on train and validation, and of one on train alone."""
    cache = shutil.copytree(trained.cache, tmp_path_factory.mktemp("rounds") / "cache")
    return [attrbank.run_all(dataset="demo", cache=cache, settings=TINY | CHOOSING | more) for more in (BOTH, {})]


@pytest.mark.slow
def test_the_second_round_learns_from_validation_and_keeps_the_first_rounds_choices(rounds):
    both, alone = rounds
    split, first_split = (reader_of(each["stage2"]["path"]).split for each in rounds)
    assert VAL in first_split and np.array_equal(split, np.where(first_split == TEST, TEST, TRAIN))
    tensors, first = (head_of(each).classifier.tensors for each in rounds)
    assert len(tensors["keys"]) == (split == TRAIN).sum() > len(first["keys"])
    assert np.array_equal(tensors["blend"], first["blend"]) and np.array_equal(tensors["offset"], first["offset"])
    assert both["chosen"] == alone["chosen"] and both["first_round"] == alone["metrics"]["refit"]
    assert "val" not in both["metrics"]["refit"] and "train and validation" in both["remarks"][-1]


def test_it_goes_on_from_the_model_of_train_alone(tiny, monkeypatch):
    recipes, train_model = [], fit.train_model
    monkeypatch.setattr(
        fit, "train_model", lambda *given, **more: recipes.append(given[1].stage1) or train_model(*given, **more)
    )
    attrbank.run_stage1(**tiny.with_settings(BOTH | {"stage1.final_epochs": 1}))
    assert [(recipe.init, recipe.epochs) for recipe in recipes] == [(str(tiny.model), 1)]
    shutil.rmtree(tiny.model)
    assert "first round's model" in refusal("stage2", "--dataset", "demo", "--cache", tiny.cache, *sets(BOTH))


@pytest.mark.slow
def test_no_test_label_reaches_the_head(monkeypatch):
    def tensors():
        settings = SMALL_QUICK | BOTH | {"data.demo_images": 300}
        return head_of(attrbank.run_all(dataset="demo", config="quick", settings=settings)).classifier.tensors

    def with_other_test_labels(*given):
        dataset = load_dataset(*given)
        return replace(dataset, labels=np.where(dataset.split[:, None] == TEST, 1 - dataset.labels, dataset.labels))

    plain, load_dataset = tensors(), datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", with_other_test_labels)
    other = tensors()
    assert len(list(Path("cache/refit").glob("*/manifest.json"))) == 2
    assert all(np.array_equal(plain[name], other[name]) for name in plain)


@pytest.mark.slow
def test_a_copied_bank_still_chooses_without_torch(rounds):
    shutil.copytree(rounds[0]["stage2"]["path"], "copy")
    cli("bank", "verify", "--bank", "copy")
    done = without_torch("refit", "--bank", "copy", *sets(TINY | CHOOSING))
    assert rounds[0]["key"] in done.stdout and "On train alone, val: mA" in done.stdout, done.stderr
    linear = attrbank.run_refit(bank="copy", settings={"refit.operating_point": "best-F1"})
    plain = attrbank.run_refit(bank="copy")
    assert "chosen" in linear and "chosen" not in plain and linear["metrics"] != plain["metrics"]


def test_its_export_gives_its_figures(rounds):
    both, cache = rounds[0], Path(rounds[0]["path"]).parents[1]
    attrbank.export_model("model", from_key=both["key"], cache=cache, with_memory=True)
    scored = attrbank.evaluate("model", dataset="demo", cache=cache, settings=BOTH | {"data.demo_images": 600})
    assert scored["metrics"]["refit"]["test"]["mA"] == pytest.approx(both["metrics"]["refit"]["test"]["mA"], abs=0.3)
    assert "then for 2 with validation too" in next(Path("model").glob("*.md")).read_text("utf-8")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stage1.final_epochs": 3}, "no effect"),
        (BOTH | {"refit.augment": "metasaug"}, "learns from validation"),
    ],
)
def test_conflicts_are_refused(settings, message):
    assert message in refusal("run", "--dataset", "demo", *sets(settings))


def test_an_import_has_no_rounds():
    np.savez("features.npz", **separable())
    assert "runs none" in refusal("bank", "import", "--features", "features.npz", *sets(BOTH))
