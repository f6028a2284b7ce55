from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, balanced_accuracy_score, recall_score

import attrbank
from helpers import SMALL_NETWORK, cli, head_of, refusal


def test_slices_by_an_attribute_equal_scikit_learns(tiny):
    answer, head = attrbank.evaluate(tiny.result["key"], by="long_hair", resamples=20), head_of(tiny.result)
    scores, names = head.scores, head.meta.attributes
    recalls = {}
    for side, value in enumerate(answer["slices"]):
        rows = (scores.split == 2) & (scores.labels[:, names.index("long_hair")] == side)
        labels, logits = scores.labels[rows], scores.logits[rows]
        pairs = [pair for pair in zip(labels.T, logits.T, strict=True) if len(set(pair[0])) == 2]
        figures = answer["slices"][value]["refit"]["test"]
        assert figures["mA"] == pytest.approx(
            100 * sum(balanced_accuracy_score(y, z > 0) for y, z in pairs) / len(pairs)
        )
        assert figures["mAP"] == pytest.approx(100 * sum(average_precision_score(*pair) for pair in pairs) / len(pairs))
        low, high = answer["slice_intervals"][value]["refit"]["test"]["F1"]
        assert low < figures["F1"] < high and answer["slice_sizes"][value]["test"] == rows.sum()
        assert (value in answer["small_slices"]["test"]) == (rows.sum() < 100)
        widest = names.index(answer["gaps"][0]["attribute"])
        recalls[value] = 100 * recall_score(labels[:, widest], logits[:, widest] > 0)
    gaps = [gap["gap"] for gap in answer["gaps"]]
    assert gaps == sorted(gaps, reverse=True) and gaps[0] == pytest.approx(
        max(recalls.values()) - min(recalls.values())
    )


@pytest.mark.slow
def test_metadata_slices_a_head_and_its_export_alike_and_reaches_the_report(tiny):
    file = tiny.dataset.root / "labels.csv"
    pd.read_csv(file).assign(site=["north", "<b>south"] * 300).to_csv(file, index=False)
    options = {"dataset": file, "settings": SMALL_NETWORK | {"data.metadata": ["site"]}}
    head = attrbank.run_all(**options)
    attrbank.export_model("model", **options)
    cached = attrbank.evaluate(head["key"], by="site", resamples=0)["slices"]
    exported = attrbank.evaluate("model", by="site", resamples=0, **options)["slices"]
    assert list(cached) == list(exported) == ["<b>south", "north"]
    for value in cached:
        (figures,) = (
            splits["test"] for name, splits in exported[value].items() if name not in ("stage1", "prior_shift")
        )
        assert figures["mAP"] == pytest.approx(cached[value]["refit"]["test"]["mAP"], abs=1)
    page = Path(attrbank.write_report(**options)["path"]).read_text("utf-8")
    assert "&lt;b&gt;south" in page and "<b>south" not in page
    assert "96 to 96 px" in cli("evaluate", head["key"], "--by", "height", "--resamples", 0).stdout
    assert "mean site" in refusal("evaluate", head["key"], "--by", "sites")
