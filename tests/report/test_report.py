import shutil
from pathlib import Path

import pandas as pd

import attrbank
from helpers import SMALL_NETWORK, cli

HOSTILE = "<script>document.title='ran'</script> $x^$"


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


def test_a_sweeps_report_from_a_bank_alone(tiny):
    shutil.copytree(tiny.bank, "bank")
    sweep = attrbank.run_sweep({"refit.lr": [0.001, 0.03, 1e30], "refit.seed": [0, 1]}, bank="bank")
    cli("report", "--from", sweep["key"], "--out", "sweep.html", "--data", "absent")
    text = Path("sweep.html").read_text("utf-8")
    assert all(words in text for words in ("lr=0.001", "lr=0.03", "diverged", "±", "not available", "GOAT diagnostics"))
    assert "http" not in text.replace("http-equiv", "")


def test_a_decorrelated_heads_report_shows_its_path_and_windows(tiny):
    bank = attrbank.run_stage2(
        **tiny.with_settings({"stage2.passes": 0, "stage2.windows": "stripes", "stage2.window_layer": -4})
    )
    head = attrbank.run_decorrelate(bank=bank["path"], cache=tiny.cache, settings={"decorrelate.path_length": 3})
    text = Path(attrbank.write_report(from_key=head["key"], cache=tiny.cache)["path"]).read_text("utf-8")
    assert "mAP against lambda" in text and "stripe 4" in text
    assert text.count('fill="#ff3d00"') == 4 * len(head["localisation"]["shares"]) > 0
