import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import attrbank
from attrbank.extraction import goat as extraction
from attrbank.store.cache import Cache
from attrbank.store.files import folder_size
from attrbank.store.result import Result
from attrbank_cli.main import main
from helpers import cli, cli_json, holding, interrupt_call, refusal


def kinds(rows):
    return sorted(row["kind"] for row in rows)


def clean(tiny, *arguments):
    return cli_json("clean", "--cache", tiny.cache, "--yes", *arguments)


def test_it_shows_and_asks_first(tiny):
    before, command = folder_size(tiny.cache), ["clean", "--cache", str(tiny.cache)]
    for answer in ("n\n", ""):
        refused = CliRunner().invoke(main, command, input=answer)
        assert refused.exit_code == 1 and "This would free" in refused.stderr and "pixels" in refused.stderr
    plan = cli_json(*command, "--dry-run", "--yes")
    assert not plan["removed"] and not attrbank.clean_cache(cache=tiny.cache)["removed"]
    assert folder_size(tiny.cache) == before and kinds(plan["remove"]) == ["demo images", "pixels"]
    assert "Freed" in CliRunner().invoke(main, command, input="y\n").stdout
    assert before - folder_size(tiny.cache) == plan["bytes"]
    assert "Nothing to remove" in cli(*command).stdout
    assert attrbank.run_all(**tiny.options)["reused"]


def test_what_a_staying_result_needs_is_kept(tiny):
    plan = clean(tiny, tiny.model.name, tiny.bank.name[:6])
    assert plan["remove"] == [] and kinds(plan["kept"]) == ["bank", "model"]
    assert f"the head {tiny.result['key']} needs it" in [row["reason"] for row in plan["kept"]]
    tiny.bank.rename("moved bank")
    assert kinds(clean(tiny, tiny.model.name)["kept"]) == ["model"]  # the head needs it for export
    Path("moved bank").rename(tiny.bank)
    assert kinds(clean(tiny, tiny.model.name, "--dependents")["remove"]) == ["bank", "head", "model"]
    assert [row["stage"] for row in attrbank.cache_status(tiny.cache)["results"]] == ["pixels"]


def test_one_of_two_copies_may_go(tiny):
    copy = shutil.copytree(tiny.bank, tiny.cache / "copy")
    assert "Name one by its path" in refusal("clean", "--cache", tiny.cache, tiny.bank.name)
    assert kinds(clean(tiny, copy)["remove"]) == ["bank"] and tiny.bank.exists()


def test_a_link_or_half_a_copy_is_no_spare(tiny):
    (tiny.cache / "latest").symlink_to(tiny.bank)
    shutil.copytree(tiny.bank, tiny.cache / "half", ignore=shutil.ignore_patterns("images"))
    assert kinds(clean(tiny, tiny.bank)["kept"]) == ["bank"] and tiny.bank.exists()


def test_results_with_the_users_files_or_of_a_newer_format_stay_with_what_they_need(tiny):
    head = tiny.cache / "refit" / tiny.result["key"]
    (head / "notes.txt").write_text("mine")
    (tiny.cache / "demo-images/2024-1").write_text("mine")
    assert kinds(clean(tiny, "--all")["kept"]) == ["bank", "head", "model"]
    (head / "notes.txt").unlink()
    (head / "manifest.json").write_text('{"kind": "head", "version": 99}')
    assert kinds(clean(tiny, "--all")["kept"]) == ["bank", "model", "unreadable result"]
    assert (tiny.cache / "demo-images/2024-1").exists()


def test_a_running_stage_keeps_all_that_it_uses(tiny, monkeypatch):
    plans, trajectory = [], extraction.Extraction.trajectory

    def cleaning(*arguments, **keywords):
        plans.append(attrbank.clean_cache(cache=tiny.cache, everything=True, confirm=True))
        return trajectory(*arguments, **keywords)

    monkeypatch.setattr(extraction.Extraction, "trajectory", cleaning)
    bank = attrbank.run_stage2(**tiny.with_settings({"stage2.passes": 1}))
    assert kinds(plans[0]["remove"]) == ["bank", "head"]
    assert kinds(plans[0]["kept"]) == ["demo images", "model", "pixels", "unfinished"]
    assert attrbank.verify_bank(bank=bank["path"])["ok"] and clean(tiny, "--all")["kept"] == []


