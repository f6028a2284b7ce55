"""`app` through its routes, on loopback."""

import hashlib
import io
import shutil
import signal
import zipfile
from pathlib import Path

import av
import httpx
import numpy as np
import pytest
from PIL import Image
from teaching_data import APP_SETTINGS, COUNT, TOPS, is_red, recorded, write_figures

import attrbank
from attrbank.curation.advice import Standing, advise
from helpers import look_of, read_csv, refusal, sets, write_rows
from running_app import RunningApp
from scripted_footage import passing, write_footage


def answered(tiles, truth=is_red):
    return {picture: truth(tile["name"]) for tile in tiles for picture in tile["pictures"]}


def teach(app, attribute, grids, truth=is_red):
    shown = []
    for _ in range(grids):
        shown.append(app.get("grid", attribute=attribute)["tiles"])
        app.post("answers", attribute=attribute, answers=answered(shown[-1], truth))
    return shown


def measure(app, attribute, truth=is_red):
    tiles = app.post("blind", attribute=attribute)["tiles"]
    app.post("answers", attribute=attribute, answers=answered(tiles, truth))
    return tiles


def problem(response):
    assert response.status_code == 400
    return response.json()["detail"]


@pytest.mark.slow
def test_only_the_printed_address_on_its_own_host_and_origin_is_answered(app):
    root, token = app.address.rstrip("/").rsplit("/", 1)
    picture = app.post("matches", phrase="a hat")["tiles"][0]["pictures"][0]
    described = {"name": "intruder", "phrase": "a hat"}
    with httpx.Client(trust_env=False) as client:
        for path in ("", "state", "main.js", f"pictures/{picture}"):
            assert client.get(app.address + path).status_code == 200
            for prefix in ("", "wrong/", f"{token[:-1]}/", "é/"):
                assert client.get(f"{root}/{prefix}{path}", follow_redirects=True).status_code == 403
            assert client.get(app.address + path, headers={"Host": "rebound.example"}).status_code == 400
        assert client.post(f"{root}/wrong/phrases", json=described).status_code == 403
        for origin in ("https://other.example", "http://127.0.0.1:1", "null"):
            assert client.post(f"{app.address}phrases", json=described, headers={"Origin": origin}).status_code == 403
        assert client.post(f"{app.address}phrases", content=bytes(2**20 + 1)).status_code == 413
    assert "intruder" not in str(app.get("state"))


def test_a_picture_is_served_by_its_content_and_never_by_a_path(app):
    tile = app.post("matches", phrase="a hat")["tiles"][0]
    file = app.folder / "crops" / tile["name"]
    assert tile["pictures"] == [f"p{hashlib.sha256(file.read_bytes()).digest()[7::-1].hex()}"]
    served = Image.open(io.BytesIO(app.client.get(f"pictures/{tile['pictures'][0]}").content))
    assert np.abs(np.asarray(served, float) - np.asarray(Image.open(file))).mean() < 12
    for path in (f"pictures/{tile['name']}", "pictures/..%2Fapp.log", "..%2Froutes.py", "pictures/p" + "0" * 16):
        assert app.client.get(path).status_code in (400, 404)


@pytest.mark.parametrize("colour", TOPS[:2])
def test_each_grid_is_new_and_comes_from_a_model_that_has_learnt_the_last(app, colour):
    """One phrase is taught two meanings, so its own guesses cannot be right for both."""

    def truth(name):
        return "yes" if colour in name else "no"

    app.post("phrases", name=colour, phrase="a bright top")
    grids = teach(app, colour, 4, truth)
    names = [tile["name"] for grid in grids for tile in grid]
    assert len(set(names)) == len(names) == 96
    assert recorded(app.folder, colour) == answered((tile for grid in grids for tile in grid), truth)
    blind = measure(app, colour, truth)
    assert len(blind) == 30 and not any("value" in tile or tile["name"] in names for tile in blind)
    (quality,) = app.get("quality", attribute=colour)["attributes"]
    last = quality["curve"][-1]
    assert [point["answers"] for point in quality["curve"]] == [0, 24, 48, 96]
    assert min(last["precision"], last["recall"]) > 90
    assert last["intervals"]["rate"][0] < 100 / 3 < last["intervals"]["rate"][1]
    assert quality["said_yes"] == pytest.approx(COUNT / 3, abs=5)


def test_blind_questions_are_asked_again_until_they_are_answered(app):
    app.post("phrases", name="asked", phrase="a bag")
    tiles = app.post("blind", attribute="asked")["tiles"]
    app.post("answers", attribute="asked", answers=answered(tiles[:4]))
    assert app.post("blind", attribute="asked")["tiles"] == tiles[4:]


