"""`predict` on synthetic footage: times, zones, lines, alerts and drawing."""

import json
from pathlib import Path

import av
import numpy as np
import pytest

import attrbank
from attrbank.footage.zones import Crossing, Line, Zone
from attrbank.inference.bundle import ExportMeta
from attrbank.inference.predict import Runner
from helpers import cli, read_csv, refusal
from scripted_footage import FIGURE, passing, scene, write_footage


@pytest.fixture
def model(exported, detector, monkeypatch):
    """It says that a crop has a hat if its shoulders are red, as those of figure 0 are."""
    attributes = attrbank.load_model(exported).attributes

    def logits(_runner, pixels):
        red, green, blue = np.array([crop[1:2].mean(axis=(0, 1)) for crop in pixels]).T
        found = np.full((len(pixels), len(attributes)), -20, np.float32)
        found[:, attributes.index("hat")] = np.where(red > green + blue, 20, -20)
        return found, found

    monkeypatch.setattr(Runner, "logits", logits)
    write_footage("a.mp4")
    return exported


def lanes(found):
    return {round(record["box"][1] / 80): record for record in found["predictions"]}


def test_each_track_has_a_row_with_its_times_and_its_way_across_the_line(model):
    found = attrbank.predict_files(model, "a.mp4", line="160,0,160,240")
    rows = {lane: (r["start"], r["end"], r["direction"], r["labels"]["hat"]) for lane, r in lanes(found).items()}
    assert rows == {0: (0, 4, "right", 1), 1: (0, 4, "left", 0), 2: (1, 4, "", 0)}
    assert found["line"] == {"left": 1, "right": 1}
    assert (found["counts"]["unit"], found["counts"]["total"], found["counts"]["answered_yes"]["hat"]) == (
        "tracks",
        3,
        1,
    )


def test_a_zone_and_a_line_go_by_the_feet_with_a_detector_or_with_boxes(model):
    attrbank.track_video("a.mp4", "a.txt")
    for boxes, start in ((None, 2.5), ("a.txt", 2.4)):
        found = attrbank.predict_files(model, "a.mp4", boxes=boxes, zone="163,60,320,100", line=[100, 65, 100, 75])
        assert [(r["start"], r["end"]) for r in found["predictions"]] == [(start, 4)] and 0 in lanes(found)
        assert found["line"] == {"left": 0, "right": 1}


def box_at(x, y):
    return np.array([x - 10, y - 100, x + 10, y])


@pytest.mark.parametrize("ends", ["0,200,300,220", "300 220; 0 200"])
@pytest.mark.parametrize(
    ("path", "direction"),
    [
        ([(50, 150), (50, 250), (50, 150), (50, 250), (50, 150)], "down"),
        ([(150, 250), (150, 211), (150, 209), (150, 150)], "up"),
        ([(150, 150), (150, 212), (150, 208), (150, 213), (150, 150)], ""),
        ([(350, 150), (350, 280), (150, 280)], ""),
    ],
)
def test_a_track_crosses_once_and_neither_by_jitter_nor_round_the_end(ends, path, direction):
    crossing = Crossing(Line.parse(ends))
    for feet in path:
        crossing.step(box_at(*feet))
    assert crossing.direction == direction


def test_a_zone_may_be_concave_and_reach_the_bottom_of_the_frame():
    zone = Zone.parse("0,0 100,100 200,0 200,240 0,240")
    assert [zone.holds(box_at(*feet)) for feet in [(100, 50), (10, 50), (100, 240), (201, 99)]] == [0, 1, 1, 0]


def test_an_alert_is_one_json_line_for_a_track_that_has_fitted_for_long_enough(model):
    printed = cli("predict", model, "a.mp4", "--alert", "not hat", "--after", "3")
    alerts = [json.loads(line) for line in printed.stdout.splitlines()]
    assert [(a["alert"], a["start"], a["seconds"], a["unchecked"]) for a in alerts] == [
        ("not hat", 0, 3, []),
        ("not hat", 1, 4, []),
    ]
    assert "2 alerts in 4 seconds: 1,800.0 an hour" in printed.stderr
    assert attrbank.predict_files(model, "a.mp4", alert="not hat", after=4.5)["alerts"] == []
    assert attrbank.predict_files(model, "a.mp4", alert="hat", after=2, zone="163,60,320,100")["alerted"] == 0


