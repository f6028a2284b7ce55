"""Faults end in the right result or a clear message. `cli` fails a test on any traceback."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import attrbank
from attrbank.store.cache import lock_path, locked
from attrbank.store.kinds import KINDS
from attrbank.store.result import Result
from attrbank.training import fit
from helpers import (
    COMMAND,
    ROOT,
    SMALL_NETWORK,
    TINY,
    cli,
    cli_json,
    digest_of,
    draw_images,
    holding,
    interrupt_call,
    refusal,
    separable,
    sets,
    write_recipe,
)

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits and permissions")


def command(tiny, stage):
    return [stage, "--dataset", "demo", "--cache", tiny.cache, *sets(TINY)]


@pytest.mark.slow
@posix_only
def test_a_killed_stage_resumes_to_the_same_result():
    script = ROOT / "tests/kill_and_resume.py"
    done = subprocess.run([sys.executable, script, "1"], capture_output=True, text=True)
    assert done.stdout.count("1 kills, all resumed to equal results") == 3, done.stderr


@contextmanager
def disk_full_past(size):
    """The system refuses to let any file grow past `size`."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
@posix_only
@pytest.mark.parametrize(("stage", "size"), [("stage1", 2_000_000), ("stage2", 100_000), ("refit", 10_000)])
def test_a_full_disk_keeps_finished_work(tiny, stage, size):
    with disk_full_past(size):
        assert "Free some space" in refusal(*command(tiny, stage), "--force")
    assert cli_json(*command(tiny, stage))["reused"] and attrbank.verify_bank(bank=tiny.bank)["ok"]
    if stage != "stage1":  # whose resuming has tests of its own
        assert digest_of(cli_json(*command(tiny, stage), "--force")) == digest_of(tiny.result.get(stage, tiny.result))


@posix_only
def test_a_full_disk_keeps_the_earlier_export(trained):
    export = ["export", "--dataset", "demo", "--cache", trained.cache, "--out", "model"]
    earlier = digest_of(cli_json(*export))
    with disk_full_past(100_000):
        message = refusal(*export, "--calibrate")
    assert "Free some space" in message and str(trained.cache) not in message
    assert digest_of({"path": "model"}) == earlier and [path.name for path in Path().iterdir()] == ["model"]


