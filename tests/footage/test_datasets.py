"""Synthetic footage as a data set, with no boxes given."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.core.labels import TRAIN
from helpers import SMALL_STUDENT, cli_json, read_csv, reader_of, refusal, sets, without_torch, write_rows
from scripted_footage import FIGURE, passing, scene, write_footage
from tiny_hub import SMALL_WORDS

pytestmark = pytest.mark.usefixtures("hub", "detector")


def run(dataset="footage", **options):
    return attrbank.run_all(dataset=dataset, describe="hat", settings=SMALL_WORDS, **options)


def answers(dataset="footage"):
    attrbank.bank_labels("now.csv", dataset=dataset, overwrite=True)
    return {row["image"].split("/", 3)[-1]: row["hat"] for row in read_csv("now.csv")}


def given(dataset="footage"):
    return {image: cell for image, cell in answers(dataset).items() if cell in ("0", "1")}


def answer(cells, dataset="footage", **options):
    return attrbank.relabel_bank(write_rows("a.csv", ["image", "hat"], cells.items()), dataset=dataset, **options)


def write_other(path):
    return write_footage(path, lambda frame: passing(frame, 3))


@pytest.mark.slow
def test_answers_stand_when_the_cache_goes_a_video_comes_or_the_detector_changes(detector):
    write_footage("footage/a.mp4")
    run()
    said = {name: str(number % 2) for number, name in enumerate(list(answers())[:6])}
    answer(said)
    calls = detector.calls
    shutil.rmtree("cache/video-crops")
    assert given() == said and detector.calls == calls
    without_torch("suggest", "--dataset", "footage", "--out", "next.html")
    write_other("footage/day 2/b.mp4")
    assert "attrbank run --dataset footage" in refusal("refit", "--dataset", "footage")
    run()
    assert given() == said and detector.calls == 2 * calls and any(name.startswith("day 2/") for name in answers())
    shutil.rmtree("cache")
    detector.margin = 6  # no box is now the same crop as an earlier one
    bank = reader_of(run(detector="other/model")["stage2"]["path"])
    assert given() == said and len(set(bank.identities)) == 6


def test_a_search_tracks_what_it_must_gives_each_track_once_and_records_no_phrase():
    write_footage("footage/a.mp4")
    write_other("footage/b.mp4")
    words = ["search", "--dataset", "footage", "--text", "a red top", *sets(SMALL_WORDS)]
    found = cli_json(*words, "--out", "found.html")
    spans = sorted((Path(match["video"]).as_posix(), match["start"], match["end"]) for match in found["matches"])
    assert spans == [(f"footage/{name}.mp4", start, 4) for name in "ab" for start in (0, 0, 1)]
    assert len({(match["video"], match["track"]) for match in found["matches"]}) == found["searched"] == 6
    assert found["matched"] == sum(match["score"] > 0.5 for match in found["matches"])
    assert Path("found.html").read_text("utf-8").count("<img ") == 6
    assert cli_json(*words, "--top", "2")["matches"] == found["matches"][:2]
    run()
    assert reader_of(attrbank.bank_info(dataset="footage")["path"]).meta.attributes == ["hat"]
    assert len(attrbank.search_predictions(dataset="footage", text="a red top")["matches"]) == 6


@pytest.mark.slow
@pytest.mark.parametrize("boxes", [None, "room.txt"])
def test_an_added_video_has_its_own_tracks_and_outlasts_the_cache(detector, boxes):
    write_footage("street.mp4")
    attrbank.track_video(write_other("room.mp4"), "room.txt", cache="elsewhere")
    before = reader_of(run("street.mp4")["stage2"]["path"])
    added = attrbank.add_to_bank("room.mp4", dataset="street.mp4", boxes=boxes)
    bank = reader_of(added["path"])
    assert added["added"] == len(bank.split) - len(before.split) >= 9 and len(set(bank.identities)) == 6
    said = {next(name for name in bank.names[::-1] if "_10_" in name): "1"}
    answer(said, "street.mp4")
    shutil.rmtree("cache")
    run("street.mp4")
    assert given("street.mp4") == said and next(iter(said)).startswith("room.mp4/")
    matches = attrbank.search_predictions(dataset="street.mp4", text="a red top")["matches"]
    assert sorted(match["video"] for match in matches) == ["room.mp4"] * 3 + ["street.mp4"] * 3


def test_a_track_keeps_crops_of_its_whole_person_and_not_of_their_coming_and_going():
    write_footage("a.mp4", lambda frame: passing(frame) | {0: (8 * frame - 14, 10)})
    names = [Path(name).stem for name in reader_of(run("a.mp4")["stage2"]["path"]).names]
    boxes = np.array([name.partition("-")[2].split("_") for name in names], float)
    walker = boxes[boxes[:, 1] < 20]
    assert len(walker) == 4 and np.allclose(walker[:, 2] - walker[:, 0], FIGURE[0], atol=2)


def test_an_answer_may_hold_for_its_whole_track():
    write_footage("footage/a.mp4")
    bank = reader_of(run()["stage2"]["path"])
    one, torn = (bank.names[bank.identities == track].tolist() for track in (0, 1))
    answer({one[0]: "1", torn[0]: "1", torn[1]: "0"}, whole_tracks=True)
    assert len(one) == 4 and given() == dict.fromkeys(one, "1") | {torn[0]: "1", torn[1]: "0"}


def test_a_student_gets_further_crops_of_the_training_tracks_alone():
    write_footage("footage/a.mp4")
    bank = reader_of(run()["stage2"]["path"])
    student = attrbank.run_distill(dataset="footage", settings=SMALL_STUDENT)

    def lane(name):
        return round(float(Path(name).stem.split("_")[1]) / 80)

    cut = {lane(file) for file in Path("cache/video-crops").rglob(".further/*.png")}
    assert cut == set(map(lane, bank.names[bank.split == TRAIN])) != {0, 1, 2}
    assert student["images"]["further"] > 0


def test_whole_photos_need_detect_and_a_mixed_folder_needs_a_choice():
    Path("photos").mkdir()
    for number in range(4):
        scene(passing(12, 3 * number)).save(f"photos/{number}.png")
    bank = reader_of(run("photos", detect="person")["stage2"]["path"])
    photos = np.array([name.partition("/")[0] for name in bank.names])
    assert len(photos) == 12 and all(len(set(bank.split[photos == photo])) == 1 for photo in photos)
    write_footage("photos/a.mp4")
    assert "--detect person" in refusal("run", "--dataset", "photos", "--describe", "hat")
    scene({}).save("a.gif")
    assert "convert an animation" in refusal("run", "--dataset", "a.gif", "--describe", "hat")