def test_an_unchecked_attribute_says_so_in_the_file_and_in_its_alert(model, monkeypatch):
    monkeypatch.setattr(ExportMeta, "unchecked", ["hat"])
    printed = cli("predict", model, "a.mp4", "--alert", "hat", "--out", "people.csv")
    assert json.loads(printed.stdout)["unchecked"] == ["hat"] and "which is unchecked" in printed.stderr
    assert [row["unchecked"] for row in read_csv("people.csv")] == ["hat"] * 3
    scene({}).save("crop.png")
    attrbank.predict_files(model, "crop.png", out="crop.jsonl")
    assert json.loads(Path("crop.jsonl").read_text())["unchecked"] == "hat"


def test_a_folder_of_videos_is_searched_with_each_track_once_and_its_times(model):
    write_footage("clips/a.mp4")
    write_footage("clips/later/b.mp4", lambda frame: passing(frame, 3), 16)
    assert attrbank.predict_files(model, "clips", out="people.csv")["groups"] == 5
    best = attrbank.search_predictions("people.csv", "hat", out="found.html")["matches"][0]
    assert (Path(best["image"]), best["start"], best["end"]) == (Path("clips/a.mp4"), 0, 4)
    page = Path("found.html").read_text()
    assert page.count("<img ") == 5 and "<span>1.0 to 4.0 s</span>" in page


def test_the_drawn_video_has_every_frame_with_boxes_between_the_looks(model):
    attrbank.predict_files(model, "a.mp4", draw="drawn.mp4")
    with av.open("drawn.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = list(video.decode())
    assert [frame.time for frame in frames] == pytest.approx(np.arange(41) / 10)
    content = Path("drawn.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    change = np.abs(frames[22].to_ndarray(format="rgb24") - np.asarray(scene(passing(22)), float)).mean(axis=2)
    left, top = passing(22)[0]
    assert change[top + 5 : top + 30, left].mean() > 40 > 10 > change[200:, 200:].mean()


def test_people_are_found_in_whole_photos_only_if_that_is_asked_for(model):
    Path("photos").mkdir()
    scene(passing(12)).save("photos/a.png")
    scene({}).save("photos/nobody.png")
    found = attrbank.predict_files(model, "photos", detect="person")["predictions"]
    assert [record["box"] for record in found] == [[*at, *np.add(at, FIGURE)] for at in passing(12).values()]
    assert attrbank.predict_files(model, "photos")["predicted"] == 2
    assert attrbank.predict_files(model, "a.mp4", detect="nothing")["predicted"] == 41


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.mp4", "--zone", "1,2,3"], "expected LEFT,TOP"),
        (["a.mp4", "--zone", "100,100,50,50"], "not a width and height"),
        (["a.mp4", "--zone", "0,0,0.5,1"], "takes pixels"),
        (["a.mp4", "--zone", "400,0,500,100"], "outside the frame"),
        (["a.mp4", "--line", "5,5,5,5"], "two different points"),
        (["a.mp4", "--after", "3"], "goes with --alert"),
        (["a.mp4", "--alert", "hats"], "Did you mean hat?"),
        (["a.mp4", "--by", "frame"], "pooled by track"),
        (["a.mp4", "--draw", "a.mp4"], "one of the inputs"),
        (["a.mp4", "a.png"], "apart"),
        (["a.png", "--line", "5,5,9,9"], "take a video or a stream"),
        (["a.png", "--detector", "some/model"], "unless --detect"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(model, words, message):
    scene({}).save("a.png")
    assert message in refusal("predict", model, *words, "--out", "people.csv")
    assert not Path("people.csv").exists()