def test_a_reader_in_another_process_keeps_its_bank_until_it_dies(tiny):
    with holding("Lease", tiny.bank):
        assert kinds(clean(tiny, "--all")["remove"]) == ["head", "pixels"]
    assert kinds(clean(tiny, "--all")["remove"]) == ["bank", "demo images", "model"]
    assert {path.name for path in tiny.cache.rglob("*") if path.is_file()} == {".gitignore"}


def test_a_bank_that_another_cache_reads_is_kept_where_lock_files_vanish(tiny):
    """On Windows, filelock deletes a lock file as it releases it."""
    for path in list(tiny.cache.rglob("*.lock")):
        path.unlink()
    reading = Cache(Path("another"))
    reading.hold(Result.open(tiny.bank))
    assert "bank" in kinds(clean(tiny, "--all")["kept"]) and tiny.bank.exists()
    del reading
    assert "bank" in kinds(clean(tiny, "--all")["remove"])


def test_what_comes_into_use_while_the_user_decides_is_kept(tiny):
    shutil.rmtree(tiny.cache / "refit")
    plan = attrbank.clean_cache(tiny.bank.name, cache=tiny.cache, confirm=lambda _: attrbank.run_refit(**tiny.options))
    assert kinds(plan["kept"]) == ["bank"] and tiny.bank.exists()


def test_unfinished_work_keeps_its_model_until_it_goes_itself(tiny, monkeypatch):
    clean(tiny, tiny.bank.name, "--dependents")
    interrupt_call(monkeypatch, extraction.GoatNetwork, "trajectory", 1)
    with pytest.raises(KeyboardInterrupt):
        attrbank.run_stage2(**tiny.options)
    assert "the unfinished" in clean(tiny, tiny.model.name)["kept"][0]["reason"]
    assert "unfinished" in kinds(clean(tiny)["remove"]) and kinds(clean(tiny, tiny.model.name)["remove"]) == ["model"]


def test_nothing_outside_the_cache_or_of_the_users_is_touched(tiny, exported):
    (tiny.cache / "stage2").rename("other disk")
    (tiny.cache / "stage2").symlink_to(Path("other disk").absolute())
    (tiny.cache / "refit" / tiny.result["key"] / "link").symlink_to(Path("other disk").absolute())
    shutil.copytree(exported, tiny.cache / "my-model")
    (tiny.cache / "notes/draft.partial").mkdir(parents=True)
    size = folder_size(Path("other disk"))
    assert kinds(clean(tiny, "--all")["kept"]) == ["bank", "model"]
    assert kinds(cli_json("clean", "--cache", tiny.bank, "--all", "--yes")["kept"]) == ["bank"]
    assert "Nothing in" in refusal("clean", "--cache", tiny.cache, Path("other disk", tiny.bank.name), "--yes")
    assert folder_size(Path("other disk")) == size
    assert (tiny.cache / "my-model/manifest.json").exists() and (tiny.cache / "notes/draft.partial").exists()


def test_clean_beside_a_running_sweep_changes_none_of_its_results(tiny, monkeypatch):
    from attrbank.heads.head import Head

    grid, write, plans = {"refit.seed": [1, 2, 3]}, Head.write, []
    alone = attrbank.run_sweep(grid, bank=tiny.bank, cache="alone", workers=1)

    def cleaning_first(*given):
        plans.append(cli_json("clean", "--all", "--yes"))
        write(*given)

    monkeypatch.setattr(Head, "write", cleaning_first)
    beside = attrbank.run_sweep(grid, bank=tiny.bank, workers=1)
    assert len(plans) == 3 and beside["table"] == alone["table"]
    assert len(attrbank.cache_status(where=["stage=refit", "refit.seed>0"])["results"]) == 3


def test_no_lock_file_stays(tiny):
    cli("clean", "--all", "--yes")
    assert {path.name for path in tiny.cache.rglob("*") if path.is_file()} == {".gitignore"}
