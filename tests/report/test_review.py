from pathlib import Path

import pandas as pd

import attrbank
from helpers import SMALL_NETWORK, draw_images, read_csv, reader_of, write_rows
from tiny_hub import SMALL_WORDS

HOSTILE = "=</script><img src=x onerror=alert(1)>"


def opened(page, file):
    """Gives the list into which the page's requests and errors go."""
    noise, address = [], Path(file).absolute().as_uri()
    page.on("request", lambda request: request.url.startswith((address, "data:", "blob:")) or noise.append(request.url))
    for event in ("pageerror", "console", "dialog"):
        page.on(event, noise.append)
    page.goto(address)
    return noise


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("saved.csv")
    return "saved.csv"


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
    for key in "yn":
        page.keyboard.press(key)
    rows = read_csv(saved(page))
    assert len(rows) == 12 and rows[10:] == [{"image": picked[0], "odd": "yes"}, {"image": picked[1], "odd": "no"}]
    assert page.locator("img").count() < 10  # however many questions it has
    assert attrbank.run_extend("saved.csv", bank=tiny.bank)["key"] and not noise


def test_the_grid_takes_a_click_for_each_exception_and_saves_only_what_was_confirmed(hub, page):
    draw_images(Path("crops"), [f"{number}.png" for number in range(60)])
    describe = {HOSTILE: "a person <b>wearing</b> a hat", "bag": "a bag"}
    attrbank.run_all(dataset="crops", describe=describe, settings=SMALL_WORDS)
    asked = attrbank.suggest_labels(dataset="crops", count=8, out="next.html")
    noise, tiles = opened(page, "next.html"), page.locator("#grid button")
    assert page.inner_text("#question") == f"{HOSTILE}?" and page.is_disabled("#save")
    guesses = [int(text == "yes") for text in tiles.all_inner_texts()]
    tiles.nth(0).click()
    tiles.nth(1).click(modifiers=["Shift"])
    page.reload()
    page.click("#next")
    assert page.inner_text("#question") == "bag?"
    bank = reader_of(attrbank.relabel_bank(saved(page), dataset="crops")["path"])
    rows = [bank.names.tolist().index(name) for name in asked["images"][:8]]
    assert bank.labels[rows, 0].tolist() == [1 - guesses[0], -1, *guesses[2:]]
    assert (bank.labels >= 0).sum() == 7 and not noise
    assert attrbank.run_refit(dataset="crops")["bank"] == bank.result.key
