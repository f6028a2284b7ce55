"""A study's spread, its paired differences and its LaTeX, and other models' features beside ours."""

import inspect
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import attrbank
import layouts
from attrbank.evaluation.bootstrap import Paired, paired_difference
from attrbank.store.result import Result
from attrbank_cli.main import main
from helpers import SMALL_NETWORK, cli, commands, refusal, separable

SMALL_DEMO = SMALL_NETWORK | {"data.demo_images": 200, "data.attributes": ["long_hair", "backpack", "hat"]}
ROWS = """
rows = [
  { name = "Baseline", head = "stage1" },
  { name = "Eq. 4" },
  { name = "BCE", settings = { refit.loss = "bce" } },
]
"""


def study(text, **options):
    Path("mine.toml").write_text(f'title = "Mine"\n{text}', encoding="utf-8")
    return attrbank.run_study("mine.toml", workers=1, **options)


@pytest.fixture
def bank():
    np.savez("small.npz", **separable(count=1000))
    return attrbank.import_bank("small.npz")["path"]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 2])
def test_every_row_has_the_mean_and_spread_of_separate_runs_on_the_same_backbones(seeds):
    result = study(f"stage1_seeds = 2\n{'seeds = 2' * (seeds > 1)}{ROWS}", dataset="demo", settings=SMALL_DEMO)
    shutil.rmtree("cache/refit")

    def alone(head, loss, backbone):
        settings = SMALL_DEMO | {"stage1.seed": backbone, "refit.loss": loss}
        runs = [attrbank.run_all(dataset="demo", settings=settings | {"refit.seed": seed}) for seed in range(seeds)]
        return [np.mean([run["metrics"][head][split]["mA"] for run in runs]) for split in ("test", "val")]

    for row, asked in zip(result["rows"], [("stage1", "eq4"), ("refit", "eq4"), ("refit", "bce")], strict=True):
        separate = np.array([alone(*asked, backbone) for backbone in (0, 1)])
        assert [row["mean"][name] for name in ("mA", "val_mA")] == pytest.approx(separate.mean(axis=0))
        assert [row["std"][name] for name in ("mA", "val_mA")] == pytest.approx(separate.std(axis=0, ddof=1))
    assert "over 2 seeds of the backbone" in Path("studies/mine-demo.tex").read_text()


@pytest.mark.slow
def test_rows_span_the_partitions_and_a_data_set_without_any_is_refused():
    layouts.peta(Path("synthetic"))
    options = {"dataset": "peta", "data": "synthetic", "settings": SMALL_NETWORK | {"data.attributes": "all"}}
    result = study(f"partitions = [0, 3]{ROWS}", **options)
    for row in result["rows"]:
        settings = [Result.open(f"cache/refit/{key}").manifest.settings for key in row["keys"]]
        assert [each["data.partition"] for each in settings] == [0, 3]
    gains = [
        metrics["refit"]["test"]["mA"] - metrics["stage1"]["test"]["mA"]
        for metrics in (attrbank.evaluate(key, resamples=0)["metrics"] for key in result["rows"][1]["keys"])
    ]
    assert result["rows"][1]["difference"]["mA"]["value"] == pytest.approx(np.mean(gains))
    assert result["spread"] == "2 partitions"
    with pytest.raises(attrbank.AttrbankError, match="only one partition"):
        study(f"partitions = [0, 3]{ROWS}", dataset="demo", settings=SMALL_DEMO)


def test_with_one_run_a_row_the_difference_is_that_of_evaluate(trained):
    rows = study(f'seeds = 1\nreference = "Eq. 4"\ncompare = ["mA", "mAP"]{ROWS}', bank=trained.bank)["rows"]
    paired = attrbank.evaluate(rows[2]["keys"][0], against=rows[1]["keys"][0])["difference"]
    for column, found in (
        ("mA", paired["test"]["mA"]),
        ("mAP", paired["test"]["mAP"]),
        ("val_mA", paired["val"]["mA"]),
    ):
        assert rows[2]["difference"][column]["value"] == pytest.approx(found["value"])
        assert rows[2]["difference"][column]["interval"] == pytest.approx(found["interval"])
    assert rows[1]["difference"] == {}


def test_without_any_error_of_people_the_interval_is_students():
    values = [0.4, 1.1, 0.9]
    found = paired_difference([Paired(value, np.full(100, value)) for value in values])
    assert found["interval"] == pytest.approx(list(stats.ttest_1samp(values, 0).confidence_interval()))


@pytest.mark.slow
def test_rows_that_differ_only_by_seed_have_zero_in_their_interval(bank):
    def row(number):
        return f'{{ name = "{number}", settings = {{ refit.seed = {3 * number} }} }}'

    holds, noisy = 0, {"refit.steps": 4, "refit.batch_size": 8}  # so that seeds matter more than people
    for repeat in range(10):
        result = study(f"rows = [{row(2 * repeat)}, {row(2 * repeat + 1)}]", bank=bank, settings=noisy)
        low, high = result["rows"][1]["difference"]["mA"]["interval"]
        holds += low <= 0 <= high
    assert holds >= 9


def test_rows_on_other_attributes_have_no_difference(trained):
    rows = 'rows = [{ name = "all" }, { name = "hat", settings = { refit.attributes = ["hat"] } }]'
    assert study(f"seeds = 1\n{rows}", bank=trained.bank)["rows"][1]["difference"] == {}


