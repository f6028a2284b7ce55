"""Corrections belong to their data set, and land on the right image."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import attrbank
from attrbank import AttrbankError
from helpers import (
    SMALL_NETWORK,
    cli,
    dataset_of,
    look_of,
    people_table,
    read_csv,
    reader_of,
    refusal,
    run_quick,
    sampler,
    write_rows,
)

LINEAR = {"refit.head": "linear", "refit.operating_point": "default"}
TABLE = "shop/labels.csv"


@pytest.fixture
def first():
    return run_quick(people_table("shop", 60), settings=LINEAR)


def fix(*rows, name="fix.csv", **options):
    return attrbank.relabel_bank(write_rows(name, ["image", "hat"], rows), **(options or {"dataset": TABLE}))


def hats(**options):
    bank = reader_of(attrbank.bank_info(**(options or {"dataset": TABLE}))["path"])
    return dict(zip(bank.names.tolist(), bank.labels[:, 0].tolist(), strict=True))


def add_a_stranger():
    Path("new").mkdir()
    look_of(1000).save("new/a.png")
    return attrbank.add_to_bank("new", dataset=TABLE)


@pytest.mark.slow
def test_commands_that_name_the_data_set_use_its_answers_and_added_images(first):
    fix(["images/000.png", 1])
    add_a_stranger()
    latest = fix(["images/002.png", 1])
    assert [hats()[name] for name in ("images/000.png", "images/002.png", "new/a.png")] == [1, 1, -1]
    assert "has no head" in refusal("export", "--dataset", TABLE, "--out", "model")
    assert "Using 2 answers" in cli("refit", "--dataset", TABLE).stderr
    head = attrbank.run_refit(dataset=TABLE, settings=LINEAR)
    assert head["bank"] == latest["key"] == run_quick(TABLE, settings=LINEAR)["bank"]
    assert attrbank.export_model("model", dataset=TABLE, settings=LINEAR)["heads"] == [head["key"]]
    assert attrbank.run_refit(dataset=TABLE, from_key=first["bank"])["bank"] == first["bank"]


def test_a_snapshot_is_found_though_its_base_and_the_earlier_ones_are_gone(first):
    keys = [fix([f"images/00{number}.png", 1])["key"] for number in (0, 2, 4)]
    shutil.rmtree(f"cache/snapshots/{keys[1]}")
    assert attrbank.bank_info(dataset=TABLE)["key"] == keys[2]
    shutil.rmtree(first["stage2"]["path"])
    assert attrbank.bank_info(dataset=TABLE)["key"] == keys[2]


def test_bank_labels_writes_a_table_that_reads_as_the_bank():
    Path("shop").mkdir()
    rows = []
    for frame in range(20):
        canvas = Image.new("RGB", (64, 64))
        for left in (0, 32):
            canvas.paste(look_of(2 * frame + left // 32), (left, 0))
            rows.append(
                [f"{frame}.png", left + 0.1, 0, left + 32, 64, f"p{frame}", left // 32, ["red", "none"][frame % 2]]
            )
        canvas.save(f"shop/{frame}.png")
    run_quick(write_rows(TABLE, ["image", "x1", "y1", "x2", "y2", "identity", "hat", "bag"], rows))
    fix(["3.png#2", "unknown"], ["4.png#1", 1])
    bank = reader_of(add_a_stranger()["path"])
    assert "41 images, 2 of them corrected" in cli("bank", "labels", "--dataset", TABLE, "--out", "out/now.csv").stdout
    again, order = dataset_of("out/now.csv"), np.argsort(bank.split, kind="stable")
    assert (again.attributes, again.exclusive) == (bank.meta.attributes, ["bag"])
    assert np.array_equal(again.labels, bank.labels[order]) and np.array_equal(again.split, bank.split[order])
    assert set(dataset_of(TABLE).row_digests()) < set(again.row_digests()) and "p7" in again.people


@pytest.mark.parametrize(
    ("table", "name"),
    [("fix.csv", "day2/images/007.png"), ("day2/fix.csv", "images/007.png"), ("fix.csv", "day3/images/007.png")],
)
def test_a_row_for_another_file_is_refused(first, table, name):
    Path("day2/images").mkdir(parents=True)
    look_of(1000).save("day2/images/007.png")
    with pytest.raises(AttrbankError, match="may speak of other images"):
        fix([name, 0], name=table)


@pytest.mark.parametrize("name", ["shop/images/007.png", "copy/images/007.png", "D:\\data\\shop\\images\\007.png"])
def test_another_path_to_the_same_image_is_taken(first, name):
    shutil.copytree("shop", "copy")
    assert hats(from_key=fix([name, 0])["key"])["images/007.png"] == 0


def test_none_is_a_category_where_the_bank_has_it():
    rows = [[row["image"], ["none", "tote"][int(row["hat"])]] for row in read_csv(people_table("shop", 30))]
    run_quick(write_rows(TABLE, ["image", "bag"], rows))
    child = attrbank.relabel_bank(write_rows("fix.csv", ["image", "bag"], [["001.png", "None"]]), dataset=TABLE)
    bank = reader_of(child["path"])
    assert bank.labels[bank.names == "images/001.png"].tolist() == [[1, 0]]


@pytest.mark.parametrize("change", [lambda: fix(["images/000.png", 1]), add_a_stranger])
def test_a_damaged_bank_gets_no_child(first, change):
    chunk = Path(first["stage2"]["path"], "stage1/std/c/0/0")
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(AttrbankError, match="damaged"):
        change()
    assert not [row for row in attrbank.cache_status()["results"] if row["stage"] == "snapshot"]


def test_decorrelate_says_that_test_labels_were_changed(tiny):
    bank = tiny.reader
    child = fix([bank.names[-1], 1 - bank.labels[-1, 0]], bank=tiny.bank)
    answer = attrbank.run_decorrelate(from_key=child["key"], settings={"decorrelate.path_length": 1})
    assert "1 test labels" in answer["remarks"][0]


@pytest.mark.slow
@pytest.mark.parametrize("features", ["backbone", "histograms"])
def test_added_images_get_the_window_features_of_a_whole_run(tiny, features):
    windows = {"stage2.windows": "stripes", "stage2.window_features": features, "stage2.window_pca": 3}
    settings = windows | {"stage2.passes": 0, "stage2.words": [4, 4, 4]}
    parent = attrbank.run_stage2(**tiny.with_settings(settings))
    Path("new").mkdir()
    tiny.dataset.image(0).save("new/same-pixels.png")
    child = reader_of(attrbank.add_to_bank("new", from_key=parent["key"], cache=tiny.cache)["path"])
    stored = child.shared("window").read()
    assert len(stored) == 601 and stored[0].any()
    np.testing.assert_allclose(stored[-1], stored[0], atol=0.01)


def test_a_label_that_was_unknown_reaches_a_fine_tuned_banks_draws():
    rows = [list(row.values()) for row in read_csv(people_table("shop", 60))]
    write_rows(TABLE, ["image", "hat", "bag"], rows[:40] + [[row[0], "", ""] for row in rows[40:]])
    before = reader_of(attrbank.run_all(dataset=TABLE, settings=SMALL_NETWORK)["stage2"]["path"])
    after = reader_of(fix(*([row[0], 1] for row in rows[40:]))["path"])
    drawn = [set(bank.names[bank.row_images(0, 1)[sampler(bank).rows[1]]]) for bank in (before, after)]
    assert drawn[1] - drawn[0] == {row[0] for row in rows[40:]}
    assert attrbank.verify_bank(dataset=TABLE)["ok"]
