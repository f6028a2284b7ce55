"""The app's page in a browser, by mouse and keys on a desktop and by touch on a phone."""

import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect
from teaching_data import APP_SETTINGS, COUNT, is_red, recorded, write_figures

import attrbank
from helpers import read_csv, sets
from running_app import RunningApp
from scripted_footage import passing, write_footage

MARKUP = "<img src=x onerror=alert(1)>"
LONG = 120_000  # milliseconds
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("page", ["desktop", "phone"], indirect=True)]
expect.set_options(timeout=30_000)


class Person:
    """Uses a tab as its screen allows. A console error, a failed request or one to another host is `noise`."""

    def __init__(self, page, app):
        self.page, self.app, self.noise = page, app, []
        self.is_phone = page.viewport_size["width"] < 500
        self.screen = "phone" if self.is_phone else "desktop"
        page.on("console", lambda message: message.type == "error" and self.noise.append(message.text))
        page.on("pageerror", lambda error: self.noise.append(f"script: {error}"))
        page.on("dialog", lambda dialog: self.noise.append(f"script: {dialog.message}"))
        page.on("request", lambda request: request.url.startswith(app.address) or self.noise.append(request.url))
        page.on("response", lambda response: response.status < 400 or self.noise.append(response.url))
        # A browser abandons the requests of a page that is left, and hands a download to another process.
        page.on("requestfailed", lambda request: "ABORTED" in request.failure or self.noise.append(request.url))
        page.goto(app.address)

    def in_another_tab(self, view):
        other = Person(self.page.context.new_page(), self.app)
        other.page.goto(f"{self.app.address}#{view}")
        return other

    def press(self, target):
        target = self.page.locator(target) if isinstance(target, str) else target
        target.tap() if self.is_phone else target.click()

    def follow(self, text):
        self.press(self.page.get_by_role("link", name=text).first)

    def find(self, phrase):
        self.page.fill("#phrase", phrase)
        self.press("button:text-is('Find')")
        expect(self.page.locator("#summary")).to_contain_text("crops")

    def keep(self, name, phrase):
        self.follow("New phrase")
        self.find(phrase)
        self.page.fill("#name", name)
        self.press("text=Keep and teach")
        return self.grid()

    def grid(self):
        expect(self.page.locator("#confirm")).to_be_enabled()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return self.page.locator("#view .tile").all()

    def give(self, tile, answer):
        for _ in range(3):
            if tile.get_attribute("data-answer") != answer:
                self.press(tile.locator(".face"))
        assert tile.get_attribute("data-answer") == answer

    def confirm(self):
        while "Show the rest" in self.page.inner_text("#confirm"):
            self.press("#confirm")
        self.press("#confirm")

    def correct_and_confirm(self):
        given = {id_of(tile): is_red(name_of(tile)) for tile in self.grid()}
        for tile in self.grid():
            self.give(tile, given[id_of(tile)])
        self.confirm()
        expect(self.page.locator(f"img[src$={next(iter(given))}]")).to_have_count(0)
        return given

    def sees_saved(self):
        expect(self.page.locator("#saving")).to_have_text("All saved")


def id_of(tile):
    return tile.locator("img").first.get_attribute("src").rpartition("/")[2]


def name_of(tile):
    return tile.locator(".name").inner_text()


@pytest.fixture
def person(page, app):
    person = Person(page, app)
    yield person
    assert person.noise == []


def test_a_phrase_is_found_kept_reworded_and_removed_and_stays_text(person, app):
    page, name = person.page, f"<b>{person.screen}</b> #1/%"
    person.find(f"a hat {MARKUP}")
    assert page.locator(".tile").count() == 48 and f"of {COUNT} crops" in page.inner_text("#summary").replace(
        "among", "of"
    )
    person.keep(name, f"a hat {MARKUP}")
    page.reload()
    expect(page.locator("h1")).to_have_text(name)
    assert MARKUP in page.inner_text("#view")
    person.follow("Reword or remove")
    person.find("a cap")
    person.press("text=Use this wording")
    expect(page.locator("#view")).to_contain_text("“a cap”")
    person.follow("Reword or remove")
    person.press("button:text-is('Remove')")
    expect(page.locator("#side")).not_to_contain_text(name)
    assert name not in attrbank.describe_dataset(dataset=app.folder / "crops", cache=app.folder / "cache")["phrases"]


