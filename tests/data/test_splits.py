"""The splits of users' data do not leak, and follow from its content."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import attrbank
from attrbank.data import copies
from attrbank.resolve.resolver import parse_request
from attrbank.workflow.datasets import answered_dataset
from helpers import dataset_of, head_of, look_of, people_table, read_csv, reader_of, run_quick, separable, write_rows

PEOPLE, VIEWS = 100, 6
ATTRIBUTES = [f"coin{number}" for number in range(6)]
COINS = np.random.default_rng(0).integers(2, size=(PEOPLE, len(ATTRIBUTES))).tolist()


def picture(kind, person, view):
    if kind in ("copies", "row numbers"):
        return look_of(person)
    return look_of(person, view, noise=3 if kind == "near-duplicates" else 15)


def leaking_table(kind):
    """Each person has six rows, and labels by the toss of a coin."""
    Path("images").mkdir()
    rows = []
    for number, (person, view) in enumerate(np.ndindex(PEOPLE, VIEWS)):
        name = f"images/{person}.png" if kind == "row numbers" else f"images/{number}.png"
        picture(kind, person, view).save(name)
        context = {
            "videos": {"video": f"clip{person}", "frame": view},
            "one video": {"video": "street", "frame": number},
            "frames": {"frame": number},
            "tracks": {"video": "street", "frame": number, "track": person},
            "row numbers": {"id": number},
        }.get(kind, {})
        rows.append([name, *context.values(), *COINS[person]])
    return write_rows("labels.csv", ["image", *context, *ATTRIBUTES], rows)


def splits_of(table, **options):
    dataset = dataset_of(table, **options)
    return dict(zip(dataset.images, dataset.split.tolist(), strict=True))


def recorded_splits(table):
    dataset = answered_dataset(parse_request({"dataset": table}))
    return dict(zip(dataset.images, dataset.split.tolist(), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["flat", "videos", "copies", "row numbers", "near-duplicates", "one video"])
def test_coin_flips_score_as_chance(kind):
    result = run_quick(leaking_table(kind))
    scores = head_of(result).scores
    people = {tuple(labels) for labels in scores.labels[scores.split == 2].tolist()}
    assert len(people) >= 8
    # A person's rows err together, so the interval is that of the people and not of the images.
    half_width = 1.96 * 50 / np.sqrt(len(people) * len(ATTRIBUTES))
    assert result["metrics"]["refit"]["test"]["mA"] == pytest.approx(50, abs=half_width)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["videos", "copies", "near-duplicates", "one video", "frames", "tracks"])
def test_nobody_is_in_train_and_held_out(kind):
    by_person = {}
    for name, split in splits_of(leaking_table(kind)).items():
        by_person.setdefault(int(Path(name).stem) // VIEWS, set()).add(split)
    assert not [splits for splits in by_person.values() if 0 in splits and splits & {1, 2}]
    assert all(sum(code in splits for splits in by_person.values()) >= 4 for code in range(3))


def test_videos_stay_whole_when_attributes_are_picked():
    splits = splits_of(leaking_table("videos"), settings={"data.attributes": ["coin0"]})
    assert all(len({splits[f"images/{VIEWS * person + n}.png"] for n in range(VIEWS)}) == 1 for person in range(PEOPLE))


def test_a_crowded_video_is_cut_between_frames_and_tracks():
    """Each track overlaps the next, so that shared frames chain them all together."""
    Path("frames").mkdir()
    rows = []
    for frame in range(400):
        canvas = Image.new("RGB", (64, 64))
        for track in (frame // 5, frame // 5 + 1):
            canvas.paste(look_of(track, frame, noise=20), (left := 32 * (track % 2), 0))
            rows.append([f"frames/{frame}.png", frame, track, left, 0, left + 32, 64, track % 2])
        canvas.save(f"frames/{frame}.png")
    dataset = dataset_of(write_rows("labels.csv", ["image", "frame", "track", "x1", "y1", "x2", "y2", "hat"], rows))
    used = dataset.split < 3
    for keys in (np.array(dataset.images)[used], dataset.identities[used]):
        assert len(set(zip(keys.tolist(), dataset.split[used].tolist(), strict=True))) == len(set(keys.tolist()))
    assert used.mean() > 0.9 and (np.bincount(dataset.split)[:3] > 30).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "videos", "one video"])
def test_sorting_and_new_rows_move_no_image(kind):
    table = people_table(".", 400) if kind == "plain" else leaking_table(kind)
    rows, whole = read_csv(table), splits_of(table)
    assert splits_of(write_rows("sorted.csv", rows[0], [row.values() for row in rows[::-1]])) == whole
    if kind == "plain":  # look-alikes depend on the other pictures, so these splits stay because they are recorded
        run_quick(table)
        whole = recorded_splits(table)
    fewer = (recorded_splits if kind == "plain" else splits_of)(
        write_rows("fewer.csv", rows[0], [row.values() for row in rows[:300]])
    )
    assert fewer == {name: whole[name] for name in fewer} and set(fewer.values()) >= {0, 1, 2}
    assert kind == "one video" or splits_of(table, settings={"data.seed": 1}) != whole


@pytest.mark.parametrize("videos", [2, 3, 4])
def test_a_few_videos_leave_no_split_empty(videos):
    rows = [[*row.values(), f"clip{n % videos}"] for n, row in enumerate(read_csv(people_table(".", 24)))]
    table = write_rows("labels.csv", ["image", "hat", "bag", "video"], rows)
    for seed in range(8):
        assert set(splits_of(table, settings={"data.seed": seed}).values()) == ({0, 2} if videos == 2 else {0, 1, 2})


def table_with_copies():
    """Its own splits, with five kinds of copy of training images in test."""
    rows = [
        [*row.values(), ["train", "train", "val", "test"][n % 4]] for n, row in enumerate(read_csv(people_table(".")))
    ]
    shutil.copy("images/000.png", "images/same.png")
    look_of(4).save("images/saved.jpg", quality=60)
    look_of(8).resize((48, 96)).save("images/larger.png")
    ImageOps.mirror(look_of(12)).save("images/mirrored.png")
    ImageEnhance.Brightness(look_of(16)).enhance(1.15).save("images/brighter.png")
    copies = [f"images/{name}" for name in ("same.png", "saved.jpg", "larger.png", "mirrored.png", "brighter.png")]
    write_rows("labels.csv", ["image", "hat", "bag", "split"], rows + [[name, 0, 0, "test"] for name in copies])
    return copies


def test_copies_in_a_users_own_splits_are_not_scored():
    copies = table_with_copies()
    result = run_quick("labels.csv")
    scores, names = head_of(result).scores, reader_of(result["stage2"]["path"]).names
    scored = names[scores.images[scores.splits()["test"]]].tolist()
    assert len(scored) == 30 and set(copies).isdisjoint(scored)
    assert attrbank.check_data(dataset="labels.csv")["splits"] == {"train": 60, "val": 30, "test": 30, "excluded": 5}
    assert attrbank.verify_bank(dataset="labels.csv")["ok"] and attrbank.audit_labels(dataset="labels.csv")["suspects"]


def test_the_published_protocol_keeps_copies():
    table_with_copies()
    assert attrbank.check_data(dataset="labels.csv", settings={"data.protocol": "published"})["splits"]["test"] == 35


@pytest.mark.slow
def test_an_added_copy_or_frame_joins_the_split_of_its_original():
    result = run_quick(leaking_table("videos"))
    bank = reader_of(result["stage2"]["path"])
    first, second = (int(Path(name).stem) for name in bank.names[bank.split == 2][[0, -1]])
    Path("new").mkdir()
    Image.open(f"images/{first}.png").save("new/copy.jpg", quality=80)
    look_of(1000).save("new/later.png")
    look_of(1001).save("new/stranger.png")
    rows = [["copy.jpg", "other", 0], ["later.png", f"clip{second // VIEWS}", 0], ["stranger.png", "third", 0]]
    child = attrbank.add_to_bank(write_rows("new/more.csv", ["image", "video", "coin0"], rows), dataset="labels.csv")
    assert reader_of(child["path"]).split[-3:].tolist() == [2, 2, 0]


def test_imported_copies_stay_together():
    arrays = separable(200)
    np.savez("twice.npz", features=arrays["features"].repeat(2, axis=0), labels=arrays["labels"].repeat(2, axis=0))
    bank = reader_of(attrbank.import_bank("twice.npz")["path"])
    features = bank.shared("pooled").read()[:, 0]
    assert set(features[bank.split == 0]).isdisjoint(features[bank.split > 0]) and (bank.split == 2).sum() > 20


@pytest.mark.slow
def test_only_labelled_rows_are_held_out_and_counted_and_nothing_is_chosen_on_few():
    rows = [list(row.values()) for row in read_csv(people_table(".", 600))]
    write_rows("labels.csv", ["image", "hat", "bag"], rows[:60] + [[row[0], "", ""] for row in rows[60:]])
    result = run_quick("labels.csv", settings={"refit.decay_choices": [0, 1]})
    assert "chosen" not in result and result["blend"] == {"linear": 0.5, "vote": 1, "kernel": 1}
    assert any("Nothing was chosen on validation" in remark for remark in result["remarks"])
    found = attrbank.check_data(dataset="labels.csv")
    val, test = (found["labelled"][split] for split in ("val", "test"))
    assert sum(found["labelled"].values()) == 60 and (found["splits"]["val"], found["splits"]["test"]) == (val, test)
    attrbank.export_model("model", dataset="labels.csv", with_memory=True)
    assert f"scored on {val} val, {test} test labelled images" in Path("model/README.md").read_text("utf-8")
    with pytest.raises(attrbank.AttrbankError, match="too few validation labels"):
        attrbank.run_decorrelate(dataset="labels.csv")


@pytest.mark.parametrize("links", [0, 300, 900, 3000])
def test_linked_groups_are_scipys_connected_components(links):
    pairs = np.random.default_rng(links).integers(1000, size=(2, links))
    graph = coo_array((np.ones(links), tuple(pairs)), shape=(1000, 1000))
    assert np.array_equal(copies._components(pairs, 1000), connected_components(graph, directed=False)[1])
