from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.evaluation.metrics import average_precision
from attrbank.evaluation.scores import Scores
from attrbank.evaluation.verdicts import attribute_scores, no_better_than_chance
from helpers import cli, head_of, refusal, separable, write_rows

RNG = np.random.default_rng(0)


def scores_of(logits, labels, identities=None):
    count, width = labels.shape
    return Scores(
        logits, logits, labels, np.full(width, 0.5), np.arange(count), np.full(count, 2), np.full(width, -1), identities
    )


def test_chance_is_kept_apart_from_too_few_labels():
    labels = (RNG.random((1000, 4)) < 0.3).astype(np.int8)
    logits = RNG.normal(size=labels.shape) + [2, 0, 0, 2] * labels
    labels[25:, 2] = labels[8:, 3] = -1
    logits[:25, 2] = 0
    scores = scores_of(logits, labels)
    found = attribute_scores(scores, logits > 1, np.arange(1000))
    assert [each["verdict"] for each in found] == [
        "better than chance",
        "no better than chance",
        *["too few labels to tell"] * 2,
    ]
    assert found[3]["AP"] is None and found[3]["positives"] == (labels[:, 3] == 1).sum()
    assert no_better_than_chance(scores, logits > 1, list("abcd")) == ["b"]


@pytest.mark.parametrize("answer", [False, True])
def test_an_attribute_that_always_gives_one_answer_is_not_better_than_chance(answer):
    labels = np.resize(np.int8([1, 0, 0, 0]), (200, 1))
    scores, decisions = scores_of(labels + (2.0 if answer else -2.0), labels), np.full(labels.shape, answer)
    (found,) = attribute_scores(scores, decisions, np.arange(200))
    assert (found["AP"], found["mA"], found["verdict"]) == (100, 50, "ranks well, but answers at chance")
    assert no_better_than_chance(scores, decisions, ["hat"]) == ["hat"]


@pytest.mark.parametrize("frames", [1, 5])
def test_the_intervals_of_a_small_sample_hold_the_true_scores(frames):
    labels = (RNG.random((40_000, 1)) < 0.2).astype(np.int8)
    logits = RNG.normal(size=labels.shape) + 1.5 * labels
    said, truth = logits[:, 0] > 1, labels[:, 0] == 1
    true = {
        "AP": average_precision(logits[:, 0], labels[:, 0]),
        "precision": truth[said].mean(),
        "recall": said[truth].mean(),
    }
    true["mA"] = (true["recall"] + 1 - said[~truth].mean()) / 2
    scores = scores_of(logits, labels, np.arange(len(labels)))
    samples = [
        attribute_scores(scores, logits > 1, rows.repeat(frames))[0] for rows in np.arange(18_000).reshape(-1, 60)
    ]
    for name, value in true.items():
        bounds = np.array([each["intervals"][name] for each in samples if name in each["intervals"]])
        assert np.mean((bounds[:, 0] <= 100 * value) & (100 * value <= bounds[:, 1])) > 0.9
        assert np.ptp(bounds, axis=1).mean() < 55


@pytest.mark.parametrize(
    ("count", "most"), [(140, 2), (4000, 1.2)]
)  # too few validation labels to choose on, and enough
def test_the_default_point_of_ones_own_data_gets_counts_about_right(count, most):
    data = separable(4000 + count, dim=4)
    data["features"][:, :3] -= 0.75 * data["labels"]
    data["split"][count:] = 2
    np.savez("features.npz", **data)
    bank = attrbank.import_bank("features.npz")["path"]
    counts = {}
    for point in ("auto", "default"):
        scores = head_of(attrbank.run_refit(bank=bank, settings={"refit.operating_point": point}, workers=1)).scores
        counts[point] = (scores.logits[:, 2] > 0).sum() / scores.labels[:, 2].sum()
    assert 0.6 < counts["auto"] < most < counts["default"]


def test_an_export_is_scored_and_reported_under_another_tables_names(trained, exported):
    dataset = trained.dataset
    test, column = dataset.indices("test"), dataset.attributes.index
    rows = [
        [dataset.path(row), 1 - dataset.labels[row, column("long_hair")], dataset.labels[row, column("red_top")]]
        for row in test
    ]
    write_rows("other.csv", ["image", "ShortHair", "Red"], rows)
    Path("names.toml").write_text('[data.rename]\nlong_hair = "not ShortHair"\nred_top = "Red"\n')
    found = attrbank.evaluate(exported, dataset="other.csv", config="names.toml", resamples=0)["attributes"]
    own = attrbank.evaluate(resamples=0, **trained.options)["attributes"]
    assert list(found) == ["long_hair", "red_top"]
    for name, scores in found.items():
        assert scores["positives"] == own[name]["positives"] and scores["AP"] == pytest.approx(own[name]["AP"], abs=1)
    cli("report", exported, "--dataset", "other.csv", "--config", "names.toml")
    page = Path("report.html").read_text("utf-8")
    assert f"{found['red_top']['precision']:.2f} (" in page and "no match by name: hat" in page
    assert "There is no attribute 'Blue'" in refusal(
        "evaluate", exported, "--dataset", "other.csv", "--set", 'data.rename={red_top="Blue"}'
    )
