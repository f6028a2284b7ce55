"""No ordinary step loses an answer, and none puts one on another picture."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank import AttrbankError
from attrbank.answers.file import Answer, AnswersFile
from attrbank.bank.reader import distinct_names
from attrbank.bank.tables import ids_by_name
from attrbank.extraction.frozen_pass import FrozenPass
from attrbank.store.files import file_digest
from helpers import (
    COMMAND,
    SMALL_NETWORK,
    SMALL_QUICK,
    cli,
    cli_json,
    look_of,
    people_table,
    read_csv,
    reader_of,
    refusal,
    run_quick,
    separable,
    without_torch,
    write_rows,
    write_street_video,
)
from tiny_hub import SMALL_WORDS

QUICK = {name: value for name, value in SMALL_QUICK.items() if not name.startswith("data.")}
PEOPLE, ANSWERED = 60, 24


def draw_crops(folder, people):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for person in people:
        look_of(person).save(f"{folder}/{person:03d}.png")


def run(dataset="crops", **options):
    return attrbank.run_all(dataset=dataset, settings=SMALL_WORDS, workers=1, **options)


def answers_by_content(dataset="crops", **options):
    """What `bank labels` says of each picture, by the digest of its file."""
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True, **options)
    return {file_digest(Path(row["image"])): row["hat"] for row in read_csv("now.csv") if row["hat"]}


def splits_by_content(dataset="crops"):
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True)
    return {file_digest(Path(row["image"])): row["split"] for row in read_csv("now.csv")}


@pytest.fixture
def said(hub):
    """A project whose first crops have answers. Gives them by the digest of each file."""
    Path("project").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("project")
        draw_crops("crops", range(PEOPLE))
        run(describe="hat")
        rows = [[f"{person:03d}.png", ("0", "1", "unknown")[person % 3]] for person in range(ANSWERED)]
        attrbank.relabel_bank(write_rows("answers.csv", ["image", "hat"], rows), dataset="crops")
        yield {file_digest(Path("crops", name)): answer for name, answer in rows}


def delete_a_crop(_):
    Path("crops/059.png").unlink()


def move_the_project_and_add_a_crop(monkeypatch):
    monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name("moved")))
    draw_crops("crops", [100])


def reword_the_phrase(_):
    assert attrbank.describe_dataset("hat=a person in a cap", dataset="crops")["changed"] == ["hat"]


def rename_the_folder(_):
    return Path("crops").rename("renamed")


def renumber_the_files(_):
    for person in reversed(range(PEOPLE)):
        Path(f"crops/{person:03d}.png").rename(f"crops/{person + 1:03d}.png")


def rename_the_folder_and_delete_a_crop(_):
    delete_a_crop(_)
    return rename_the_folder(_)


def delete_the_cache(_):
    shutil.rmtree("cache")


STEPS = [
    delete_a_crop,
    move_the_project_and_add_a_crop,
    reword_the_phrase,
    rename_the_folder,
    renumber_the_files,
    rename_the_folder_and_delete_a_crop,
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "runs_again"), [(step, False) for step in STEPS] + [(step, True) for step in (*STEPS, delete_the_cache)]
)
def test_after_an_ordinary_step_all_answers_and_splits_stand(said, step, runs_again, monkeypatch):
    splits = splits_by_content()
    dataset = step(monkeypatch) or "crops"
    head = run(dataset) if runs_again else attrbank.run_refit(dataset=dataset)
    assert answers_by_content(dataset) == said
    now = splits_by_content(dataset)
    assert len(now) == len(list(Path(dataset).iterdir())) and all(splits.get(key, now[key]) == now[key] for key in now)
    assert head["words"]["hat"]["labels"] == sum(splits[key] == "train" for key in said if said[key] != "unknown")
    exported = cli("export", "--dataset", dataset, "--out", "model")
    assert f"Using {ANSWERED} answers" in exported.stderr
    assert ("a person in a cap" in Path("model/README.md").read_text("utf-8")) == (step is reword_the_phrase)


@pytest.mark.slow
def test_other_pictures_with_the_same_names_get_no_answer(said):
    for person in range(10):
        look_of(1000 + person).save(f"crops/{person:03d}.png")
    present = {file_digest(path) for path in Path("crops").iterdir()}
    assert answers_by_content() == {key: answer for key, answer in said.items() if key in present} != said


@pytest.mark.slow
def test_another_recipe_learns_from_the_answers(said):
    splits = splits_by_content()
    head = attrbank.run_all(dataset="crops", config="quick", settings=QUICK, workers=1)
    assert answers_by_content(config="quick", settings=QUICK) == said
    bank = reader_of(f"cache/snapshots/{head['bank']}")
    assert bank.phrases is None and sum(side.total for side in bank.meta.rows[0]) == sum(
        splits[key] == "train" for key in said if said[key] != "unknown"
    )
    with pytest.raises(AttrbankError, match="attrbank bank labels"):
        attrbank.run_all(dataset="crops", config="cpu")


def test_a_page_that_is_saved_twice_can_be_taken_twice(said):
    asked_on = attrbank.bank_info(dataset="crops")["key"]
    rows = [["030.png", 1], ["031.png", 0]]
    attrbank.relabel_bank(write_rows("first.csv", ["image", "hat"], rows), from_key=asked_on)
    second = write_rows("second.csv", ["image", "hat"], [["030.png", 0], ["032.png", 1]])
    named = reader_of(attrbank.relabel_bank(second, from_key=asked_on)["path"])
    assert named.labels[named.names == "031.png"] == -1
    now = answers_by_content()
    assert [now[file_digest(Path(f"crops/03{n}.png"))] for n in range(3)] == ["0", "0", "1"] and len(
        now
    ) == ANSWERED + 3
    assert "lacks 3 later answers" in cli("refit", "--from", asked_on).stderr


def test_a_table_of_questions_outlasts_new_names_and_deleted_pictures(said):
    attrbank.suggest_labels(dataset="crops", count=8, out="next.csv")
    rows = read_csv("next.csv")
    asked = {file_digest(Path("crops", row["image"])): "1" for row in rows}
    write_rows("next.csv", rows[0], [[row["image"], "hat", 1] for row in rows])
    Path("crops", rows[0]["image"]).rename("aside.png")
    for path in sorted(Path("crops").iterdir(), reverse=True):
        path.rename(f"crops/{int(path.stem) + 1:03d}.png")
    assert attrbank.relabel_bank("next.csv", dataset="crops")["recorded"] == 8
    Path("aside.png").rename("crops/back.png")
    assert answers_by_content() == said | asked


def test_a_saved_page_goes_by_its_ids_in_any_letter_case_and_beside_a_row_that_was_typed_in(said):
    ids = ids_by_name(reader_of(attrbank.bank_info(dataset="crops")["path"]), range(PEOPLE))
    asked, typed_in = file_digest(Path("crops/030.png")), file_digest(Path("crops/040.png"))
    renumber_the_files(None)
    header, rows = ["Image", "Hat", "ATTRBANK_ID"], [["030.png", 1, ids["030.png"].upper()], ["041.png", 0, ""]]
    damaged = write_rows("damaged.csv", header, [["030.png", 1, ids["030.png"][:-1]]])
    assert "030.png" in refusal("relabel", damaged, "--dataset", "crops")
    attrbank.relabel_bank(write_rows("page.csv", header, rows), dataset="crops")
    assert answers_by_content() == said | {asked: "1", typed_in: "0"}


@pytest.mark.slow
def test_a_folder_that_grows_passes_only_its_new_crops(said, monkeypatch):
    passed, features = [], FrozenPass.features
    monkeypatch.setattr(FrozenPass, "features", lambda self, rows: passed.append(len(rows)) or features(self, rows))
    first = run()
    for people in ([100], [101, 102, 103]):
        draw_crops("crops", people)
        grown = run()
    assert (
        passed == [1, 3]
        and grown["stage2"]["key"] == first["stage2"]["key"]
        and attrbank.verify_bank(dataset="crops")["ok"]
    )
    weights = {path.stat().st_ino for path in Path("cache").rglob("model.safetensors")}
    assert len(weights) == 1
    attrbank.clean_cache([path.name for path in Path("cache/snapshots").glob("[!.]*")], dependents=True, confirm=True)
    assert without_torch("refit", "--dataset", "crops").returncode == 0
    again = run()
    assert passed == [1, 3] and (again["bank"], again["metrics"]) == (grown["bank"], grown["metrics"])
    draw_crops("crops", range(200, 260))
    assert run()["stage2"]["key"] != first["stage2"]["key"] and sum(passed) == 64 and answers_by_content() == said


@pytest.mark.slow
def test_added_folders_outlast_the_cache(said):
    draw_crops("day2", range(100, 106))
    assert attrbank.add_to_bank("day2", dataset="crops")["added"] == 6
    attrbank.relabel_bank(write_rows("more.csv", ["image", "hat"], [["day2/100.png", 1]]), dataset="crops")
    splits = splits_by_content()
    shutil.rmtree("cache")
    Path("day2/105.png").unlink()
    run()
    assert answers_by_content() == said | {file_digest(Path("day2/100.png")): "1"}
    assert splits_by_content().items() < splits.items() and len(splits_by_content()) == PEOPLE + 5


@pytest.mark.slow
def test_describe_lists_adds_and_removes_and_a_command_uses_all_or_just_its_own(said):
    assert cli_json("describe", "--dataset", "crops", "bag=a bag")["phrases"] == {"hat": "hat", "bag": "a bag"}
    assert list(attrbank.run_refit(dataset="crops")["words"]) == ["hat", "bag"]
    assert list(run(describe="scarf")["words"]) == ["scarf"]
    assert "bag" in cli("describe", "--dataset", "crops", "--remove", "HAT").stdout
    assert list(attrbank.run_refit(dataset="crops")["words"]) == ["bag", "scarf"]
    assert "Did you mean bag" in refusal("describe", "--dataset", "crops", "--remove", "bags")
    assert 'says "no"' in refusal("describe", "--dataset", "crops", "bare=no hat")
    attrbank.describe_dataset("hat", dataset="crops")
    assert answers_by_content() == said


def test_an_exclusive_group_is_recorded_with_its_phrases(hub):
    draw_crops("crops", range(30))
    attrbank.describe_dataset(["top::red", "top::blue"], dataset="crops", settings={"data.exclusive": ["top"]})
    run()
    attrbank.relabel_bank(write_rows("a.csv", ["image", "top"], [["003.png", "red"]]), dataset="crops")
    attrbank.describe_dataset("top::green", dataset="crops")
    bank = reader_of(attrbank.bank_info(dataset="crops")["path"])
    assert bank.meta.exclusive == ["top"] and bank.labels[bank.names == "003.png"].tolist() == [[1, 0, 0]]


def video_answers():
    attrbank.bank_labels("now.csv", dataset="street.mp4", overwrite=True)
    return {Path(row["image"]).name: row["hat"] for row in read_csv("now.csv")}


def test_boxes_that_move_by_a_pixel_keep_their_answers_and_their_saved_table(hub):
    write_street_video(Path("street.mp4"), Path("tracks.txt"))
    run("street.mp4", boxes="tracks.txt", describe="hat")
    names = sorted(video_answers())
    said = {name: str(number % 2) for number, name in enumerate(names)}
    attrbank.relabel_bank(write_rows("first.csv", ["image", "hat"], list(said.items())[:6]), dataset="street.mp4")
    boxes = np.loadtxt("tracks.txt", delimiter=",")
    boxes[:, 1:4] += 1  # and the tracks have other numbers
    np.savetxt("tracks.txt", boxes, "%g", ",")
    attrbank.relabel_bank(write_rows("saved.csv", ["image", "hat"], list(said.items())[6:]), dataset="street.mp4")
    assert video_answers() == said
    next(Path("cache/video-crops").glob("*/*.png")).unlink()
    assert video_answers() == said
    shutil.rmtree("cache")
    Path("street.mp4").rename("renamed.mp4")
    assert run("renamed.mp4", boxes="tracks.txt")["words"]["hat"]["labels"] == 8


def test_a_box_in_a_photo_keeps_its_answer_when_it_moves_a_little():
    draw_crops("shop", range(30))

    def table(shift):
        rows = [
            [f"{n:03d}.png", shift, 32 * half, 30 + shift, 32 * half + 30, half] for n in range(30) for half in (0, 1)
        ]
        return write_rows("shop/labels.csv", ["image", "x1", "y1", "x2", "y2", "hat"], rows)

    def hats(bank):
        return bank.labels[bank.names == "007.png", 0].tolist()

    run_quick(table(0))
    attrbank.relabel_bank(write_rows("fix.csv", ["image", "hat"], [["007.png#1", 1]]), dataset="shop/labels.csv")
    for shift, expected in ((1, [1, 1]), (9, [0, 1])):
        run_quick(table(shift))
        assert hats(reader_of(attrbank.bank_info(dataset="shop/labels.csv")["path"])) == expected


TABLE = "shop/labels.csv"


@pytest.fixture
def shop():
    return run_quick(people_table("shop", 60))


def fix(*rows, name="fix.csv", **options):
    return attrbank.relabel_bank(write_rows(name, ["image", "hat"], rows), **{"dataset": TABLE} | options)


def hat_of(number, **options):
    bank = reader_of(attrbank.bank_info(dataset=TABLE, **options)["path"])
    return bank.labels[bank.names == f"images/{number:03d}.png", 0].item()


def edit(number, old, new):
    Path(TABLE).write_text(Path(TABLE).read_text().replace(f"{number:03d}.png,{old}", f"{number:03d}.png,{new}"))


def test_a_fine_tuned_model_is_not_trained_again_for_answers_and_its_bank_has_them(shop):
    first = attrbank.run_all(dataset=TABLE, settings=SMALL_NETWORK)
    fix(["000.png", 1])
    second = attrbank.run_all(dataset=TABLE, settings=SMALL_NETWORK)
    assert second["stage1"]["reused"] and second["bank"] != first["bank"] and hat_of(0, settings=SMALL_NETWORK) == 1


@pytest.mark.slow
def test_the_latest_answer_stands_unless_the_files_cell_has_changed_since(shop):
    fix(["000.png", "unknown"], ["002.png", 1], ["004.png", 1])
    fix(["004.png", "withdrawn"])
    edit(0, 0, 1)
    edit(6, 0, 1)
    assert "attrbank relabel" in refusal("refit", "--dataset", TABLE)
    assert attrbank.relabel_bank(TABLE, dataset=TABLE)["recorded"] == 2
    assert [hat_of(number) for number in (0, 2, 4, 6)] == [1, 1, 0, 1]
    fix(["006.png", 0])
    run_quick(TABLE)
    assert [hat_of(number) for number in (0, 2, 4, 6)] == [1, 1, 0, 0]


def test_a_table_means_the_same_under_any_name_and_at_any_length(shop):
    Path("other").mkdir()
    rows = [[row["image"], row["hat"]] for row in read_csv(TABLE)]
    fix(["000.png", 1])
    assert fix(*rows, name="other/labels.csv")["recorded"] == 60 and hat_of(0) == 0
    assert reader_of(attrbank.bank_info(dataset=TABLE)["path"]).is_confirmed().sum() == 59
    fix(*([name, "unknown"] for name, _ in rows[:50]))
    assert reader_of(attrbank.bank_info(dataset=TABLE)["path"]).cannot_tell().sum() == 50


@pytest.mark.slow
def test_another_file_or_none_leaves_the_usual_one_alone(shop):
    fix(["000.png", 1])
    before = Path("cache.answers.sqlite").read_bytes()
    assert fix(["002.png", 1], no_answers=True)["recorded"] == 0
    fix(["004.png", 1], answers="noisy.sqlite")
    assert Path("cache.answers.sqlite").read_bytes() == before
    for options, expected in (
        ({}, [1, 0, 0]),
        ({"no_answers": True}, [0, 0, 0]),
        ({"answers": "noisy.sqlite"}, [0, 0, 1]),
    ):
        assert [hat_of(number, **options) for number in (0, 2, 4)] == expected
    assert "lies in the cache" in refusal("refit", "--dataset", TABLE, "--answers", "cache/mine.sqlite")
    attrbank.clean_cache(everything=True, confirm=True)
    assert Path("cache.answers.sqlite").read_bytes() == before


def test_a_cache_that_has_lost_its_answers_file_says_how_to_get_them_back(shop):
    key = fix(["000.png", 1])["key"]
    Path("cache.answers.sqlite").unlink()
    assert f"bank labels --from {key}" in refusal("refit", "--dataset", TABLE)
    attrbank.bank_labels("kept.csv", from_key=key)
    attrbank.relabel_bank("kept.csv", from_key=key)
    assert hat_of(0) == 1


@pytest.mark.parametrize("content", ["text", "another program's", "newer"])
def test_a_file_that_is_not_ours_is_refused_and_left_as_it_is(shop, content):
    path = Path("cache.answers.sqlite" if content == "newer" else "other.sqlite")
    if content == "text":
        path.write_text("image,hat\n" * 100)
    else:
        with sqlite3.connect(path) as database:
            database.execute("PRAGMA user_version = 2" if content == "newer" else "CREATE TABLE notes (text)")
    before, words = path.read_bytes(), {"text": "no answers file", "newer": "Upgrade attrbank"}.get(content, content)
    with pytest.raises(AttrbankError, match=words):
        fix(["000.png", 1], answers=path)
    assert path.read_bytes() == before


WRITER = """
import sys, pathlib
from attrbank.answers.file import Answer, AnswersFile, now
for batch in range(int(sys.argv[2])):
    rows = [Answer(row, f"{sys.argv[1]} {batch}", 1, -1, "given", now()) for row in range(500)]
    AnswersFile(pathlib.Path("a.sqlite")).append(rows)
    print(sys.argv[1], batch, flush=True)
