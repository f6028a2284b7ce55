"""Where identities are unknown, look-alikes stay in one split, and a split that was drawn stays."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.cluster.hierarchy import fcluster, linkage

import attrbank
from attrbank.data import look_alikes
from helpers import SMALL_NETWORK, cli, dataset_of, look_of, read_csv, separable, write_rows
from tiny_hub import SMALL_WORDS


def draw(folder, people, views=(0,)):
    """The views of a person are too unlike to pass for copies."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for person in people:
        for view in views:
            look_of(person, view, noise=20).save(f"{folder}/{person}-{view}.png")


def splits(dataset="crops", **options):
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True, **options)
    return {Path(row["image"]).stem: row["split"] for row in read_csv("now.csv")}


def divided_people(by_name):
    by_person = {}
    for name, split in by_name.items():
        by_person.setdefault(name.partition("-")[0], set()).add(split)
    return sum(len(each) > 1 for each in by_person.values())


def run(dataset="crops"):
    return attrbank.run_all(dataset=dataset, describe="hat", settings=SMALL_WORDS, workers=1)


@pytest.mark.slow
def test_people_stay_together_under_a_fine_tuned_recipe_and_the_shares_are_met():
    draw("crops", range(100), range(5))
    rows = [[path.name, int(path.name[0]) % 2] for path in Path("crops").iterdir()]
    attrbank.run_all(dataset=write_rows("crops/labels.csv", ["image", "hat"], rows), settings=SMALL_NETWORK)
    found = splits("crops/labels.csv")
    assert divided_people(found) <= 5  # 75 if drawn by image
    assert list(found.values()).count("test") == pytest.approx(100, abs=30)


def test_later_crops_join_their_look_alikes_and_move_no_other(hub):
    draw("crops", range(60), range(4))
    run()
    first = splits()
    draw("crops", range(10), [4])
    draw("elsewhere", range(10, 20), [4])
    attrbank.add_to_bank("elsewhere", dataset="crops")
    now = splits()
    assert len(now) == 260 and first.items() < now.items() and divided_people(now) - divided_people(first) <= 2


@pytest.mark.slow
def test_crops_that_come_in_small_batches_are_held_out_as_often_as_any(hub):
    draw("crops", range(200))
    run()
    people = iter(range(1000, 2000))
    for number, size in enumerate([1, 2, 3, 2, 2, 3, 2, 3, 2, 2, 3, 2, 3]):
        draw(f"batch{number}", [next(people) for _ in range(size)])
        attrbank.add_to_bank(f"batch{number}", dataset="crops")
    added = [split for name, split in splits().items() if int(name.partition("-")[0]) >= 1000]
    assert len(added) == 30 and 1 <= added.count("test") <= 10  # each batch of 2 or 3 once gave one, which made 12


def test_a_tenth_folder_moves_no_split(hub):
    for day in range(9):
        draw(f"crops/day{day}", range(10 * day, 10 * day + 10))
    run()
    first = splits()
    draw("crops/day9", range(90, 100))
    run()
    assert first.items() < splits().items()


def test_roboflows_turned_copies_are_one_picture():
    Path("images").mkdir()
    rows = []
    for person in range(40):
        for turn in range(3):
            name = f"images/{person}_jpg.rf.{person * 7 + turn:032x}.jpg"
            look_of(person).rotate(90 * turn, Image.Resampling.NEAREST, expand=True).save(name)
            rows.append([name, person % 2, "train" if turn or person % 4 else "test"])
    drawn = dataset_of(write_rows("drawn.csv", ["image", "hat"], [row[:2] for row in rows]))
    assert (
        len({(name.partition(".rf.")[0], split) for name, split in zip(drawn.images, drawn.split, strict=True)}) == 40
    )
    stated = dataset_of(write_rows("stated.csv", ["image", "hat", "split"], rows))
    assert (stated.split == 3).sum() == 10 and not (stated.split == 2).any()


def test_an_import_names_the_images_that_it_excludes_and_its_advice_keeps_them():
    arrays = separable(100)
    arrays["features"][4] = arrays["features"][0]
    np.savez("f.npz", **arrays, images=[f"{number}.jpg" for number in range(100)])
    said = cli("bank", "import", "--features", "f.npz").stderr
    assert "  4.jpg" in said and "--set data.protocol=published" in said
    bank = attrbank.import_bank("f.npz", settings={"data.protocol": "published"})
    assert attrbank.bank_info(bank=bank["path"])["splits"] == {"train": 60, "val": 20, "test": 20}


def test_clusters_in_cells_keep_as_many_people_whole_as_plain_linkage_does(monkeypatch):
    rng = np.random.default_rng(0)
    people = np.arange(3000) // 6
    vectors = rng.normal(size=(500, 32))[people] + 0.5 * rng.normal(size=(3000, 32))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    monkeypatch.setattr(look_alikes, "CELL_SIZE", 300)

    def whole(clusters):
        return np.mean(np.ptp(clusters.reshape(-1, 6), axis=1) == 0)

    found = look_alikes.clusters(vectors)
    plain = fcluster(linkage(vectors, "average", "cosine"), found.max() + 1, "maxclust")
    assert whole(found) > whole(plain) - 0.1 and found.max() + 1 == pytest.approx(3000 / 16, rel=0.1)
