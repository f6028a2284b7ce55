"""The answers in a cache that release 0.2.0 wrote are taken in once, forks included."""

import shutil
from pathlib import Path

import pytest

import attrbank
from helpers import SPECIMENS, cli, read_csv, reader_of, write_rows
from tiny_hub import SPECIMEN_WORDS

# 003 was answered again on the earlier fork only, and 005 on both.
SAID = {
    "000": "1",
    "001": "0",
    "002": "unknown",
    "003": "0",
    "004": "1",
    "005": "0",
    "006": "1",
    "007": "1",
    "100": "1",
}


@pytest.fixture(autouse=True)
def _project(_own_directory, hub):
    shutil.copytree(SPECIMENS / "3-chains", ".", dirs_exist_ok=True)
    for hints in Path("cache").rglob("*.paths.json"):
        hints.write_text(hints.read_text().replace("/project", Path.cwd().as_posix()))


def answers(dataset="crops"):
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True)
    return {Path(row["image"]).stem: row["hat"] for row in read_csv("now.csv") if row["hat"]}


def test_the_later_answer_stands_and_conflicts_are_listed_once():
    said = cli("refit", "--dataset", "crops").stderr
    assert "005.png, hat: 1 in" in said and "003.png" not in said and "Using 9 answers" in said
    assert answers() == SAID
    bank = reader_of(attrbank.bank_info(dataset="crops")["path"])
    assert len(bank.split) == 33 and bank.names[bank.is_confirmed()[:, 0]].tolist() == ["000.png"]
    attrbank.relabel_bank(write_rows("a.csv", ["image", "hat"], [["005.png", 1]]), dataset="crops")
    assert "005.png" not in cli("refit", "--dataset", "crops").stderr and answers() == SAID | {"005": "1"}


@pytest.mark.slow
def test_clean_spares_those_banks_until_then_and_nothing_is_lost_after():
    assert len(attrbank.clean_cache(everything=True, confirm=True)["corrections"]) == 6
    answers()
    splits = {row["image"]: row["split"] for row in read_csv("now.csv")}
    assert not attrbank.clean_cache(everything=True, confirm=True)["kept"]
    attrbank.run_all(dataset="crops", settings=SPECIMEN_WORDS)
    assert answers() == SAID and {row["image"]: row["split"] for row in read_csv("now.csv")} == splits


def test_they_are_taken_in_though_the_folder_has_been_renamed_and_has_shrunk():
    Path("crops/029.png").unlink()
    attrbank.run_all(dataset=Path("crops").rename("renamed"), settings=SPECIMEN_WORDS)
    assert answers("renamed") == SAID


def test_each_of_those_banks_still_opens_as_it_was():
    banks = [
        path.parent for path in Path("cache").glob("*/*/manifest.json") if path.parts[1] in ("relabel", "bank-add")
    ]
    assert len(banks) == 6 and all(attrbank.verify_bank(bank=bank)["ok"] for bank in banks)
    assert all(attrbank.run_refit(from_key=bank.name)["bank"] == bank.name for bank in banks)