def test_a_stale_guess_or_undo_does_not_overrule_what_was_said_elsewhere(app):
    app.post("phrases", name="stale", phrase="a coat")
    one, other = (tile["pictures"][0] for tile in app.get("grid", attribute="stale", count=2)["tiles"])
    app.post("answers", attribute="stale", answers={one: "unknown"})
    guesses = {"answers": {one: "yes", other: "yes"}, "replacing": {one: "withdrawn", other: "withdrawn"}}
    for _ in range(2):  # as when the first reply was lost
        assert app.post("answers", attribute="stale", **guesses) == {"answered_elsewhere": [one]}
    assert recorded(app.folder, "stale") == {one: "unknown", other: "yes"}
    app.post("answers", attribute="stale", answers=guesses["replacing"], replacing=guesses["answers"])
    assert recorded(app.folder, "stale") == {one: "unknown"}


def test_a_group_is_one_question_once_it_has_two_members(app):
    def top(name):
        return "top::" + name[4:-4]

    def choices():
        questions = app.get("state")["questions"]
        return [[choice["text"] for choice in each["choices"]] for each in questions if each["name"].startswith("top")]

    app.post("phrases", name="top::red", phrase="a red top", is_exclusive=True)
    assert choices() == [["yes", "no"]]
    for colour in TOPS[1:]:
        app.post("phrases", name=f"top::{colour}", phrase=f"a {colour} top")
    assert choices() == [list(TOPS)]
    given = answered((tile for grid in teach(app, "top::green", 3, top) for tile in grid), top)
    for member in (f"top::{colour}" for colour in TOPS):
        assert recorded(app.folder, member) == {key: "yes" if value == member else "no" for key, value in given.items()}
    while app.post("blind", attribute="top::red")["tiles"]:  # each member needs its own answers of yes
        measure(app, "top::red", top)
    assert all(each["curve"][-1]["recall"] > 80 for each in app.get("quality", attribute="top::red")["attributes"])
    wrong = {"attribute": "top::red", "answers": dict.fromkeys(given, "yes")}
    assert "no answer 'yes'" in problem(app.client.post("answers", json=wrong))


def test_answers_outlast_a_rewording_and_a_removal(app):
    app.post("phrases", name="Kept", phrase="a scarf")
    given = answered(teach(app, "Kept", 1)[0])
    for phrase in ("a woollen scarf", None):
        app.post("phrases", name="kept", phrase=phrase)
    assert "no attribute 'Kept'" in problem(app.client.get("grid", params={"attribute": "Kept"}))
    app.post("phrases", name="kept", phrase="a shawl")
    assert {tile["pictures"][0]: tile["value"] for tile in app.get("answers", attribute="kept")["tiles"]} == given


@pytest.mark.parametrize(
    ("name", "phrase", "cause"),
    [
        ("bare", "a person without a hat", '"without"'),
        (" ", "a hat", "cannot be a name"),
        ("a::", "a hat", "cannot be a name"),
        ("long", "a " * 101, "limit is 200"),
        ("absent", None, "no phrase"),
    ],
)
def test_a_bad_phrase_or_name_is_refused_and_not_kept(app, name, phrase, cause):
    before = app.get("state")["questions"]
    assert cause in problem(app.client.post("phrases", json={"name": name, "phrase": phrase}))
    assert app.get("state")["questions"] == before


@pytest.mark.slow
def test_the_commands_and_the_app_carry_on_each_others_work(hub, hub_folder):
    write_figures(Path("crops"))
    options = {"dataset": "crops", "settings": APP_SETTINGS}
    with RunningApp(hub_folder, "--dataset", "crops", "--describe", "red=a red top", *sets(APP_SETTINGS)) as app:
        app.wait()
        teach(app, "red", 1)
        measure(app, "red")
        own = app.get("quality", attribute="red")["attributes"][0]["curve"][-1]
        head = attrbank.run_refit(**options)  # with no `run` before it
        (of_refit,) = attrbank.evaluate(**options)["attributes"].values()
        for name in ("AP", "precision", "recall", "rate"):
            assert own[name] == pytest.approx(of_refit[name], abs=0.5)
        assert len(list(Path("cache/features").glob("[!.]*"))) == app.log().count("Passing")

        tiles = app.get("grid", attribute="red", count=3)["tiles"]
        attrbank.relabel_bank(write_rows("a.csv", ["image", "red"], [[tile["name"], "?"] for tile in tiles]), **options)
        attrbank.describe_dataset("blue=a blue top", **options)
        newest = app.get("answers", attribute="red", count=3)["tiles"]
        assert answered(newest) == answered(tiles) and {tile["value"] for tile in newest} == {"unknown"}
        assert [each["name"] for each in app.get("state")["questions"]] == ["red", "blue"]
        app.process.send_signal(signal.SIGINT)
        assert app.process.wait(30) == 0 and "Traceback" not in app.log()

    Path("later").mkdir()
    for person in range(1000, 1010):
        look_of(person).save(f"later/{person}.png")
    attrbank.add_to_bank("later", **options)
    shutil.rmtree("cache")
    with RunningApp(hub_folder, "--dataset", "crops", *sets(APP_SETTINGS)) as app:
        state = app.wait()
        assert state["ready"] == COUNT + 10 and head["unchecked"] == []
        assert (state["questions"][0]["taught"], state["questions"][0]["held_out"]) == (27, 30)