def test_each_answer_is_saved_as_it_is_given_and_can_be_undone_or_changed(person, app):
    page, name = person.page, f"taught on a {person.screen}"
    first, second, *_ = person.keep(name, "a red top")
    person.give(first, "unknown")
    if person.is_phone:
        person.press(second.locator(".face"))
    else:
        page.keyboard.press("ArrowRight")
        page.keyboard.press("n" if second.get_attribute("data-answer") == "yes" else "y")
    person.sees_saved()
    one = id_of(first)
    assert recorded(app.folder, name) == {one: "unknown", id_of(second): second.get_attribute("data-answer")}
    assert second.get_attribute("data-changed") == "true"
    person.press("#undo") if person.is_phone else page.keyboard.press("z")
    person.sees_saved()
    assert recorded(app.folder, name) == {one: "unknown"} and second.get_attribute("data-changed") == "false"

    given = person.correct_and_confirm()
    assert recorded(app.folder, name) == given
    page.reload()
    assert given.keys().isdisjoint(map(id_of, person.grid()))
    person.follow("Answers")
    expect(page.locator(".tile")).to_have_count(len(given))
    person.give(page.locator(".tile", has=page.locator(f"img[src$={one}]")), "unknown")
    person.sees_saved()
    assert recorded(app.folder, name) == given | {one: "unknown"}


def test_no_guess_is_confirmed_unseen_and_a_confirmed_grid_can_be_taken_back(person, app):
    page, name = person.page, f"unseen on a {person.screen}"
    page.set_viewport_size({"width": page.viewport_size["width"], "height": 420})
    shown = list(map(id_of, person.keep(name, "a bag")))
    person.press("#confirm")
    assert recorded(app.folder, name) == {}
    person.confirm()
    page.keyboard.press("Enter")
    expect(page.locator(f"img[src$={shown[0]}]")).to_have_count(0)
    person.grid()
    assert sorted(recorded(app.folder, name)) == sorted(shown)
    person.press("#undo")
    person.sees_saved()
    assert list(map(id_of, person.grid())) == shown and recorded(app.folder, name) == {}


def test_a_second_tab_with_the_same_grid_keeps_the_first_ones_corrections(person, app):
    name = f"tabs-{person.screen}"
    first, *_ = person.keep(name, "a coat")
    other = person.in_another_tab(f"teach/{name}")
    assert id_of(other.grid()[0]) == id_of(first)
    person.give(first, "unknown")
    person.sees_saved()
    count = len(other.grid())
    other.confirm()
    expect(other.page.locator("#message")).to_contain_text("1 picture had been answered elsewhere")
    assert recorded(app.folder, name)[id_of(first)] == "unknown" and len(recorded(app.folder, name)) == count
    expect(person.page.locator("#side a", has_text=name).locator(".count")).to_have_text(str(count))
    assert other.noise == []


def test_a_group_is_taught_as_one_question(person, app):
    group = f"{person.screen}-top"
    for colour in ("red", "green", "blue"):
        first, *_ = person.keep(f"{group}::{colour}", f"a {colour} top")
    assert person.page.inner_text("h1") == group
    first.locator("select").select_option(label="cannot tell")
    first.locator("select").select_option(label="green")
    person.sees_saved()
    assert [recorded(app.folder, f"{group}::{colour}")[id_of(first)] for colour in ("red", "green")] == ["no", "yes"]


