import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib.axes import Axes
from scipy.spatial.distance import pdist

import attrbank
from attrbank.bank import format as arrays
from helpers import cli, cli_json, digest_of, head_of, read_csv, reader_of, refusal, separable, weight_of, write_rows


@pytest.mark.slow
def test_each_head_equals_the_same_run_alone(trained):
    augments = ["none", "isda", "isda-random", "metasaug", "translate"]
    grid = {
        "refit.loss": ["bce", "eq4"],
        "refit.augment": augments,
        "refit.lr": [0.05, 0.1],  # high enough for losses to pass their centroid, where Eq. 4 leaves BCE
        "refit.init": ["zero", "stage1"],
    }
    options = {"bank": trained.bank, "workers": 1}
    some = {"refit.attributes": ["hat", "skirt"], "refit.steps": 15}
    runs = attrbank.run_sweep(grid, settings=some, **options)["runs"]
    assert pdist([weight_of(run).ravel() for run in runs], "chebyshev").min() > 1e-3
    for run in runs:
        alone = attrbank.run_refit(settings=some | run["settings"], cache="alone", **options)
        assert alone["key"] == run["key"]
        if run["settings"]["refit.loss"] == "bce":
            assert weight_of(alone) == pytest.approx(weight_of(run), abs=1e-4)
        assert alone["metrics"]["refit"]["test"]["mA"] == pytest.approx(run["metrics"]["refit"]["test"]["mA"], abs=0.1)


def test_a_sweep_reads_the_bank_once_whatever_its_seeds_and_sampling(trained, monkeypatch):
    read, chunk = [], arrays.StoredArray.chunk
    monkeypatch.setattr(
        arrays.StoredArray, "chunk", lambda self, index: read.append((self.name, index)) or chunk(self, index)
    )
    grid = {
        "refit.lr": np.geomspace(1e-3, 0.1, 2),
        "refit.sampling": ["balanced", "natural"],
        "refit.rows": ["goat", "all"],
    }
    attrbank.run_sweep(grid, seeds=2, bank=trained.bank, settings={"refit.steps": 5}, workers=1)
    assert len(read) == len(set(read)) > 36