"""


def writer(name, batches, **options):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, name, str(batches)], stdout=subprocess.PIPE, text=True, **options
    )


def assert_whole(acknowledged):
    names, counts = np.unique([row.attribute for row in AnswersFile(Path("a.sqlite")).rows(Answer)], return_counts=True)
    assert set(acknowledged) <= set(names) and set(counts) == {500}


def test_a_kill_at_any_moment_loses_no_acknowledged_table_and_leaves_no_half_of_one():
    acknowledged = []
    for round_ in range(8):
        with writer(f"round{round_}", 1000) as process:
            acknowledged.append(process.stdout.readline().strip())
            while round_ % 2 and not Path("a.sqlite-journal").exists():  # in the middle of a transaction
                pass
            process.kill()
            acknowledged += process.stdout.read().splitlines()
        assert_whole(acknowledged)


def test_two_writers_at_once_lose_nothing():
    processes = [writer(name, 10) for name in ("one", "other")]
    acknowledged = [line for process in processes for line in process.communicate()[0].splitlines()]
    assert len(acknowledged) == 20
    assert_whole(acknowledged)


@pytest.mark.slow
def test_a_full_disk_is_reported_and_loses_nothing(shop):
    resource = pytest.importorskip("resource")
    fix(["000.png", 1])
    size = Path("cache.answers.sqlite").stat().st_size
    table = write_rows("all.csv", ["image", "hat", "bag"], [[f"{number:03d}.png", 0, 1] for number in range(60)])
    done = subprocess.run(
        [*COMMAND, "relabel", table, "--dataset", TABLE],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "nothing new was recorded" in done.stderr and not done.stdout
    assert (hat_of(0), hat_of(1)) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["split", "image", "identity"])
def test_an_attribute_may_have_the_name_of_a_column(hub, name):
    draw_crops("crops", range(20))
    run(describe=[name, "hat"])
    attrbank.relabel_bank(
        write_rows("a.csv", ["file", name], [["003.png", 1], ["004.png", "unknown"]]), dataset="crops"
    )
    attrbank.bank_labels("all.csv", dataset="crops")
    rows = read_csv("all.csv")
    assert sorted(row[name] for row in rows) == [""] * 18 + ["1", "unknown"]
    assert len(rows[0]) == 4 and {"train", "test"} <= {cell for row in rows for cell in row.values()}
    assert attrbank.relabel_bank("all.csv", dataset="crops")["recorded"] == 2


def test_relabel_takes_every_name_that_suggest_writes(hub):
    Path("crops").mkdir()
    names = ["up.png", "UP.PNG", " lead.png", " twin.png", "twin.png", "=sum.png", "a;b.png", "x.png#2.png"]
    for person, name in enumerate(names):
        look_of(person).save(Path("crops", name), "PNG")
    run(describe="hat")
    attrbank.suggest_labels(dataset="crops", out="next.csv")
    rows = [[row["image"], "hat", number % 2] for number, row in enumerate(read_csv("next.csv"))]
    bank = reader_of(
        attrbank.relabel_bank(write_rows("crops/answers.csv", ["image", "attribute", "label"], rows), dataset="crops")[
            "path"
        ]
    )
    asked = {name.lstrip("'").removesuffix("#1").removesuffix("#2"): label for name, _, label in rows}
    assert dict(zip(bank.names.tolist(), bank.labels[:, 0].tolist(), strict=True)) == asked and len(asked) == len(names)


@pytest.mark.slow
def test_through_random_histories_every_answer_stays_on_its_picture(said, monkeypatch):
    """ATTRBANK_HISTORIES=300 runs more of them."""
    folder, people, quick = Path("crops"), count(100), {"config": "quick", "settings": QUICK}
    splits = splits_by_content()

    def files():
        return sorted(folder.iterdir())

    def answer():
        rows = [[path.name, chance.choice(["0", "1", "unknown"])] for path in chance.sample(files(), 4)]
        attrbank.relabel_bank(write_rows("answers.csv", ["image", "hat"], rows), dataset=folder)
        said.update({file_digest(folder / name): label for name, label in rows})

    def renumber():
        contents = [path.read_bytes() for path in files()]
        for path, content in zip(files(), chance.sample(contents, len(contents)), strict=True):
            path.write_bytes(content)

    def rename():
        nonlocal folder
        folder = folder.rename(f"crops{next(people)}")

    def move():
        monkeypatch.chdir(Path.cwd().rename(Path.cwd().with_name(f"project{next(people)}")))

    def delete_the_cache():
        shutil.rmtree("cache")
        run(folder)

    def switch_recipe():
        attrbank.run_all(dataset=folder, **quick, workers=1)
        assert answers_by_content(folder, **quick) == standing()

    def standing():
        present = set(map(file_digest, files()))
        return {key: label for key, label in said.items() if key in present}

    steps = [answer, answer, renumber, rename, move, delete_the_cache, switch_recipe]
    steps.append(lambda: chance.choice(files()).unlink())
    steps.append(lambda: draw_crops(folder, [next(people) for _ in range(chance.randint(1, 3))]))
    steps.append(lambda: attrbank.describe_dataset(f"hat=hat number {next(people)}", dataset=folder))
    for seed in range(max(int(os.environ.get("ATTRBANK_HISTORIES", "4")) // 2, 1)):
        chance = random.Random(seed)
        for step in chance.sample(steps, len(steps)):
            step()
            if chance.random() < 0.6:
                assert answers_by_content(folder, settings=SMALL_WORDS) == standing()
                now = {file_digest(Path(row["image"])): row["split"] for row in read_csv("now.csv")}
                assert all(splits.setdefault(key, split) == split for key, split in now.items())


@pytest.mark.parametrize("known_by", ["picture", "name", "features"])
def test_an_imported_row_keeps_its_answer_in_a_later_import(known_by):
    arrays, table = separable(40), people_table("shop", 40)
    names = [row["image"] for row in read_csv(table)]

    def imported(number):
        if known_by == "features":
            np.savez("f.npz", **{name: np.roll(values, number, axis=0) for name, values in arrays.items()})
            return attrbank.import_bank("f.npz", settings={"stage2.seed": number})
        np.savez("f.npz", features=arrays["features"] + number, images=names)
        return attrbank.import_bank("f.npz", dataset=table)

    if known_by == "name":
        shutil.rmtree("shop/images")
    first = reader_of(imported(0)["path"])
    rows = [[distinct_names(first)[3], "unknown"]]
    attrbank.relabel_bank(write_rows("fix.csv", ["image", first.meta.attributes[0]], rows), bank=first.result.location)
    if known_by == "picture":
        for name in names:
            Path("shop", name).rename(Path("shop", name.replace("/", "/new-")))
        table.write_text(table.read_text().replace("images/", "images/new-"))
        names = [name.replace("/", "/new-") for name in names]
    assert "lacks 1 later answers" in cli("refit", "--bank", imported(5)["path"]).stderr