def test_blind_answers_say_how_good_it_is_and_the_audit_finds_a_wrong_answer(person, app):
    page, name = person.page, f"measured on a {person.screen}"
    person.keep(name, "a red top")
    person.follow("Is it good yet?")
    expect(page.locator(".advice")).to_contain_text("Teach it")
    assert page.locator(".figure b").all_inner_texts() == ["?"] * 3
    tiles = app.get("grid", attribute=name, count=150)["tiles"]
    given = {tile["pictures"][0]: is_red(tile["name"]) for tile in tiles}
    wrong = next(picture for picture, answer in given.items() if answer == "yes")
    app.post("answers", attribute=name, answers=given | {wrong: "no"})
    person.follow("Measure it")
    for place in range(1, 31):
        expect(page.locator("#place")).to_have_text(f"{place} of 30")
        assert not page.locator(".tile .label").count()
        page.wait_for_timeout(150)
        answer = is_red(name_of(page.locator(".tile")))
        person.press(f"[data-choice={answer}]") if person.is_phone else page.keyboard.press(answer[0])
    person.follow("See how good it is")
    expect(page.locator(".plot")).to_be_visible()
    now = app.get("quality", attribute=name)["attributes"][0]["curve"][-1]
    shown = [f"{now['precision']:.0f}%", f"{now['recall']:.0f}%", f"{now['rate'] * COUNT / 100:.0f}"]
    assert page.locator(".figure b").all_inner_texts() == shown and now["positives"] + now["negatives"] == 30

    person.follow("Suspects")
    person.press("text=Look for suspects")
    suspect = page.locator(".tile", has=page.locator(f"img[src$={wrong}]"))
    expect(suspect).to_be_visible(timeout=LONG)
    person.give(suspect, "yes")
    person.confirm()
    expect(page.locator("#summary")).to_have_text("No label is in doubt.")
    assert recorded(app.folder, name)[wrong] == "yes"


def test_a_killed_app_loses_no_answer_and_shows_those_that_are_not_saved(page, hub_folder):
    write_figures(Path("crops"), 100)
    with RunningApp(hub_folder, "--dataset", "crops", *sets(APP_SETTINGS)) as app:
        person = Person(page, app)  # while it is still loading
        person.keep("red", "a red top")
        given = person.correct_and_confirm()
        app.wait()
        first, *_ = person.grid()
        assert person.noise == []
        app.kill()
        assert recorded(".", "red") == given
        person.give(first, "unknown")
        expect(page.locator("#saving")).to_have_text("1 answer not saved")
        expect(page.locator("#trouble")).to_contain_text("The app is not running")
        expect(page.locator(".tile.unsaved")).to_have_count(1)
        app.start()
        expect(page.locator("#trouble")).to_contain_text("Open the address")
        again = person.in_another_tab("answers/red")
        expect(again.page.locator(".tile")).to_have_count(len(given) + 1)
        for each in (person, again):
            each.sees_saved()
        assert recorded(".", "red") == given | {id_of(first): "unknown"}
        assert again.noise == [] and not any(line.startswith("script") for line in person.noise)


def test_a_track_plays_its_moment_and_the_model_and_labels_are_taken_away(page, hub_folder):
    for number in range(4):
        write_footage(f"footage/{number}.mp4", lambda frame, first=3 * number: passing(frame, first))
    with RunningApp(hub_folder, "--dataset", "footage", *sets(APP_SETTINGS)) as app:
        person = Person(page, app)
        app.wait()
        track = person.keep("hat", "a hat")[0]
        person.press(track.locator(".play"))
        expect(page.locator("#moment video")).to_have_js_property("videoWidth", 320)
        person.press("#moment button")
        person.give(track, "unknown")
        crops = track.locator("img").count()
        person.follow("Take it away")
        for kind in ("labels", "model" if person.is_phone else "small-model"):
            person.press(f"#{kind} button")
            expect(page.locator(f"#{kind} a")).to_be_visible(timeout=LONG)
            with page.expect_download() as download:
                person.press(f"#{kind} a")
            download.value.save_as(download.value.suggested_filename)
        assert person.noise == []
    assert len({Path(row["image"]).read_bytes() for row in read_csv("labels.csv") if row["hat"] == "unknown"}) == crops
    zipfile.ZipFile(f"{kind}.zip").extractall()
    assert attrbank.load_model(kind).attributes == ["hat"]
