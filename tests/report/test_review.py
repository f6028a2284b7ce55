import shlex
from pathlib import Path

import pandas as pd
import pytest

import attrbank
from helpers import (
    SMALL_NETWORK,
    cli,
    draw_images,
    is_on_screen,
    opened,
    read_csv,
    reader_of,
    scrolls_sideways,
    write_rows,
)
from tiny_hub import SMALL_WORDS

HOSTILE = "=</script><img src=x onerror=alert(1)>"


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


def listed(page):
    """The answers so far, in the order of the cards."""
    return page.locator("#history b").all_inner_texts()[::-1]


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.fixture
def audited(tiny):
    """The suspects that have a card: the first of each person and attribute."""
    people, first = dict(zip(tiny.dataset.images, tiny.dataset.identities.tolist(), strict=True)), {}
    for each in attrbank.audit_labels(top=100, out="review.html", **tiny.options)["suspects"]:
        first.setdefault((people[each["image"]], each["attribute"]), each)
    return list(first.values())


@pytest.mark.slow
def test_answers_by_key_and_click_survive_a_reload_and_relabel_takes_them(tiny, page):
    file = tiny.dataset.root / "labels.csv"
    pd.read_csv(file)[["image", "split", "hat"]].rename(columns={"hat": HOSTILE}).to_csv(file, index=False)
    bank = attrbank.run_all(dataset=file, settings=SMALL_NETWORK)["stage2"]["path"]
    suspects = attrbank.audit_labels(top=10, out="review.html", bank=bank)["suspects"]
    noise = opened(page, "review.html")
    assert page.inner_text("#question") == f"{HOSTILE}?" and page.locator("#near img").count() == 4
    assert page.locator("#picture").bounding_box()["height"] >= 300
    for key in "yuz":
        page.keyboard.press(key)
    page.click("[data-answer=no]")
    page.reload()
    assert page.inner_text("#name") == suspects[2]["image"]
    page.keyboard.press("s")
    page.click("[data-answer=yes]")
    page.click("#undo")
    page.keyboard.press("u")
    first, child = reader_of(bank), reader_of(attrbank.relabel_bank(saved(page), bank=bank)["path"])
    wanted = dict(zip(first.names, first.labels[:, 0], strict=True))
    wanted |= {suspects[0]["image"]: 1, suspects[1]["image"]: 0, suspects[3]["image"]: -1}
    assert dict(zip(child.names, child.labels[:, 0], strict=True)) == wanted and not noise


def test_a_page_of_suggestions_keeps_the_earlier_labels_for_extend(tiny, page):
    write_rows("few.csv", ["image", "odd"], [[name, row % 2] for row, name in enumerate(tiny.dataset.images[:10])])
    picked = attrbank.suggest_labels("few.csv", count=200, out="next.html", bank=tiny.bank)["images"]
    noise = opened(page, "next.html")
    press(page, "ynu")
    rows = read_csv(file := saved(page))
    assert rows[10:] == [{"image": picked[n], "odd": word} for n, word in enumerate(["yes", "no", "unknown"])]
    again = attrbank.suggest_labels(file, count=600, out="next.csv", bank=tiny.bank)["images"]
    assert picked[2] not in again and picked[3] in again and rows[12] in read_csv("next.csv")
    assert page.locator("img").count() < 10  # however many questions it has
    assert attrbank.run_extend(file, bank=tiny.bank)["key"] and not noise


@pytest.mark.slow
def test_the_grid_takes_a_click_for_each_exception_and_saves_only_what_was_confirmed(hub, page):
    draw_images(Path("crops"), [f"{number}.png" for number in range(60)])
    describe = {HOSTILE: "a person <b>wearing</b> a hat", "bag": "a bag"}
    attrbank.run_all(dataset="crops", describe=describe, settings=SMALL_WORDS)
    attrbank.suggest_labels(dataset="crops", count=8, out="next.html")
    noise, tiles = opened(page, "next.html"), page.locator("#grid button")
    assert page.inner_text("#question") == f"{HOSTILE}?" and page.is_disabled("#save")
    guesses = [int(text == "yes") for text in tiles.all_inner_texts()]
    names = [image.get_attribute("alt") for image in tiles.locator("img").all()]
    tiles.nth(0).click()
    tiles.nth(1).click(modifiers=["Shift"])
    page.reload()
    other = page.context.new_page()
    opened(other, "next.html")
    page.dblclick("#next")
    press(page, ["Space", "Enter"])
    assert page.inner_text("#question") == "bag?"
    other.get_by_text("1 of 2 grids done").wait_for()
    assert other.inner_text("#question") == f"{HOSTILE}?"
    bank = reader_of(attrbank.relabel_bank(saved(page), dataset="crops")["path"])
    rows = [bank.names.tolist().index(name) for name in names]
    assert bank.labels[rows, 0].tolist() == [1 - guesses[0], -1, *guesses[2:]]
    assert (bank.labels >= 0).sum() == 7 and not noise
    assert attrbank.run_refit(dataset="crops")["bank"] == bank.result.key