@pytest.mark.slow
@posix_only
def test_a_read_only_cache_and_bank(tiny):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root writes anywhere, and there is no setpriv to give that up")
    as_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []

    def run(*arguments):
        return subprocess.run([*as_user, *COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True)

    subprocess.run(["chmod", "-R", "a-w", tiny.cache], check=True)
    try:
        assert json.loads(run(*command(tiny, "run")).stdout)["reused"]
        assert json.loads(run("refit", "--bank", tiny.bank).stdout)["metrics"] == tiny.result["metrics"]
        for writing in (command(tiny, "refit"), command(tiny, "stage1"), ["clean", "--cache", tiny.cache]):
            done = run(*writing, "--yes" if writing[0] == "clean" else "--force")
            assert done.returncode == 1 and "Check its permissions" in done.stderr and "Traceback" not in done.stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", tiny.cache], check=True)


def test_a_second_process_waits_for_the_first_and_takes_its_result(tiny):
    head = Path(attrbank.run_refit(**tiny.options)["path"])
    head.rename("aside")
    with locked(head):
        second = subprocess.Popen(
            [*COMMAND, *map(str, command(tiny, "refit")), "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert any(b"waiting for it" in line for line in second.stderr)
        Path("aside").rename(head)
        made = (head / "manifest.json").stat().st_ino
    assert json.loads(second.communicate()[0])["metrics"] == tiny.result["metrics"]
    assert (head / "manifest.json").stat().st_ino == made


def test_a_lock_left_by_a_dead_process_stops_nobody(tiny):
    head = Path(attrbank.run_refit(**tiny.options)["path"])
    with holding("locked", head):
        pass
    assert lock_path(head).exists()
    done = cli(*command(tiny, "refit"), "--force", "--json")
    assert "waiting" not in done.stderr and json.loads(done.stdout)["metrics"] == tiny.result["metrics"]


@pytest.mark.parametrize("backwards", [False, True])
def test_a_half_copied_bank(trained, backwards):
    """The manifest may arrive first or last."""
    files = sorted((path for path in trained.bank.rglob("*") if path.is_file()), reverse=backwards)
    late = set(files[len(files) // 2 :])
    shutil.copytree(
        trained.bank, "cache/bank", ignore=lambda folder, names: [n for n in names if Path(folder, n) in late]
    )
    assert ("Copy it again" if backwards else "let it finish") in refusal("refit", "--bank", "cache/bank")
    assert ("Copy it again" if backwards else "has no bank") in refusal("refit", "--dataset", "demo")
    shutil.copytree(trained.bank, "cache/bank", dirs_exist_ok=True)
    assert cli_json("refit", "--dataset", "demo")["metrics"] == trained.result["metrics"]


def test_an_image_changed_after_stage1_stops_stage2(tiny):
    shutil.copy(tiny.dataset.path(1), tiny.dataset.path(0))
    assert "have changed" in refusal(*command(tiny, "stage2"), "--force")


@pytest.mark.parametrize("kind", ["model", "bank", "head", "export"])
def test_a_newer_format_asks_for_an_upgrade(trained, exported, kind):
    source, use = {
        "model": (trained.model, ["stage2", "--from"]),
        "bank": (trained.bank, ["refit", "--bank"]),
        "head": (trained.result["path"], ["evaluate"]),
        "export": (exported, ["predict"]),
    }[kind]
    manifest = shutil.copytree(source, Path("newer")) / "manifest.json"
    manifest.write_text(
        json.dumps(json.loads(manifest.read_text()) | {"version": KINDS[kind].version + 1, "files": "another shape"})
    )
    assert "Upgrade attrbank" in refusal(*use, "newer")


def test_a_damaged_or_newer_checkpoint_is_never_resumed(tiny, monkeypatch):
    interrupt_call(monkeypatch, fit.Trainer, "train_epoch", 2)
    cli(*command(tiny, "stage1"), "--force", status=130)
    (path,) = tiny.cache.glob("stage1/*.partial/scratch/*")
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    changes = [({"network/bias": tensors["network/bias"] + 1}, "is damaged"), ({"version": torch.tensor(2)}, "Upgrade")]
    for change, words in changes:
        save_file(tensors | change, path)
        assert words in refusal(*command(tiny, "stage1"), "--force")


def test_stray_files_do_no_harm(tiny):
    for folder in [tiny.cache, *(path for path in tiny.cache.rglob("*") if path.is_dir())]:
        for name in (".DS_Store", "._zarr.json", "Thumbs.db"):
            (folder / name).write_bytes(b"\0stray")
    assert cli_json(*command(tiny, "run"))["stage2"]["reused"]
    assert cli_json(*command(tiny, "refit"), "--force")["metrics"] == tiny.result["metrics"]
    assert attrbank.verify_bank(bank=tiny.bank)["ok"] and len(attrbank.cache_status(tiny.cache)["results"]) == 4
    assert attrbank.clean_cache(cache=tiny.cache, everything=True, confirm=True)["kept"] == []
    assert (tiny.cache / "Thumbs.db").exists()


@pytest.mark.slow
def test_a_result_gives_away_no_path_but_its_cache_remembers(tiny):
    result = attrbank.run_all(dataset=tiny.dataset.root / "labels.csv", config=write_recipe("r.toml", SMALL_NETWORK))
    for each in (result["stage1"], result["stage2"], result):
        assert tiny.cache.parent.name not in Path(each["path"], "manifest.json").read_text()
    assert attrbank.run_stage2(from_key=result["stage1"]["key"])["reused"]
    assert Result.open(shutil.copytree(result["stage1"]["path"], "copy")).manifest.settings["data.file"] == "labels.csv"
    assert attrbank.run_stage2(from_key="copy", data=tiny.dataset.root)["reused"]


TERMINATED = """
import os, signal
from attrbank.inference import export
from attrbank_cli.main import main

export.write_manifest = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
main()
"""


@posix_only
def test_sigterm_ends_a_command_as_ctrl_c_does(trained):
    arguments = ["export", "--from", trained.result["key"], "--cache", trained.cache, "--out", "out/model"]
    done = subprocess.run([sys.executable, "-c", TERMINATED, *arguments], capture_output=True, text=True)
    assert done.returncode == 130 and "Interrupted" in done.stderr
    assert not [path for path in Path("out").iterdir() if path.is_dir()]


@pytest.mark.slow
def test_a_report_takes_an_image_one_pixel_wide(tiny):
    for index in range(400, 600):
        draw_images(tiny.dataset.root, [f"images/{index:05d}.jpg"], size=(1, 400 + index))
    options = {"dataset": tiny.dataset.root / "labels.csv", "settings": SMALL_NETWORK}
    attrbank.run_all(**options)
    assert "data:image" in Path(attrbank.write_report(**options)["path"]).read_text("utf-8")


def test_an_imported_head_cannot_be_added_to_an_export(tiny):
    np.savez("features.npz", **separable())
    head = attrbank.run_refit(bank=attrbank.import_bank("features.npz")["path"])
    assert "backbones" in refusal("export", "--from", tiny.result["key"], "--add", head["key"], "--out", "model")


@pytest.mark.slow
def test_a_decorrelated_head_is_found_by_the_rule_that_gave_its_groups(tiny):
    made = ["--set", "decorrelate.groups=names", "--set", "decorrelate.path_length=1"]
    file = tiny.dataset.root / "labels.csv"
    table = pd.read_csv(file)[["image", "split", "hat", "glasses", "skirt"]]
    table.rename(columns={"hat": "head::hat", "glasses": "head::glasses", "skirt": "lower::skirt"}).to_csv(
        file, index=False
    )
    attrbank.run_all(dataset=file, settings=SMALL_NETWORK)
    head = cli_json("decorrelate", "--dataset", file, *made)
    assert cli_json("evaluate", head["key"], "--resamples", 0, *made)["metrics"] == head["metrics"]
