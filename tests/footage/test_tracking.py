"""The tracker and `track`, on synthetic footage."""

from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.footage.detections import Detections
from attrbank.footage.tracker import Tracker
from attrbank.network import precision
from helpers import cli_json, refusal
from scripted_footage import FIGURE, ColourDetector, passing, scene, write_footage


def names_of(steps, hidden=lambda seconds, number: False):
    """Track figures at these places by time, and return the names that each figure's tracks came to have."""
    tracker, tracks = Tracker(), {}
    for seconds, places in steps:
        shown = [number for number in places if not hidden(seconds, number)]
        boxes = np.array([[*places[number], *np.add(places[number], FIGURE)] for number in shown], float)
        found = Detections(boxes.reshape(-1, 4), np.ones(len(shown)))
        for number, track in zip(shown, tracker.update(scene(places), seconds, found).seen, strict=True):
            tracks.setdefault(number, set()).add(track)
    return {number: sorted(track.name for track in own) for number, own in tracks.items()}


def test_people_who_turn_round_as_they_meet_are_told_apart_by_their_colours():
    lefts = [60, 85, 110, 135, 110, 85]
    assert names_of((n / 2, {0: (x, 90), 3: (295 - x, 90)}) for n, x in enumerate(lefts)) == {0: ["1"], 3: ["2"]}


def test_somebody_who_stands_stays_one_person_though_the_detector_loses_them():
    steps = [(n / 2, {0: (50, 50), 1: (4 * n, 150)}) for n in range(60)]
    assert names_of(steps, lambda seconds, _: 5 < seconds < 25) == {0: ["1"], 1: ["2", "3"]}


def test_somebody_who_sways_on_the_spot_stays_one_person():
    tracker, picture = Tracker(), scene({0: (50, 50)})
    for number, sway in enumerate([0, 0, 0, 1, -1, 2, 0, 3, 0, 0, 0]):
        box = np.array([[50 + sway, 50, 74 + sway, 110]], float)
        (track,) = tracker.update(picture, number / 2, Detections(box, np.ones(1))).seen
    assert (track.name, track.start) == ("1", 0)


def test_a_glimpse_does_not_count_and_an_outage_ends_no_track():
    times = [0, 0.5, 1, 21, 21.5]
    steps = [(seconds, {0: (50 + 9 * n, 50)} | ({1: (200, 150)} if n < 2 else {})) for n, seconds in enumerate(times)]
    assert names_of(steps) == {0: ["1"], 1: [""]}


def test_track_fills_in_every_frame_from_a_fifth_of_them_and_is_cached(detector):
    write_footage("a.mp4")
    found = cli_json("track", "a.mp4", "--out", "a.txt")
    assert (found["tracks"], found["frames"], found["detected"], detector.calls) == (3, 41, 9, 9)
    rows = np.loadtxt("a.txt", delimiter=",")
    for frame in range(41):
        boxes = sorted(rows[rows[:, 0] == frame + 1, 2:6].tolist(), key=lambda box: box[1])
        assert np.allclose(boxes, [[*place, *FIGURE] for place in passing(frame).values()], atol=2)
    Path("a.mp4").rename("b.mp4")
    assert attrbank.track_video("b.mp4", "b.txt")["reused"] and detector.calls == 9
    assert not attrbank.track_video("b.mp4", "b.txt", detector="other/model")["reused"]


def test_tracks_are_keyed_by_the_precision_that_the_cpu_has(detector, monkeypatch):
    def key(flags, detector="other/model", **options):
        monkeypatch.setattr(precision, "cpu_flags", lambda: flags)
        return attrbank.track_video("a.mp4", "a.txt", detector=detector, device="cpu", overwrite=True, **options)["key"]

    write_footage("a.mp4", frames=12)
    exact, rounded = key({"avx2"}), key({"avx512_bf16"})
    assert exact != rounded
    assert key({"avx512_bf16"}, precision="float32") == key({"avx2"}, precision="int8") == exact
    assert key({"avx2"}, precision="bfloat16") == key({"amx_bf16"}, precision="fastest") == rounded
    assert key({"avx2"}, None) == key({"avx512_bf16"}, None) != key({"avx2"}, None, precision="float32")


def test_frames_in_which_nothing_has_changed_cost_no_detection(detector):
    write_footage("a.mp4", lambda frame: passing(min(frame, 20)))
    found = attrbank.track_video("a.mp4", "a.txt")
    assert (found["tracks"], detector.calls) == (3, 5)
    assert np.count_nonzero(np.loadtxt("a.txt", delimiter=",")[:, 0] == 41) == 3


def test_an_interrupted_run_goes_on_from_its_last_whole_line(detector, monkeypatch):
    write_footage("a.mp4")
    attrbank.track_video("a.mp4", "whole.txt", cache="other")
    detect, detector.calls = ColourDetector.__call__, 0

    def interrupted(self, image):
        if self.calls == 6:
            raise KeyboardInterrupt
        return detect(self, image)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ColourDetector, "__call__", interrupted)
        attrbank.track_video("a.mp4", "a.txt")
    (journal,) = Path("cache").rglob("detections.jsonl")
    journal.write_bytes(journal.read_bytes()[:-9])
    attrbank.track_video("a.mp4", "a.txt")
    assert detector.calls == 6 + 4 and Path("a.txt").read_text() == Path("whole.txt").read_text()


def test_a_video_that_is_cut_off_is_tracked_up_to_there_and_an_empty_one_has_no_tracks(detector):
    content = write_footage("a.mkv").read_bytes()
    Path("a.mkv").write_bytes(content[: len(content) * 2 // 3])
    found = cli_json("track", "a.mkv", "--out", "a.txt", status=3)
    assert "cut off" in found["cut_short"] and 10 < found["frames"] < 41 and found["tracks"] >= 2
    write_footage("nobody.mp4", lambda frame: {}, 12)
    assert attrbank.track_video("nobody.mp4", "b.txt")["tracks"] == 0 and not Path("b.txt").read_text()


def test_what_cannot_be_tracked_is_refused(detector):
    Path("text.mp4").write_text("no video")
    assert "cannot be read" in refusal("track", "text.mp4", "--out", "a.txt")
    assert "no video file" in refusal("track", "absent.mp4", "--out", "a.txt")
    assert "Did you mean person?" in refusal("track", "text.mp4", "--out", "a.txt", "--detect", "persons")
    assert not Path("a.txt").exists()
