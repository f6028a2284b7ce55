import shutil
from pathlib import Path

import pandas as pd
import pytest

import attrbank
from helpers import SMALL_NETWORK, cli, is_on_screen, opened, scrolls_sideways, write_rows

HOSTILE = "<script>document.title='ran'</script> $x^$"


@pytest.mark.slow
def test_the_report_in_a_browser(tiny, page):
    file = tiny.dataset.root / "labels.csv"
    pd.read_csv(file).rename(columns={"hat": HOSTILE}).to_csv(file, index=False)
    result = attrbank.run_all(dataset=file, settings=SMALL_NETWORK)
    cli("report", "--dataset", file)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    address = Path("report.html").absolute().as_uri()
    page.goto(address)
    assert [url for url in requests if not url.startswith("data:")] == [address] and errors == []
    assert page.title() == "labels: attrbank report" and page.locator("#attributes td").first.inner_text() == HOSTILE
    assert f"{result['metrics']['refit']['test']['mA']:.2f}" in page.locator("#headline").inner_text()
    assert page.locator(".charts svg").count() == 9
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") > 10
    for descending in (False, True):
        page.locator("#attributes th", has_text="positives").click()
        counts = list(map(int, page.locator("#attributes td:nth-child(2)").all_inner_texts()))
        assert counts == sorted(counts, reverse=descending) and len(set(counts)) > 5
    for width in (360, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_a_sweeps_report_from_a_bank_alone(tiny):
    shutil.copytree(tiny.bank, "bank")
    sweep = attrbank.run_sweep({"refit.lr": [0.001, 0.03, 1e30], "refit.seed": [0, 1]}, bank="bank")
    cli("report", "--from", sweep["key"], "--out", "sweep.html", "--data", "absent")
    text = Path("sweep.html").read_text("utf-8")
    assert all(words in text for words in ("lr=0.001", "lr=0.03", "diverged", "±", "not available", "GOAT diagnostics"))
    assert "http" not in text.replace("http-equiv", "")


@pytest.mark.slow
def test_a_decorrelated_heads_report_shows_its_path_and_windows(tiny):
    bank = attrbank.run_stage2(
        **tiny.with_settings({"stage2.passes": 0, "stage2.windows": "stripes", "stage2.window_layer": -4})
    )
    head = attrbank.run_decorrelate(bank=bank["path"], cache=tiny.cache, settings={"decorrelate.path_length": 3})
    text = Path(attrbank.write_report(from_key=head["key"], cache=tiny.cache)["path"]).read_text("utf-8")
    assert "mAP against lambda" in text and "stripe 4" in text
    assert text.count('fill="#ff3d00"') == 4 * len(head["localisation"]["shares"]) > 0


@pytest.mark.slow
@pytest.mark.parametrize("page", ["desktop", "phone"], indirect=True)
def test_the_report_opens_with_what_is_weak_and_leads_to_its_mistakes(tiny, page):
    cli("report", "--from", tiny.result["key"])
    noise, metrics = opened(page, "report.html"), tiny.result["metrics"]["refit"]
    table = pd.read_csv(tiny.result["csv"]).query("split == 'test' and head == 'refit' and positives >= 5")
    weakest, link = table.sort_values("F1", kind="stable").iloc[0], page.locator("#weak a").first
    assert link.inner_text() == weakest["attribute"] and is_on_screen(page, link)
    assert all(f"{metrics[part]['mA']:.1f}" in page.inner_text("#weak") for part in ("test_seen", "test_unseen"))
    page.locator("#attributes").evaluate("table => table.parentElement.scrollLeft = 1000")
    name = page.locator("#attributes").get_by_text(weakest["attribute"], exact=True)
    assert name.bounding_box()["x"] >= 0
    name.click()
    section = page.locator("#mistakes section:target")
    assert section.locator("h3").inner_text() == weakest["attribute"] and is_on_screen(page, section.locator("h3"))
    assert f"Missed: {round(weakest['positives'] * (1 - weakest['recall'] / 100))}" in section.inner_text()
    size = section.locator("figure > img").first.bounding_box()
    assert size["height"] >= 240 and size["width"] >= 110
    photos = page.locator("#mistakes img").evaluate_all("images => images.map(image => image.alt)")
    assert len(set(photos)) == len(photos) > 20
    assert "Mean accuracy" in page.inner_text("dl") and not scrolls_sideways(page) and not noise


@pytest.mark.slow
@pytest.mark.parametrize("page", ["desktop", "phone"], indirect=True)
def test_the_gallery_keeps_names_whole_and_says_which_number_is_which(trained, page):
    long = "upperBodyThinStripesOrPlaid"
    header = ["image", f"p({long})", "track", "confidence", "field 8", "camera"]
    write_rows("people.csv", header, [[trained.dataset.path(n), n / 10, -1, 0.87, -1, "gate"] for n in range(9)])
    cli("search", "people.csv", "--where", long, "--out", "found.html")
    noise, card = opened(page, "found.html"), page.locator("li").first
    lines = [" ".join(text.split()) for text in card.locator(".pair").all_inner_texts()]
    assert lines == ["1. match score 0.8", f"{long} 0.80", "detector's confidence 0.87", "camera gate"]
    for span in card.locator(".pair span").all():
        assert span.evaluate("span => span.scrollWidth <= span.clientWidth") and span.bounding_box()["height"] < 30
    assert card.locator("img").evaluate("image => image.naturalWidth") and not scrolls_sideways(page) and not noise