@pytest.mark.slow
@pytest.mark.parametrize("page", ["phone"], indirect=True)
def test_the_grid_drops_no_mark_and_confirms_no_grid_unseen(hub, page):
    draw_images(Path("crops"), [f"{number}.png" for number in range(60)])
    attrbank.run_all(dataset="crops", describe=["hat", "bag"], settings=SMALL_WORDS)
    attrbank.suggest_labels(dataset="crops", count=8, out="next.html")
    noise, first = opened(page, "next.html"), page.locator("#grid button").first
    page.focus("#next")
    press(page, ["Enter", "Enter"])
    assert page.inner_text("#count") == "1 of 2 grids done"
    saved(page)
    for _ in range(2):
        first.click()
    assert (first.inner_text(), first.locator("..").get_attribute("data-changed")) == ("cannot tell", "true")
    assert page.is_hidden("#saved")
    marked = first.locator("img").get_attribute("alt")
    page.click("#back")
    page.click("#reopen")
    page.click("#save")
    assert page.inner_text("#question") == "bag?" and page.is_visible("#unconfirmed") and page.is_hidden("#saved")
    page.click("#next")
    rows = read_csv(saved(page))
    assert len(rows) == 8 and "hat" not in rows[0] and not noise
    assert (rows[0]["image"], rows[0]["bag"]) == (marked, "unknown")


@pytest.mark.slow
def test_the_grid_asks_an_exclusive_group_as_one_question(hub, page):
    draw_images(Path("crops"), [f"{number}.png" for number in range(60)])
    settings = SMALL_WORDS | {"data.exclusive": ["top"]}
    attrbank.run_all(dataset="crops", describe=["top::red", "top::blue", "top::grey"], settings=settings)
    asked = attrbank.suggest_labels(dataset="crops", count=4, out="next.html")["images"]
    noise, menus = opened(page, "next.html"), page.locator("#grid select")
    assert (page.inner_text("#question"), page.inner_text("#count")) == ("top?", "0 of 1 grids done")
    names = page.locator("#grid .name").all_inner_texts()
    assert sorted(names) == sorted(set(asked))
    menus.nth(0).select_option("top::red")
    page.locator("#grid button").nth(0).focus()
    press(page, ["ArrowRight", "3", "ArrowRight", "u"])
    page.click("#next")
    bank = reader_of(attrbank.relabel_bank(saved(page), dataset="crops")["path"])
    labels = bank.labels[[bank.names.tolist().index(name) for name in names]]
    assert labels[:3].tolist() == [[1, 0, 0], [0, 0, 1], [-1, -1, -1]]
    assert (labels[3:].sum(axis=1) == 1).all() and not noise


@pytest.mark.slow
def test_two_tabs_add_to_each_others_answers(audited, page):
    other = page.context.new_page()
    noise = [opened(tab, "review.html") for tab in (page, other)]
    press(page, "y" * 33)
    other.get_by_text(f"33 of {len(audited)} done").wait_for()
    assert other.inner_text("#name") == audited[0]["image"]  # it was not moved to a card that nobody has seen
    press(other, "snu")
    page.get_by_text(f"35 of {len(audited)} done").wait_for()
    page.reload()
    assert listed(page) == listed(other) == ["yes"] * 33 + ["no", "unknown"] and noise == [[], []]


def test_no_card_is_answered_or_erased_unseen(audited, page):
    opened(page, "review.html")
    page.dblclick("[data-answer=yes]")
    press(page, ["Space", "Enter"])
    page.focus("[data-answer=no]")
    for held in ("Enter", "u", "z"):
        for _ in range(5):
            page.keyboard.down(held)
        page.keyboard.up(held)
    assert listed(page) == ["yes", "no"]
    press(page, "zzzrrr")
    assert listed(page) == ["yes", "no", "unknown"] and page.inner_text("#name") == audited[3]["image"]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["desktop", "phone"], indirect=True)
def test_any_answer_can_be_changed_and_skipped_cards_come_back(audited, page):
    noise = opened(page, "review.html")
    shown = [page.locator("#picture"), page.locator("#question"), *page.locator("[data-answer]").all()]
    assert all(is_on_screen(page, each) for each in shown) and shown[0].bounding_box()["height"] >= 300
    press(page, "ysnsy")
    page.locator("#history button").last.click()
    assert page.inner_text("[aria-pressed=true]").startswith("Yes") and is_on_screen(page, shown[0])
    page.click("[data-answer=unknown]")
    assert page.inner_text("#name") == audited[5]["image"]
    page.click("#skipped")
    press(page, "ny")
    assert listed(page) == ["unknown", "no", "no", "yes", "yes"] and page.is_disabled("#skipped")
    assert not scrolls_sideways(page) and not noise


@pytest.mark.slow
@pytest.mark.parametrize("page", ["phone"], indirect=True)
def test_a_double_tap_answers_one_card(audited, page):
    opened(page, "review.html")
    tap = "new PointerEvent('click', {pointerType: 'touch', detail: 1})"
    page.locator("[data-answer=no]").evaluate(f"button => [{tap}, {tap}].map(tap => button.dispatchEvent(tap))")
    assert listed(page) == ["no"]


@pytest.mark.slow
def test_each_save_has_its_own_name_and_the_next_audit_asks_nothing_twice(audited, tiny, page):
    opened(page, "review.html")
    assert page.is_disabled("#save") and page.is_hidden("#saved")
    press(page, ["ny"[each["label"]] for each in audited[:2]])
    first = saved(page)
    press(page, "u")
    assert page.is_hidden("#saved") and page.is_visible("#unsaved")
    second = saved(page)
    command = shlex.split(page.inner_text("#command"))
    assert second in command and first != second and "folder" in page.inner_text("#saved")
    cli(*command[1:])

    def asked(**options):
        found = attrbank.audit_labels(top=100, out="review.html", **tiny.options, **options)["suspects"]
        return [(each["image"], each["attribute"]) for each in found]

    answered = [(each["image"], each["attribute"]) for each in audited[:3]]
    assert set(answered[:2]) <= set(asked(again=True)) and set(answered).isdisjoint(asked())
    page.reload()
    press(page, "y")
    assert listed(page) == ["yes"] and saved(page) != first
