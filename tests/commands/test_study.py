from pathlib import Path

import pytest

import attrbank
from attrbank.api import study as run
from attrbank.settings.values import preset_folder
from helpers import SMALL_NETWORK, TINY, cli, cli_json, read_csv, refusal, sets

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


@pytest.mark.parametrize("name", sorted(path.stem for path in preset_folder("studies").glob("*.toml")))
def test_every_study_runs_on_demo(name, cache):
    settings = SMALL_NETWORK | {"data.demo_images": 100, "data.attributes": ["long_hair", "backpack"], "refit.steps": 4}
    result = attrbank.run_study(name, dataset="demo", cache=cache, settings=settings)
    assert result["failed"] == 0 and all(0 < row["mean"]["mA"] <= 100 for row in result["rows"])
    own = [
        row["keys"][0]
        for row in result["rows"]
        if row["head"] == "refit" or row["name"] not in ("Baseline", "Prior shift")
    ]
    assert len(set(own)) == len(own)


def test_a_study_plans_resumes_and_outlives_a_failed_row(tiny, monkeypatch):
    Path("mine.toml").write_text(STUDY)
    command = ["study", "mine.toml", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY)]

    def plan():
        return [job["to_compute"] for job in cli_json(*command, "--plan")["plan"]]

    assert plan() == [{}, {"refit": 2}, {"stage2": 1, "refit": 2}, {"refit": 2}]
    with monkeypatch.context() as patch:
        refit_one = run.refit_one

        def interrupted(request, bank, settings, losses):
            if settings.refit.loss == "bce":
                raise KeyboardInterrupt
            return refit_one(request, bank, settings, losses)

        patch.setattr(run, "refit_one", interrupted)
        cli(*command, status=130)
    assert plan() == [{}, {"refit": 2}, {}, {"refit": 2}]
    assert "failed" in cli(*command, status=3).stdout
    baseline, failed, control, _ = read_csv("studies/mine-demo.csv")
    assert (baseline["method"], baseline["published_mA"]) == ("'=Baseline_1", "50.5") and "diverged" in failed["error"]
    assert float(baseline["mA"]) == tiny.result["metrics"]["stage1"]["test"]["mA"]
    seeds = [
        attrbank.run_refit(**tiny.with_settings({"stage2.method": "control", "refit.seed": seed})) for seed in (0, 1)
    ]
    assert float(control["F1"]) == pytest.approx(sum(seed["metrics"]["refit"]["test"]["F1"] for seed in seeds) / 2)
    assert "<b>" not in Path("studies/mine-demo.md").read_text("utf-8")
    assert (
        r"=Baseline\_1 & 1" in Path("studies/mine-demo.tex").read_text()
        and r"$\pm$" in Path("studies/mine-demo.tex").read_text()
    )


@pytest.mark.parametrize(
    ("setting", "words"), [('refit.reweight = "li"', "sampling=natural"), ("refit.lrr = 1", "Did you mean refit.lr?")]
)
def test_a_bad_row_is_refused_before_any_work(setting, words):
    Path("mine.toml").write_text(STUDY.replace('refit.loss = "bce"', setting))
    message = refusal("study", "mine.toml", "--dataset", "demo")
    assert "'control, BCE'" in message and words in message and not Path("cache").exists()
