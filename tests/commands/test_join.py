import shutil
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import sigmoid
from attrbank.settings import values
from helpers import SMALL_NETWORK, SMALL_SIGLIP, dataset_of, head_of, reader_of, write_recipe

DEMO = {"data.demo_images": 600, "refit.steps": 40, "run.precision": "float32"}


def duo(cache, *members, **settings):
    named = {"model.members": list(members)} if members else {}
    return {"dataset": "demo", "config": "duo", "cache": cache, "settings": DEMO | named | settings}


@pytest.fixture
def pair(siglip, trained):
    """A cache with a model that has queries and a fine-tuned one, and their keys."""
    shutil.copytree(trained.model, siglip.cache / "stage1" / trained.model.name)
    return siglip.cache, siglip.model.name, trained.model.name


@pytest.fixture
def small_members(monkeypatch, tmp_path):
    shutil.copytree(values.preset_folder("recipes").parent, tmp_path / "configs")
    monkeypatch.setattr(values, "preset_folder", lambda kind: tmp_path / "configs" / kind)
    siglip = values.read_settings(tmp_path / "configs/recipes/siglip.toml") | SMALL_SIGLIP | {"stage1.epochs": 1}
    write_recipe(tmp_path / "configs/recipes/siglip.toml", {k: v for k, v in siglip.items() if v is not None})
    write_recipe(tmp_path / "configs/recipes/dinov2.toml", SMALL_NETWORK)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["torch", "onnx"])
def test_a_moved_export_of_two_backbones_predicts_as_its_bank_did(pair, engine):
    options = duo(*pair)
    head = attrbank.run_all(**options, workers=1)
    assert list(head["blend"]) == [
        "linear",
        *(f"{view} of member {n}" for view in ("stage 1", "ridge") for n in (1, 2)),
    ]
    attrbank.export_model("first", onnx=engine == "onnx", calibrate=False, **options)
    dataset, scores = dataset_of(**options), head_of(head).scores
    shutil.copytree(dataset.root, "demo")
    shutil.rmtree(pair[0])
    model = attrbank.load_model(shutil.move("first", "moved"), engine=engine)
    found = model.predict([Path("demo", dataset.images[row]) for row in scores.images], heat_maps=True)
    assert np.abs(found.probabilities - sigmoid(scores.logits)).max() < 0.03
    assert found.heat_maps.shape[2:] == (6, 3)
    assert "test\\_vit at 96 × 48 and test\\_resnet at 32 × 16" in Path("moved/README.md").read_text("utf-8")


@pytest.mark.slow
def test_a_joined_row_is_its_members_rows_end_to_end(pair):
    cache, *keys = pair
    passes = {"stage2.passes": 1, "stage2.steps": 4, "stage2.batch_size": 32}
    joined = reader_of(attrbank.run_all(**duo(*pair, **passes), workers=1)["stage2"]["path"])
    answers = [attrbank.run_stage2(from_key=key, cache=cache, settings=passes) for key in keys]
    assert all(answer["reused"] for answer in answers)
    members = [reader_of(answer["path"]) for answer in answers]
    for read in (lambda bank: bank.side(3, 1), lambda bank: bank.held_out_codes(3), lambda bank: bank.shared("pooled")):
        assert np.array_equal(read(joined).read(), np.hstack([read(bank).read() for bank in members]))
    assert joined.meta.has_augmented and attrbank.verify_bank(bank=joined.result.location)["ok"]


@pytest.mark.slow
def test_a_frozen_model_joins_too_and_the_bank_takes_more_images(pair, frozen):
    cache, _, tuned = pair
    shutil.copytree(frozen.model, cache / "stage1" / frozen.model.name)
    options = duo(cache, frozen.model.name, tuned)
    attrbank.run_all(**options, workers=1)
    Path("more").mkdir()
    dataset_of(**options).image(0).save("more/again.png")
    bank = reader_of(attrbank.add_to_bank("more", **options)["path"])
    assert np.abs(bank.stage1_logits[-1] - bank.stage1_logits[0]).max() < 0.02


@pytest.mark.slow
def test_presets_as_members_are_results_in_their_own_right(small_members):
    options = duo("cache", **{"data.train_on": "train+val"})
    head = attrbank.run_all(**options, workers=1)
    assert "first_round" in head
    alone = {"dataset": "demo", "cache": "cache", "settings": DEMO | {"data.train_on": "train+val"}}
    member = attrbank.run_stage1(config="siglip", **alone)
    assert member["reused"] and attrbank.run_stage2(config="siglip", **alone)["reused"]
    assert attrbank.run_refit(**options)["key"] == head["key"]
    bank = attrbank.run_stage2(config="siglip", **alone)
    plan = attrbank.clean_cache([member["key"], bank["key"]], cache="cache")
    assert [each["reason"] for each in plan["kept"]] == [f"the model {head['stage1']['key']} needs it"]


def test_what_cannot_be_joined_is_refused_before_any_training(pair):
    cache, first, _ = pair
    refused = {
        "would be ignored": duo(cache, **{"stage1.epochs": 3}),
        "itself joined": duo(cache, first, "duo"),
        "two or more different": duo(cache, first, first),
        "other images, labels or splits": duo(*pair, **{"data.demo_images": 80}),
    }
    for message, options in refused.items():
        with pytest.raises(AttrbankError, match=message):
            attrbank.run_stage1(**options)
