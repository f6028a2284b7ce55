from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import attrbank
from attrbank.settings.values import flatten, preset_folder
from attrbank.store.result import Result
from attrbank.workflow import study
from attrbank.workflow.study_file import read_study
from helpers import SMALL_NETWORK, TINY, cli, cli_json, interrupt_call, read_csv, refusal, sets

STUDY = """
title = "Mine & <b>yours</b>"
seeds = 2
rows = [
  { name = "=Baseline_1", head = "stage1", published = { demo.mA = 50.5 } },
  { name = "diverges", settings = { refit.lr = 1e30 } },
  { name = "control", settings = { stage2.method = "control" } },
  { name = "control, BCE", settings = { stage2.method = "control", refit.loss = "bce" } },
]
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


def recomputed(cache, key, head):
    """Test mA, F1 and mAP by their definitions, from a head's stored logits."""
    scores = load_file(Path(cache, "refit", key, "scores.safetensors"))
    shifted = scores["stage1"] - np.log(scores["rates"] / (1 - scores["rates"]))
    logits = {"refit": scores["logits"], "stage1": scores["stage1"], "prior_shift": shifted}[head]
    logits, labels = logits[scores["split"] == 2], scores["labels"][scores["split"] == 2]
    true, false, said = labels == 1, labels == 0, (logits > 0) & (labels >= 0)
    for group in set(scores["exclusive"]) - {-1}:
        members = scores["exclusive"] == group
        said[:, members] = logits[:, members] == logits[:, members].max(axis=1, keepdims=True)
    scored = np.flatnonzero(true.any(axis=0) & false.any(axis=0))
    precision, recall = (((said & true).sum(axis=1) / each.sum(axis=1).clip(1)).mean() for each in (said, true))
    precisions = [
        np.mean([true[(logits[:, k] >= own) & (labels[:, k] >= 0), k].mean() for own in logits[true[:, k], k]])
        for k in scored
    ]
    return {
        "mA": 50 * np.mean([said[true[:, k], k].mean() + 1 - said[false[:, k], k].mean() for k in scored]),
        "F1": 200 * precision * recall / (precision + recall or 1),
        "mAP": 100 * np.mean(precisions),
    }


def assert_rows_follow_from_their_heads(result, cache):
    for row in result["rows"]:
        seeds = [recomputed(cache, key, row["head"]) for key in row["keys"]]
        for metric in ("mA", "F1", "mAP"):
            values = [seed[metric] for seed in seeds]
            assert row["mean"][metric] == pytest.approx(np.mean(values)), (row["name"], metric)
            assert row["std"][metric] == (pytest.approx(np.std(values, ddof=1), abs=1e-9) if values[1:] else None)
        shifted = [recomputed(cache, key, "prior_shift")["mA"] for key in row["keys"]]
        assert row["mean"]["prior_shift_mA"] == pytest.approx(np.mean(shifted))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in preset_folder("studies").glob("*.toml")))
def test_every_study_runs_on_demo(name, cache):
    settings = SMALL_NETWORK | {"data.demo_images": 100, "data.attributes": ["long_hair", "backpack"], "refit.steps": 4}
    result = attrbank.run_study(name, dataset="demo", cache=cache, settings=settings)
    assert result["failed"] == 0
    assert_rows_follow_from_their_heads(result, cache)
    for row, asked in zip(result["rows"], read_study(name)[0].rows, strict=True):
        assert (
            flatten(asked.settings).items() <= Result.open(cache / "refit" / row["keys"][0]).manifest.settings.items()
        )
    own = [row["keys"][0] for row in result["rows"] if row["name"] not in ("Baseline", "Prior shift")]
    assert len(set(own)) == len(own)


