"""Input past a limit, a machine's limits, and what a killed command leaves."""

import subprocess
import sys
from pathlib import Path

import pytest

import attrbank
from attrbank.core.messages import nearest
from attrbank.data import text
from attrbank.execution import workers
from attrbank.store.files import staging_folder
from helpers import COMMAND, refusal

RECORD = '{{"image": "a.jpg", "labels": {{"hat": 1}}, "probabilities": {{"hat": 0.9}}, "note": {}}}\n'


@pytest.mark.parametrize("depth", [150, 100_000])
def test_deep_nesting_is_refused(depth):
    nested = "[" * depth + "]" * depth
    Path("found.jsonl").write_text(RECORD.format(nested))
    assert "line 1, nests" in refusal("search", "found.jsonl", "--where", "hat")
    for toml in (f"data.name = {nested}", "a." * depth + "a = 1", f"[{'a.' * depth}a]"):
        Path("deep.toml").write_text(toml)
        assert "Up to 100 levels" in refusal("refit", "--config", "deep.toml")
    assert "refit.steps cannot be" in refusal("refit", "--set", f"refit.steps={nested}")
    Path("found.jsonl").write_text(RECORD.format("[" * 90 + "]" * 90))
    assert len(attrbank.search_predictions("found.jsonl", "hat")["matches"]) == 1


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_a_line_past_the_limit_is_refused_wherever_it_lies(monkeypatch, ending):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 200)
    monkeypatch.setattr(text, "DECODED_AT_ONCE", 512)
    for before in range(0, 120, 7):
        rows = ["image,p(hat)", *["a.jpg,0.5"] * before, "b" * 196 + ",0.9", *["a.jpg,0.5"] * 90]
        Path("found.csv").write_text(ending.join(rows), newline="")
        assert attrbank.search_predictions("found.csv", "hat")["searched"] == before + 91
        Path("found.csv").write_text(ending.join(rows).replace("b,", "bb,"), newline="")
        assert "line over the limit of 200" in refusal("search", "found.csv", "--where", "hat")
    assert "line over the limit" in refusal("data", "check", "--dataset", "found.csv")


def test_only_a_like_name_is_suggested():
    names = ["hairLong", "accessoryHat", "upperBodyJacket", "personalMale"]
    assert nearest("LongCoat", names) == f" There are: {', '.join(names)}."
    assert [nearest(word, names) for word in ("hat", "hairlnog")] == [f" Did you mean {n}?" for n in names[1::-1]]


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ("4:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_workers_keep_to_a_cpu_quota(own, files, cores, monkeypatch, tmp_path):
    for name, content in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    monkeypatch.setattr(workers, "CGROUPS", tmp_path)
    monkeypatch.setattr(workers, "OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert workers.usable_cores() == cores


@pytest.mark.slow
def test_what_a_killed_command_left_goes_with_the_next_and_a_running_ones_stays(trained, exported):
    program = "import pathlib; from attrbank.store.files import staging_folder\n"
    program += "with staging_folder(pathlib.Path('out/model')): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        attrbank.export_model("out/model", **trained.options)
        assert len(list(Path("out").glob(".model.*"))) == 1
        other.kill()
    attrbank.predict_files(exported, trained.dataset.path(0), out="out/found.csv")
    assert {path.name for path in Path("out").iterdir()} == {"model", "found.csv", ".found.csv.attrbank"}
    with staging_folder(Path("out/model")) as folder:  # whose permissions Windows would pass on
        assert folder.stat().st_mode == Path("out").stat().st_mode


@pytest.mark.slow
def test_an_int8_export_prints_each_message_once(trained):
    options = ["--from", trained.result["key"], "--cache", trained.cache, "--out", "model", "--onnx", "--int8"]
    done = subprocess.run([*COMMAND, "export", *options], capture_output=True, text=True, check=True)
    assert "Warning: " in done.stderr and ":attrbank:" not in done.stderr
