"""Keys hold the values that were used, and results of an earlier computation are outdated."""

import json
import shutil
from pathlib import Path

import pytest

import attrbank
from attrbank.settings.values import setting_types
from attrbank.store.files import json_digest
from attrbank.store.keys import draft_manifest
from attrbank.store.kinds import sections_of
from attrbank.store.result import Inputs, Result
from helpers import SPECIMENS, TINY, cli, people_table, refusal, run_quick, sets

SINCE_0_1 = ("data.protocol", "data.empty")


def as_of_0_1(folder, settings=None, without=SINCE_0_1):
    """Rewrite a result's manifest as version 0.1 wrote it, under another key."""
    path = Path(folder, "manifest.json")
    content = json.loads(path.read_text())
    kept = {name: value for name, value in content["settings"].items() if name not in without} | (settings or {})
    content |= {"version": 2, "algorithm": 1, "key": content["key"][::-1], "settings": kept}
    del content["checksum"]
    path.write_text(json.dumps(content | {"checksum": json_digest(content)}))
    for hints in Path(folder).parent.glob(f".{Path(folder).name}.paths.json"):
        hints.rename(hints.with_name(f".{content['key']}.paths.json"))
    return Path(folder).rename(Path(folder).with_name(content["key"])).name


def outdated(cache="cache"):
    return {row["key"] for row in attrbank.cache_status(cache)["results"] if row["outdated"]}


def test_a_key_holds_default_values_too(monkeypatch):
    from attrbank.settings.schema import RefitSettings, Settings
    from attrbank.store import keys

    before = draft_manifest("refit", Settings(), Inputs()).key
    changed = Settings(refit=RefitSettings(steps=7))
    monkeypatch.setattr(keys, "Settings", lambda: changed)  # as if the default had changed
    assert draft_manifest("refit", changed, Inputs()).key != before


def test_a_removed_setting_is_lifted_in_results_and_files(tiny):
    key = as_of_0_1(tiny.bank, {"data.train_on_val": True})
    assert attrbank.bank_info(from_key=key)["settings"]["data.train_on"] == "train+val-once"
    Path("old.toml").write_text("[data]\ntrain_on_val = true\ndemo_images = 40\n")
    assert not attrbank.check_data(dataset="demo", config="old.toml")["splits"].get("val")
    assert "no setting data.train_on_val" in refusal("run", "--dataset", "demo", "--set", "data.train_on_val=true")


def test_a_result_holds_no_default_of_a_later_stage(trained):
    stored = Result.open(trained.bank).manifest.settings
    assert stored["refit.steps"] == TINY["refit.steps"] and "refit.loss" not in stored


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(SPECIMENS.glob("*/*/manifest.json")), ids=lambda path: "/".join(path.parts[-3:-1])
)
def test_a_stored_result_gets_none_of_its_settings_from_todays_defaults(path):
    manifest = Result.open(path.parent).manifest
    sections = () if manifest.kind == "export" else sections_of(manifest.stage)
    assert {name for name in setting_types() if name.split(".")[0] in sections} <= manifest.settings.keys()


def test_sound_models_and_banks_of_0_1_are_reused_and_its_heads_are_not(tiny):
    model, bank = as_of_0_1(tiny.model), as_of_0_1(tiny.bank)
    head = as_of_0_1(tiny.cache / "refit" / tiny.result["key"])
    assert outdated(tiny.cache) == {head}
    message = refusal("evaluate", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY))
    assert "outdated" in message and "attrbank refit" in message
    again = attrbank.run_all(**tiny.options)
    assert (again["stage1"]["key"], again["stage2"]["key"], again["reused"]) == (model, bank, False)
    assert attrbank.evaluate(resamples=0, **tiny.options)["key"] == again["key"]
    assert attrbank.evaluate(from_key=head, cache=tiny.cache, resamples=0)["metrics"] == again["metrics"]


def test_a_first_release_model_with_frozen_layers_is_outdated():
    shutil.copytree(SPECIMENS / "1", "cache")
    model, bank = (Result.open(f"cache/{name}").key for name in ("model", "bank"))
    assert {model, bank} <= outdated()
    assert "outdated" in refusal("refit", "--dataset", "demo")
    assert "outdated" in cli("refit", "--from", bank).stderr


def test_an_old_memory_head_stands_beside_its_twin():
    shutil.copytree(SPECIMENS / "2", "cache")
    old = Result.open("cache/head").key
    assert old in outdated()
    twin = attrbank.run_refit(bank="cache/bank")["key"]
    assert twin != old and attrbank.evaluate(bank="cache/bank", resamples=0)["key"] == twin


def test_old_results_of_a_users_table_are_outdated_and_open_by_key():
    leaking = run_quick(people_table(".", 40), settings={"data.protocol": "published", "data.empty": "unknown"})
    model, bank = (as_of_0_1(leaking[stage]["path"]) for stage in ("stage1", "stage2"))
    assert "outdated" in refusal("refit", "--dataset", "labels.csv")
    assert attrbank.run_refit(dataset="labels.csv", from_key=bank)["resolved"]["data"] == "content"
    assert attrbank.run_stage2(from_key=model)["key"] in outdated()
    attrbank.bank_labels("old.csv", from_key=bank)
    assert Path("old.csv").read_text().startswith("image,hat,bag\n")
    assert not run_quick("labels.csv")["stage1"]["reused"]
    assert attrbank.run_refit(dataset="labels.csv")["bank"] not in outdated()
