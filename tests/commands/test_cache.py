import json
import shlex
import shutil
import subprocess

import pytest

import attrbank
import layouts
from attrbank import AttrbankError
from helpers import COMMAND, ROOT, SMALL_NETWORK, TINY, cli, cli_json, read_csv, refusal, sets, without_torch


def reused(result):
    return [each["reused"] for each in (result["stage1"], result["stage2"], result)]


@pytest.mark.slow
def test_rap_runs_once_and_a_changed_setting_reruns_only_its_stages(tmp_path):
    layouts.rap_v1(tmp_path / "RAP")
    command = ["run", "--dataset", "rap", "--config", "cpu", *sets(SMALL_NETWORK)]
    first = cli_json(*command, "--data", "RAP")
    assert reused(first) == [False] * 3 and len(attrbank.open_bank(first["stage2"]["path"]).attributes) == 51
    assert list(first["metrics"]) == ["stage1", "prior_shift", "refit"] and "test_unseen" in first["metrics"]["refit"]
    (tmp_path / "RAP").rename("moved")
    command += ["--data", "moved"]
    assert reused(cli_json(*command, "--set", "run.memory_mb=1", "--workers", "1")) == [True] * 3
    assert reused(cli_json(*command, "--set", "refit.lr=0.01")) == [True, True, False]
    assert reused(cli_json(*command, "--set", "stage2.steps=1")) == [True, False, False]


def test_the_refit_beats_stage1_and_writes_its_table(trained):
    metrics = trained.result["metrics"]
    assert metrics["refit"]["test"]["mA"] > metrics["stage1"]["test"]["mA"] + 3
    assert metrics["prior_shift"]["test"]["mAP"] == pytest.approx(metrics["stage1"]["test"]["mAP"])
    rows = [row for row in read_csv(trained.result["csv"]) if (row["split"], row["head"]) == ("test", "refit")]
    assert sum(float(row["mA"]) for row in rows) / 12 == pytest.approx(metrics["refit"]["test"]["mA"], abs=1e-3)
    dataset = trained.dataset
    unseen = [row for row in range(450, 600) if dataset.identities[row] not in dataset.identities[:450]]
    counted = next(row for row in read_csv(trained.result["csv"]) if row["split"] == "test_unseen")
    assert int(counted["positives"]) + int(counted["negatives"]) == len(unseen)


@pytest.mark.slow
def test_a_copied_bank_refits_alone_and_without_torch(trained, tmp_path):
    shutil.copytree(trained.bank, tmp_path / "elsewhere/my bank")
    for options in (["--bank", "elsewhere/my bank"], ["--dataset", "demo", "--cache", "elsewhere"]):
        done = without_torch("refit", *options, "--json")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["metrics"] == trained.result["metrics"]
    assert "needs torch" in without_torch("stage1", "--dataset", "demo", "--set", "data.demo_images=40").stderr


def test_make_quotes_its_options():
    command = ["make", "-n", "refit", "VENV=absent", "DATASET=rap", "DATA=Ann's data", "SET=refit.lr=0.1 refit.seed=2"]
    steps = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = ["refit", "--dataset", "rap", "--data", "Ann's data", "--set", "refit.lr=0.1", "--set", "refit.seed=2"]
    assert shlex.split(next(step for step in steps if '/attrbank"' in step))[1:] == expected


def test_a_stage_with_no_upstream_names_the_command(tiny):
    assert "`attrbank stage1 --dataset rap --cache empty --config cpu`" in refusal(
        "stage2", "--dataset", "rap", "--config", "cpu", "--cache", "empty"
    )
    message = refusal("refit", "--dataset", "demo", "--cache", tiny.cache, "--set", "stage2.passes=3")
    assert "attrbank stage2" in message and "stage1" not in message and "stage2.passes=2" in message
    assert "stage2.passes=2" in refusal("refit", "--bank", tiny.bank, "--set", "stage2.passes=3")
    assert "builds on a bank" in refusal("refit", "--from", tiny.model.name, "--cache", tiny.cache)


def test_an_ablation_is_never_taken_by_accident(tiny):
    ablation = attrbank.run_stage2(**tiny.with_settings({"stage2.passes": 1}))["key"]
    command = ["refit", "--dataset", "demo", "--cache", tiny.cache]
    message = refusal(*command)
    assert "--from" in message and ablation in message and "stage2.passes=1" in message
    assert cli_json(*command, *sets(TINY))["bank"] == tiny.bank.name
    assert (
        cli_json(*command, "--set", "stage2.passes=1")["bank"]
        == cli_json(*command, "--from", ablation[:6])["bank"]
        == ablation
    )


@pytest.mark.slow
def test_changed_labels_or_images_are_noticed(tiny):
    table = tiny.dataset.root / "labels.csv"
    options = {"dataset": table, "settings": SMALL_NETWORK}
    first = attrbank.run_all(**options)
    table.write_text(table.read_text().replace(",", ";"))
    assert reused(attrbank.run_all(**options)) == [True] * 3 and attrbank.run_refit(**options)["reused"]
    table.write_text(table.read_text().replace(";0\n", ";1\n", 1))
    for stage in (attrbank.run_stage2, attrbank.run_refit):
        with pytest.raises(AttrbankError, match="have changed"):
            stage(**options)
    second = attrbank.run_all(**options)
    assert attrbank.run_refit(**options)["key"] == second["key"] != first["key"]
    shutil.copy(tiny.dataset.path(1), tiny.dataset.path(0))
    with pytest.raises(AttrbankError, match="have changed"):
        attrbank.run_stage2(**options)


@pytest.mark.slow
def test_one_sided_attributes_keep_stage1_and_are_named(tiny):
    table = tiny.dataset.root / "labels.csv"
    header, *lines = table.read_text().splitlines()
    rows = [
        f"{line},{int(index >= 360 and index % 2)},{int(index < 360 and index % 2)}" for index, line in enumerate(lines)
    ]
    table.write_text("\n".join([f"{header},=new,old", *rows]))
    done = cli("run", "--dataset", table, *sets(SMALL_NETWORK))
    assert "keep their stage-1 classifier: =new." in done.stderr
    assert "Left out of mA and mAP on test, having no positives or no negatives there: old." in done.stdout
    found = [
        row
        for row in read_csv(attrbank.run_refit(dataset=table)["csv"])
        if (row["attribute"], row["split"]) == ("'=new", "test")
    ]
    assert len(found) == 3 and len({(row["mA"], row["AP"]) for row in found}) == 1


def test_two_processes_share_one_result(tiny):
    command = [*COMMAND, "refit", "--bank", tiny.bank, "--cache", "shared", "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [json.loads(process.communicate()[0])["metrics"] for process in processes] == [tiny.result["metrics"]] * 2


def test_status_lists_results_and_the_next_step(tiny):
    status = cli_json("status", "--cache", tiny.cache)
    assert sorted(row["stage"] for row in status["results"]) == ["pixels", "refit", "stage1", "stage2"]
    assert status["next"] == [] and status["bytes"] > 1_000_000
    shutil.rmtree(tiny.cache / "refit")
    assert f"Next: attrbank refit --from {tiny.bank.name}" in cli("status", "--cache", tiny.cache).stdout
    assert "Next: attrbank run --dataset demo" in cli("status", "--cache", "empty").stdout