@pytest.mark.slow
def test_a_study_plans_resumes_and_outlives_a_failed_row(tiny, monkeypatch):
    Path("mine.toml").write_text(STUDY)
    command = ["study", "mine.toml", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY)]

    def plan():
        return [job["to_compute"] for job in cli_json(*command, "--plan")["plan"]]

    assert plan() == [{}, {"refit": 2}, {"stage2": 1, "refit": 2}, {"refit": 2}]
    with monkeypatch.context() as patch:
        interrupt_call(patch, study, "refit_many", 2)
        cli(*command, status=130)
    assert plan() == [{}, {"refit": 2}, {"refit": 2}, {"refit": 2}]
    assert "failed" in cli(*command, status=3).stdout
    baseline, failed, control, _ = read_csv("studies/mine-demo.csv")
    assert (baseline["method"], baseline["published_mA"]) == ("'=Baseline_1", "50.5") and "diverged" in failed["error"]
    assert float(baseline["mA"]) == tiny.result["metrics"]["stage1"]["test"]["mA"]
    seeds = [
        attrbank.run_refit(**tiny.with_settings({"stage2.method": "control", "refit.seed": seed})) for seed in (0, 1)
    ]
    assert float(control["F1"]) == pytest.approx(sum(seed["metrics"]["refit"]["test"]["F1"] for seed in seeds) / 2)
    assert "<b>" not in Path("studies/mine-demo.md").read_text("utf-8")
    latex = Path("studies/mine-demo.tex").read_text()
    assert r"=Baseline\_1 & " in latex and rf"{{\tiny\,$\pm${float(control['F1_std']):.2f}}}" in latex


@pytest.mark.parametrize(
    ("setting", "words"), [('refit.reweight = "li"', "sampling=natural"), ("refit.lrr = 1", "Did you mean refit.lr?")]
)
def test_a_bad_row_is_refused_before_any_work(setting, words):
    Path("mine.toml").write_text(STUDY.replace('refit.loss = "bce"', setting))
    message = refusal("study", "mine.toml", "--dataset", "demo")
    assert "'control, BCE'" in message and words in message and not Path("cache").exists()


REFITS = """
title = "Refits"
seeds = 2
rows = [
  { name = "shift", head = "prior_shift" },
  { name = "BCE", settings = { refit.loss = "bce", stage2.method = "goat" } },
]
"""


@pytest.mark.parametrize("option", ["bank", "from_key"])
def test_a_study_refits_a_named_bank_without_its_model_or_images(trained, option):
    Path("refits.toml").write_text(REFITS)
    options = {option: trained.bank, "settings": {"refit.steps": 10}}
    result = attrbank.run_study("refits.toml", **options)
    assert [job["to_compute"] for job in result["plan"]] == [{"refit": 1}, {"refit": 2}]
    assert [path.name for path in Path("cache").glob("[!.]*") if path.is_dir()] == ["refit"]
    assert_rows_follow_from_their_heads(result, "cache")
    bce = {"refit.steps": 10, "refit.loss": "bce"}
    alone = [attrbank.run_refit(bank=trained.bank, settings=bce | {"refit.seed": seed}) for seed in (0, 1)]
    assert result["rows"][1]["keys"] == [each["key"] for each in alone] and all(each["reused"] for each in alone)
    assert float(read_csv("studies/refits-demo.csv")[1]["mA"]) == result["rows"][1]["mean"]["mA"]
    assert [job["to_compute"] for job in attrbank.run_study("refits.toml", plan_only=True, **options)["plan"]] == [
        {},
        {},
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STUDY, "'control': .* only refit settings, not stage2.method"),
        (REFITS.replace("seeds = 2", "stage1_seeds = 2"), "'shift': .* not stage1.seed"),
        (REFITS.replace('"bce"', '"hinge"'), "'BCE': refit.loss cannot be 'hinge'"),
    ],
)
def test_a_row_that_a_named_bank_cannot_serve_is_refused_before_any_work(trained, text, words):
    Path("mine.toml").write_text(text)
    with pytest.raises(attrbank.AttrbankError, match=words):
        attrbank.run_study("mine.toml", bank=trained.bank)
    assert not Path("cache").exists()
