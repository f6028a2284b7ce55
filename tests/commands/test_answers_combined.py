"""Answers, splits and added images through ordinary steps in combination."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import attrbank
from helpers import look_of, people_table, read_csv, reader_of, run_quick, write_rows, write_street_video
from tiny_hub import SMALL_WORDS

TABLE = "shop/labels.csv"


def draw_crops(folder, people):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for person in people:
        look_of(person).save(f"{folder}/{person:03d}.png")


def bank_of(dataset=TABLE):
    return reader_of(attrbank.bank_info(dataset=dataset)["path"])


def answer(rows, dataset=TABLE):
    return attrbank.relabel_bank(write_rows("fix.csv", ["image", "hat"], rows), dataset=dataset)


def hats(*names, dataset=TABLE):
    bank = bank_of(dataset)
    return [bank.labels[bank.names == f"images/{name}", 0].item() for name in names]


@pytest.mark.parametrize("label", [0, 1])
def test_copies_of_a_file_whose_labels_disagree_both_take_the_answer(label):
    table = people_table("shop", 40)
    shutil.copy("shop/images/001.png", "shop/images/copy.png")
    table.write_text(table.read_text() + "images/copy.png,0,0\n")
    run_quick(TABLE)
    answer([["001.png", label], ["copy.png", label]])
    assert hats("001.png", "copy.png") == [label, label]


def test_an_answer_that_is_given_again_in_the_corrected_table_still_stands_in_the_first():
    run_quick(people_table("shop", 40))
    answer([["001.png", 0]])
    attrbank.bank_labels("corrected.csv", dataset=TABLE)
    run_quick("corrected.csv")
    answer([["001.png", 0]], "corrected.csv")
    assert hats("001.png") == [0]


def test_editing_an_earlier_table_of_labels_undoes_no_later_answer():
    run_quick(people_table("shop", 40))
    answer([["001.png", 0]])
    attrbank.bank_labels("corrected.csv", dataset=TABLE)
    run_quick("corrected.csv")
    answer([["001.png", "unknown"]])
    table = Path("corrected.csv")
    rows = [row | {"bag": "1"} if row["image"].endswith("002.png") else row for row in read_csv(table)]
    write_rows(table, rows[0], [row.values() for row in rows])
    assert attrbank.relabel_bank(table, dataset=table)["recorded"] == 1 and hats("001.png") == [-1]


@pytest.mark.slow
@pytest.mark.parametrize("deletes_cache_first", [True, False])
def test_an_added_folder_that_has_moved_can_be_added_again(deletes_cache_first):
    run_quick(people_table("shop", 40))
    draw_crops("day2", range(100, 106))
    attrbank.add_to_bank("day2", dataset=TABLE)
    answer([["day2/100.png", 1]])
    Path("day2").rename("tuesday")
    if deletes_cache_first:
        shutil.rmtree("cache")
        run_quick(TABLE)
    attrbank.add_to_bank("tuesday", dataset=TABLE)
    shutil.rmtree("cache")
    run_quick(TABLE)
    bank = bank_of()
    assert len(bank.split) == 46 and bank.labels[bank.names == "tuesday/100.png", 0].tolist() == [1]


def test_added_views_of_a_held_out_person_are_not_learnt_from():
    Path("shop").mkdir()
    Path("more").mkdir()
    for person in range(30):
        for view in range(5):
            look_of(person, view, 45).save(f"{'shop' if view else 'more'}/{person}-{view}.png")
    rows = [[path.name, int(path.name.split("-")[0]) % 2] for path in sorted(Path("shop").iterdir())]
    run_quick(write_rows(TABLE, ["image", "hat"], rows))
    attrbank.add_to_bank("more", dataset=TABLE)
    bank = bank_of()
    people = np.array([Path(name).name.split("-")[0] for name in bank.names])
    is_added = np.arange(len(people)) >= bank.first_added
    held_out = set(people[~is_added & (bank.split == 2)]) - set(people[~is_added & (bank.split == 0)])
    assert held_out and not held_out & set(people[is_added & (bank.split == 0)])


def test_boxes_in_photos_that_move_a_little_keep_their_splits_and_their_questions():
    draw_crops("shop", range(60))

    def run(shift):
        rows = [[f"{n:03d}.png", shift, 2, 30 + shift, 60, n % 2] for n in range(60)]
        run_quick(write_rows(TABLE, ["image", "x1", "y1", "x2", "y2", "hat"], rows))
        bank = bank_of()
        return dict(zip(bank.names, bank.split.tolist(), strict=True))

    before = run(0)
    attrbank.audit_labels(dataset=TABLE, top=5, out="audit.csv")
    after = run(1)
    attrbank.relabel_bank("audit.csv", dataset=TABLE)
    assert bank_of().is_confirmed().sum() == 5 and after == before


@pytest.mark.slow
def test_an_added_video_that_has_moved_can_be_added_again(hub):
    draw_crops("crops", range(30))
    attrbank.run_all(dataset="crops", settings=SMALL_WORDS, workers=1, describe="hat")
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    attrbank.add_to_bank("street.mp4", dataset="crops", boxes="tracks.txt")
    Path("street.mp4").rename("moved.mp4")
    shutil.rmtree("cache")
    attrbank.run_all(dataset="crops", settings=SMALL_WORDS, workers=1)
    assert attrbank.add_to_bank("moved.mp4", dataset="crops", boxes="tracks.txt")["added"]
    count = len(bank_of("crops").split)
    shutil.rmtree("cache")
    attrbank.run_all(dataset="crops", settings=SMALL_WORDS, workers=1)
    assert len(bank_of("crops").split) == count
