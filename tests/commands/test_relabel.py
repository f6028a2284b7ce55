import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import attrbank
from helpers import (
    SMALL_NETWORK,
    SMALL_QUICK,
    SPECIMENS,
    cli,
    cli_json,
    digest_of,
    draw_images,
    reader_of,
    refusal,
    weight_of,
    without_torch,
    write_rows,
)


def on(made, result=None):
    return {"cache": made.cache, "from_key": result["key"] if result else made.bank.name}


def cells(bank, rows, attribute, flip):
    column = bank.meta.attributes.index(attribute)
    return write_rows("fix.csv", ["image", attribute], [[bank.names[r], bank.labels[r, column] ^ flip] for r in rows])


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["tiny", "quick"])
def test_there_and_back_gives_the_first_head(recipe, request):
    made = request.getfixturevalue(recipe)
    bank, before, rows = made.reader, files_of(made.bank), np.arange(0, 600, 7)
    there = attrbank.relabel_bank(cells(bank, rows, "hat", 1), **on(made))
    assert list(there["changed"].values()) == np.bincount(bank.split[rows]).tolist()
    assert attrbank.verify_bank(bank=there["path"])["ok"] and files_of(made.bank) == before
    changed = attrbank.run_refit(**on(made, there))
    assert "test" in "".join(remark for remark in changed["remarks"] if "changed" in remark)
    back = attrbank.relabel_bank(cells(bank, rows, "hat", 0), **on(made, there))
    first, again = (attrbank.run_refit(**on(made, each)) for each in (None, back))
    assert again["metrics"] == first["metrics"] != changed["metrics"] and again["remarks"] == first["remarks"]
    assert np.array_equal(weight_of(again), weight_of(first))
    assert attrbank.evaluate(changed["key"], against=first["key"], cache=made.cache, resamples=0)["metrics"]


@pytest.mark.slow
def test_on_a_frozen_backbone_it_equals_a_fresh_run_and_the_refusal_says_to_use_it(quick):
    file = quick.dataset.root / "labels.csv"
    options = {"dataset": file, "config": "quick", "settings": SMALL_QUICK | {"data.demo_images": 4000}}
    first = attrbank.run_all(**options)
    table = pd.read_csv(file)
    table.loc[::9, ["hat", "skirt"]] ^= 1
    table.to_csv(file, index=False)
    assert f"attrbank relabel {file}" in refusal("refit", "--dataset", file)
    child = attrbank.relabel_bank(file, dataset=file)
    assert sum(child["changed"].values()) == 2 * len(table[::9]) and child["parent"] == first["stage2"]["key"]
    followed, fresh = attrbank.run_refit(dataset=file), attrbank.run_all(**options, cache="fresh")
    assert followed["bank"] == child["key"] and followed["metrics"] == fresh["metrics"] != first["metrics"]


def test_an_empty_cell_changes_nothing_and_unknown_takes_a_label_away(tiny):
    bank, hat = tiny.reader, tiny.reader.meta.attributes.index("hat")
    write_rows("fix.csv", ["Image", "HAT", "skirt"], [[bank.names[0], "unknown", ""], [bank.names[1], "NA", "nan"]])
    child = attrbank.relabel_bank("fix.csv", **on(tiny))
    assert np.argwhere(reader_of(child["path"]).labels != bank.labels).tolist() == [[0, hat]]
    assert attrbank.verify_bank(bank=child["path"])["ok"]
    back = attrbank.relabel_bank(cells(bank, [0], "hat", 0), **on(tiny, child))
    assert digest_of(back) == digest_of(tiny.result["stage2"])
    assert not any(attrbank.relabel_bank("fix.csv", **on(tiny))["changed"].values())


def test_it_takes_the_table_of_audit_and_one_by_identity(tiny):
    bank = tiny.reader
    attrbank.audit_labels(top=30, out="suspects.csv", **on(tiny))
    table = pd.read_csv("suspects.csv")
    table.assign(label=1 - table.label).to_csv("suspects.csv", index=False)
    assert sum(attrbank.relabel_bank("suspects.csv", **on(tiny))["changed"].values()) == 30
    labels = pd.read_csv(tiny.dataset.root / "labels.csv")
    person = labels[labels.identity == labels.identity.mode()[0]]
    write_rows("people.csv", ["identity", "hat"], [[person.identity.iloc[0], 1 - person.hat.iloc[0]]])
    changed = reader_of(attrbank.relabel_bank("people.csv", **on(tiny))["path"]).labels != bank.labels
    assert bank.names[changed.any(axis=1)].tolist() == person.image.tolist()


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["image", "hats"], [["00000.jpg", 1]], "attrbank extend"),
        (["image", "hat"], [["elsewhere.jpg", 1]], "attrbank bank add"),
        (["image", "hat"], [["00000.jpg", 1], ["00000.jpg", 0]], "twice"),
        (["image", "hat"], [["00000.jpg", -1]], "data.coding"),
        (["identity", "hat"], [["nobody", 1]], "nobody"),
    ],
)
def test_a_wrong_table_is_refused(tiny, header, rows, message):
    assert message in refusal("relabel", write_rows("fix.csv", header, rows), "--bank", tiny.bank)
    assert not list(Path("cache").glob("*/*.partial"))