def test_table_seeds_ranking_and_a_wider_grid(trained):
    command = ["sweep", "--bank", trained.bank, "--seeds", "2", "--out", "table.csv"]
    first = cli_json(*command, "--grid", "refit.lr=1e-6,0.02")
    wider = cli_json(*command, "--grid", "refit.lr=1e-6,0.02,1e30")
    assert [run["reused"] for run in first["runs"] + wider["runs"]] == [False] * 4 + [True] * 4 + [False] * 2
    assert [run["diverged"] for run in wider["runs"]] == [False] * 4 + [True] * 2
    rows = read_csv("table.csv")
    assert float(rows[0]["val_mA"]) > float(rows[1]["val_mA"]) and rows[2]["diverged"] == "2"
    seeds = [run["metrics"]["refit"]["test"]["mA"] for run in wider["runs"] if run["key"] in rows[0]["keys"]]
    assert [float(rows[0][name]) for name in ("test_mA", "test_mA_std")] == pytest.approx(
        [np.mean(seeds), np.std(seeds, ddof=1)]
    )
    text = cli(*command, "--grid", "refit.lr=0.02,1e30").stdout
    assert "diverged" in text and "±" in text and "prior shift" in text and "test mA" not in text
    run = wider["runs"][0]
    assert cli_json("evaluate", "--from", run["key"], "--resamples", "0")["metrics"] == run["metrics"]
    assert "diverged" in refusal("refit", "--bank", trained.bank, "--set", "refit.lr=1e30")


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ([], "grid is empty"),
        (["--grid", "refit.lr="], "has no values"),
        (["--grid", "refit.lrr=1"], "Did you mean refit.lr?"),
        (["--grid", "stage1.lr=1,2"], "attrbank study"),
        (["--grid", "refit.loss=bce,hinge"], "hinge"),
        (["--grid", "refit.attributes=[hat,boots],[hta]"], "Did you mean hat?"),
        (["--grid", "refit.lr=1,2,3", "--seeds", "500"], "1,500 runs"),
        (["--seeds", "2", "--plot", "a.pdf"], "an axis other than the seeds"),
        (["--grid", "refit.lr=1,2", "--plot", "a.png"], ".pdf or .svg"),
        (["--grid", "refit.lr=1,2", "--plot", "a.pdf", "--plot-metric", "train_mA"], "Cannot plot"),
        (["--seeds", "999999999999"], "limit of 1,024"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(trained, grid, words):
    assert words in refusal("sweep", "--bank", trained.bank, *grid)
    assert not Path("cache").exists()


def test_some_attributes_and_a_start_from_stage1(trained):
    whole = head_of(trained.result)
    some = head_of(attrbank.run_refit(bank=trained.bank, settings={"refit.attributes": ["boots", "hat"]}))
    assert np.array_equal(
        some.classifier.tensors["weight"],
        weight_of(trained.result)[[whole.meta.attributes.index(name) for name in some.meta.attributes]],
    )
    still = attrbank.run_refit(bank=trained.bank, settings={"refit.init": "stage1", "refit.lr": 1e-12})
    assert weight_of(still) == pytest.approx(trained.reader.read("stage1/weight"))
    assert still["metrics"]["refit"]["test"]["mA"] == pytest.approx(still["metrics"]["stage1"]["test"]["mA"], abs=0.5)


def test_an_extended_head_is_no_way_to_name_a_bank(tiny):
    dataset = tiny.dataset
    write_rows("more.csv", ["image", "new"], zip(dataset.images, dataset.labels[:, 1], strict=True))
    head = attrbank.run_extend("more.csv", dataset="demo", cache=tiny.cache)["key"]
    for command in (["refit"], ["sweep", "--seeds", "2"], ["study", "table2"]):
        assert f"--from {tiny.bank.name}" in refusal(*command, "--from", head)


@pytest.mark.parametrize("budget", [512, 1])
def test_runs_with_other_draws_or_losses_are_exactly_the_runs_alone(budget):
    np.savez("wide.npz", **separable(count=6000, attributes=1, dim=512))
    options = {"bank": attrbank.import_bank("wide.npz")["path"], "workers": 1}
    common = {"refit.steps": 6, "refit.seed": 7, "run.memory_mb": budget}
    grid = {"refit.loss": ["eq4", "focal"], "refit.max_rows": [None, 1500]}
    runs = attrbank.run_sweep(grid, seeds=2, settings=common, **options)["runs"]
    assert {run["settings"]["refit.seed"] for run in runs} == {7, 8}
    for run in runs:
        assert digest_of(attrbank.run_refit(settings=common | run["settings"], cache="alone", **options)) == digest_of(
            run
        )


def test_a_plot_shows_the_tables_means_along_the_axis_of_numbers(trained, monkeypatch):
    drawn, errorbar = [], Axes.errorbar
    monkeypatch.setattr(Axes, "errorbar", lambda axes, *xy, **style: drawn.append(xy) or errorbar(axes, *xy, **style))
    grid, options = {"refit.loss": ["bce", "focal"], "refit.focal_gamma": [2, 0.5]}, {"bank": trained.bank, "seeds": 2}
    sweep = attrbank.run_sweep(grid, plot="gamma.svg", plot_metric="test_F1", **options)
    rows = {row["settings"]["refit.focal_gamma"]: row for row in sweep["table"]}
    expected = [[rows[gamma][kind]["refit"]["test"]["F1"] for gamma in (0.5, 2)] for kind in ("mean", "std")]
    assert np.array(drawn).tolist() == [[[0.5, 2], *expected]]
    assert all(words in Path("gamma.svg").read_text() for words in ("test F1", "loss bce", "prior shift"))
    attrbank.run_sweep({"refit.loss": ["bce", "focal"]}, plot="losses.pdf", **options)
    assert Path("losses.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_memory_budget_is_kept_and_changes_nothing(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 2**17)
    np.savez("wide.npz", **separable(count=12_000, attributes=1, dim=1024), logits=np.zeros((12_000, 1)))
    bank = attrbank.import_bank("wide.npz")["path"]
    assert sum(side.plain for side in reader_of(bank).meta.rows[0]) * 1024 > 7e6
    peaks, weights = [], []
    for budget in (512, 1):
        tracemalloc.start()
        settings = {"run.memory_mb": budget, "refit.batch_size": 64, "refit.steps": 150}
        weights.append(weight_of(attrbank.run_refit(bank=bank, settings=settings, force=True)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert np.array_equal(*weights) and peaks[1] < 4e6 < 7e6 < peaks[0]