def test_a_shared_parameter_reaches_the_rows_that_read_it(bank):
    rows = 'seeds = 1\nrows = [{ name = "a" }, { name = "b", settings = { refit.loss = "focal" } }]'
    result = study(rows, bank=bank, settings={"refit.focal_gamma": 1})
    alone = attrbank.run_refit(bank=bank, settings={"refit.loss": "focal", "refit.focal_gamma": 1})
    assert [row["keys"] for row in result["rows"]] == [[attrbank.run_refit(bank=bank)["key"]], [alone["key"]]]
    with pytest.raises(attrbank.AttrbankError, match=r"'a': refit\.focal_gamma has no effect"):
        study(rows.replace('"a"', '"a", settings = { refit.focal_gamma = 3 }'), bank=bank)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('columns = ["mA", "AUC"]', "columns cannot have 'AUC'"),
        ('reference = "Ours"', "reference cannot have 'Ours'"),
        ('compare = ["published"]', "compare cannot have 'published'"),
        ("partitions = [1, 1]", "the partition 1 twice"),
    ],
)
def test_a_name_that_stands_for_nothing_is_refused(line, words):
    with pytest.raises(attrbank.AttrbankError, match=words):
        study(line + ROWS, dataset="demo")


ODD_ROWS = r"""
columns = ["mA", "F1", "mA_unseen", "published"]
rows = [
  { name = '[50% & more_] \input{x} ~^#$ γ ≥ 2 é« 帽', head = "stage1" },
  { name = "Focal", latex = 'Focal, $\gamma = 2$', settings = { refit.loss = "focal" } },
]
"""


def test_latex_has_the_best_in_bold_marked_mathematics_and_no_empty_column(bank):
    result = study(ODD_ROWS, bank=bank)
    text = Path(result["files"]["latex"]).read_text("utf-8")
    assert re.findall(r"\\label\{(.*)\}", text) == ["tab:mine-small-val", "tab:mine-small-test"]
    assert text.count(r"Method & mA & F1 & $\Delta$ mA & $\Delta$ F1 \\") == 2
    best = max(row["mean"]["mA"] for row in result["rows"])
    assert rf"Focal, $\gamma = 2$ & \textbf{{{best:.2f}}}" in text and r"\input{x}" not in text
    assert "validation split" in cli("study", "mine.toml", "--bank", bank).stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="TeX Live is not installed")
def test_latex_compiles_alone_and_within_a_paper(bank):
    table = study(ODD_ROWS, bank=bank)["files"]["latex"]
    subprocess.run(["pdflatex", "-halt-on-error", table], capture_output=True, check=True)
    study(ODD_ROWS.replace("« 帽", ""), bank=bank)
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}\input{{{table}}}\typeout{{went on}}"
    Path("paper.tex").write_text(paper + r"\end{document}")
    assert b"went on" in subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, check=True).stdout


def imported_twin(tiny, order, **files):
    """The head of an import of the bank's own pooled features, with its rows in another order."""
    reader = tiny.reader
    np.save("theirs.npy", reader.read("images/pooled")[order].astype(np.float32))
    Path("images.txt").write_text("\n".join(f"elsewhere/{name}" for name in reader.names[order]))
    Path("names.txt").write_text("\n".join(reader.meta.attributes))
    np.save("labels.npy", reader.labels[order])
    np.save("split.npy", reader.split[order])
    given = {"labels": "labels.npy", "split": "split.npy", "names": "names.txt"} | files
    return attrbank.run_refit(
        bank=attrbank.import_bank("theirs.npy", cache=tiny.cache, **given)["path"], cache=tiny.cache
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [True, False])
def test_an_imported_head_is_paired_with_a_native_one(tiny, is_named):
    order = np.random.default_rng(0).permutation(600) if is_named else np.arange(600)
    theirs = imported_twin(tiny, order, **{"images": "images.txt"} if is_named else {})
    gain = tiny.result["metrics"]["refit"]["test"]["mA"] - theirs["metrics"]["refit"]["test"]["mA"]
    for options in ({"cache": tiny.cache}, tiny.options):
        for sign, (first, second) in zip((1, -1), [(tiny.result, theirs), (theirs, tiny.result)], strict=True):
            if sign == 1 or "dataset" not in options:
                found = attrbank.evaluate(first["key"], against=second["key"], resamples=20, **options)
                assert found["difference"]["test"]["mA"]["value"] == pytest.approx(sign * gain)


@pytest.mark.slow
def test_an_import_whose_rows_cannot_be_told_is_refused_with_advice_that_works(tiny):
    theirs = imported_twin(tiny, np.random.default_rng(0).permutation(600))
    command = ["evaluate", tiny.result["key"], "--cache", tiny.cache, "--resamples", "0", "--against"]
    assert "--images NAMES --dataset DATASET" in refusal(*command, theirs["key"])
    bank = attrbank.import_bank("theirs.npy", images="images.txt", **tiny.options)["path"]
    cli(*command, attrbank.run_refit(bank=bank, cache=tiny.cache)["key"])


@pytest.mark.parametrize("words", list(commands()), ids=" ".join)
def test_every_option_of_a_command_has_its_keyword(words):
    command = main
    for word in words:
        command = command.commands[word]
    (name,) = set(re.findall(r"\battrbank\.(\w+)\(", inspect.getsource(command.callback)))
    options = {option.name for option in command.params if option.expose_value} - {"as_json"}
    options -= {"yes", "dry_run"} if name == "clean_cache" else set()  # its `confirm` stands for both
    assert options <= inspect.signature(getattr(attrbank, name)).parameters.keys()