@pytest.mark.slow
def test_a_track_is_one_tile_that_plays_its_moment_and_an_export_takes_its_answers(hub, hub_folder):
    for number in range(4):
        write_footage(f"footage/{number}.mp4", lambda frame, first=3 * number: passing(frame, first))
    with RunningApp(hub_folder, "--dataset", "footage", "--describe", "hat", *sets(APP_SETTINGS)) as app:
        app.wait()
        found = app.post("matches", phrase="a hat")["tiles"]
        assert len({tile["name"] for tile in found}) == len(found) == 12
        tiles = app.get("grid", attribute="hat")["tiles"]
        assert len({tile["name"] for tile in tiles}) == len(tiles) and max(len(tile["pictures"]) for tile in tiles) == 4
        late = next(tile for tile in tiles if tile["name"].endswith("at 0:00:01"))
        with av.open(io.BytesIO(app.client.get(f"moments/{late['pictures'][0]}").content)) as clip:
            frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in clip.decode(video=0)]
        # The figure that comes late stands at (40, 170), and the mark is orange.
        assert len(frames) >= 20 and all(
            np.abs(frame[180:220, 39:42] - (230, 159, 0)).sum(2).min() < 150 for frame in frames
        )
        given = answered(tiles, lambda name: "yes" if name == late["name"] else "no")
        app.post("answers", attribute="hat", answers=given)
        assert len(app.get("answers", attribute="hat")["tiles"]) == len(tiles)

        app.run_job("labels")
        Path("labels.csv").write_bytes(app.client.get("jobs/labels").content)
        rows = [row for row in read_csv("labels.csv") if row["hat"]]
        assert len({Path(row["image"]).read_bytes() for row in rows}) == len(given)
        assert {row["split"] for row in rows} == {"train"}
        assert "Unchecked" in app.run_job("model")["remarks"][0]
        zipfile.ZipFile(io.BytesIO(app.client.get("jobs/model").content)).extractall()
    assert len({row["identity"] for row in rows if row["hat"] == "1"}) == 1
    assert attrbank.load_model("model").attributes == ["hat"]


def test_an_app_that_could_keep_no_answer_or_read_no_phrase_is_refused():
    write_figures(Path("crops"), 3)
    assert "--no-answers" in refusal("app", "--dataset", "crops", "--no-answers", "--port", 0)
    assert "Leave out --config" in refusal("app", "--dataset", "crops", "--config", "cpu", "--port", 0)


def scores(precision=None, recall=None, spread=5, average_precision=70, verdict="better than chance"):
    intervals = {"precision": [precision - spread, precision + spread]} if precision else {}
    found = {"precision": precision, "recall": recall, "AP": average_precision, "verdict": verdict}
    return found | {"positives": 9 if recall else 0, "intervals": intervals}


@pytest.mark.parametrize(
    ("now", "changes", "step"),
    [
        (scores(), {"taught": 0, "taught_yes": 0}, "teach"),
        (scores(), {"taught_yes": 0}, "reword"),
        (scores(), {}, "measure"),
        (scores(), {"can_measure": False}, "stop"),
        (scores(20, 20, verdict="no better than chance"), {}, "reword"),
        (scores(95, 95, spread=20), {}, "measure"),
        (scores(95, 95), {"taught": 0}, "stop"),
        (scores(95, 60), {}, "teach"),
        (scores(95, 60), {"can_teach": False}, "stop"),
        (scores(70, 60, average_precision=70.5), {"taught": 400}, "stop"),
        (scores(70, 60, average_precision=75), {"taught": 400}, "teach"),
    ],
)
def test_the_advice(now, changes, step):
    usual = {"taught": 100, "taught_yes": 30, "can_teach": True, "can_measure": True, "needed": 40}
    assert advise(Standing(now, scores(), **usual | changes)).step == step