@pytest.mark.slow
def test_an_exclusive_group_keeps_one_positive(tiny):
    file = tiny.dataset.root / "labels.csv"
    pd.read_csv(file)[:90].assign(colour=["red", "green", "blue"] * 30).to_csv(file, index=False)
    run = attrbank.run_all(dataset=file, settings=SMALL_NETWORK, cache="own")

    def colours(column, value):
        write_rows("fix.csv", ["image", column], [["00000.jpg", value]])
        child = attrbank.relabel_bank("fix.csv", bank=run["stage2"]["path"])
        return reader_of(child["path"]).labels[0, -3:].tolist()

    assert colours("colour", "Blue") == colours("colour::blue", "yes") == [1, 0, 0]
    assert colours("colour::red", "no") == [-1, -1, 0]


def test_a_bank_of_format_1_is_a_parent_without_torch_and_may_then_be_cleaned():
    parent = shutil.copytree(SPECIMENS / "1/bank", f"cache/stage2/{reader_of(SPECIMENS / '1/bank').result.key}")
    bank = reader_of(parent)
    done = without_torch("relabel", cells(bank, range(20), "red_top", 1), "--bank", parent)
    assert done.returncode == 0, done.stderr
    cli("clean", bank.result.key, "--yes")
    (child,) = (path.parent for path in Path("cache").glob("*/*/manifest.json"))
    assert child.name != bank.result.key and attrbank.verify_bank(bank=child)["ok"]
    assert np.array_equal(zarr.open_group(child, mode="r")["images/labels"][:20, 1], 1 - bank.labels[:20, 1])
    assert attrbank.run_refit(bank=child)["metrics"]["refit"]["test"]["mA"] > 0


KILLED = """
import os, sys
from attrbank.bank.snapshot import SnapshotWriter
from attrbank_cli.main import main

path, calls = SnapshotWriter.path, iter(range(int(sys.argv.pop(1)), -1, -1))
SnapshotWriter.path = lambda *given: path(*given) if next(calls) else os._exit(9)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("command", "files"), [("relabel", 2), ("relabel", 60), ("bank add", 60)])
def test_a_kill_leaves_the_parent_whole_and_the_command_then_finishes(tiny, command, files):
    draw_images(Path("new"), ["a.png"])
    before, given = files_of(tiny.bank), cells(tiny.reader, range(50), "hat", 1) if command == "relabel" else "new"
    arguments = [*command.split(), given, "--bank", tiny.bank]
    killed = subprocess.run([sys.executable, "-c", KILLED, str(files), *arguments], check=False)
    assert killed.returncode == 9 and files_of(tiny.bank) == before
    child = cli_json(*arguments)
    assert attrbank.verify_bank(bank=child["path"])["ok"] and files_of(tiny.bank) == before
    assert digest_of(child) == digest_of(cli_json(*arguments, "--force"))


def test_boxes_of_one_frame_are_told_apart_by_their_place_or_their_number():
    draw_images(Path(), [f"{frame}.png" for frame in range(20)], size=(48, 40))
    rows = [[f"{frame}.png", 24 * side, 0, 24 * side + 24, 40, side] for frame in range(20) for side in (0, 1)]
    header = ["image", "xmin", "ymin", "xmax", "ymax", "hat"]
    bank = attrbank.run_all(dataset=write_rows("labels.csv", header, rows), settings=SMALL_NETWORK)["stage2"]["path"]
    by_box = attrbank.relabel_bank(write_rows("a.csv", header, [["3.png", 24, 0, 48, 40, 0]]), bank=bank)
    by_number = attrbank.relabel_bank(write_rows("b.csv", ["image", "hat"], [["3.png#2", 0]]), bank=bank)
    assert by_box["key"] == by_number["key"] and sum(by_box["changed"].values()) == 1
    assert "3.png#1" in refusal("relabel", write_rows("c.csv", ["image", "hat"], [["3.png", 0]]), "--bank", bank)


def test_a_table_of_tags_is_corrected_by_tags(tiny):
    file, names = tiny.dataset.root / "tags.csv", tiny.dataset.images[:60]
    write_rows(file, ["image", "tags"], zip(names, ["hat|bag", "bag", "hat|scarf"] * 20, strict=True))
    bank = attrbank.run_all(dataset=file, settings=SMALL_NETWORK)["stage2"]["path"]
    write_rows("fix.csv", ["image", "tags"], [[names[0], "scarf|bag"], [names[1], ""], [names[2], "hat|scarf"]])
    child = reader_of(attrbank.relabel_bank("fix.csv", bank=bank)["path"])
    labels = dict(zip(child.names, child.labels.tolist(), strict=True))
    assert [labels[name] for name in names[:3]] == [[1, 0, 1], [1, 0, 0], [0, 1, 1]]
