from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

import attrbank
from attrbank import AttrbankError
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import calibration_error, fit_operating_point
from attrbank.evaluation.scores import Scores, score
from helpers import cli

NAMES, RATES, COUNT = ["common", "scarce", "rare", "too rare"], np.array([0.5, 0.2, 0.04, 0.001]), 8000
rng = np.random.default_rng(0)
LABELS = (rng.random((COUNT, 4)) < RATES).astype(np.int8)
# Sides at -1 and 1 with unit spread: the true log-odds are 2 × logit + those of the rate.
LOGITS = (2 * LABELS - 1 + rng.normal(size=LABELS.shape)).astype(np.float32)
SCORES = Scores(LOGITS, LOGITS, LABELS, RATES, np.arange(COUNT), np.repeat([1, 2], COUNT // 2), np.full(4, -1))


def at(asked):
    point = fit_operating_point(SCORES, NAMES, asked, calibrate=False)
    return point, score(SCORES, LOGITS, point.decisions(LOGITS, SCORES.exclusive))


def test_best_points_and_the_trade_between_them():
    default, accuracy, f1 = (at(asked)[1].summary["val"] for asked in ("default", "best-mA", "best-F1"))
    assert accuracy["mA"] >= default["mA"] > f1["mA"] and f1["F1"] > max(default["F1"], accuracy["F1"])
    least = round((accuracy["F1"] + f1["F1"]) / 2, 2)
    between = at(f"mA-at-F1={least}")[1].summary["val"]
    assert between["F1"] >= least and f1["mA"] < between["mA"] < accuracy["mA"]


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_a_target_per_attribute_is_just_met(metric):
    point, scored = at(f"{metric}=80")
    assert ((scored.per_attribute["val"][metric][:3] >= 80) & (scored.per_attribute["val"][metric][:3] < 82)).all()
    assert scored.per_attribute["test"][metric][:2] == pytest.approx([80, 80], abs=5)
    assert point.too_few == ["too rare"] and point.thresholds[3] == 0


def test_an_unreachable_precision_keeps_the_default():
    point = fit_operating_point(SCORES.with_logits(-LOGITS), NAMES, "precision=90", calibrate=False)
    assert point.unreachable == NAMES[:3] and point.thresholds == [0] * 4


def test_calibration_finds_the_true_probabilities():
    point = fit_operating_point(SCORES, NAMES, "default", calibrate=True)
    assert point.slope == pytest.approx([2, 2, 2, 1], abs=0.25)
    assert point.intercept[:3] == pytest.approx(np.log(RATES / (1 - RATES))[:3], abs=0.3)
    assert calibration_error(point.probabilities(LOGITS), LABELS) < 1 < 20 < calibration_error(sigmoid(LOGITS), LABELS)
    assert calibration_error(
        np.array([[0.25], [0.25], [0.85], [0.5]]), np.array([[0], [1], [1], [-1]])
    ) == pytest.approx(65 / 3)


@pytest.mark.parametrize("asked", ["best-mA", "best-F1", "precision=70"])
def test_nothing_is_fitted_on_test(asked):
    scrambled = replace(SCORES, labels=np.concatenate([LABELS[: COUNT // 2], 1 - LABELS[COUNT // 2 :]]))
    assert fit_operating_point(scrambled, NAMES, asked, True) == fit_operating_point(SCORES, NAMES, asked, True)


@pytest.mark.parametrize(
    ("asked", "words"), [("best", "expected default"), ("recall=0.9", "write 80"), ("mA-at-F1=99", "The best is")]
)
def test_bad_points_are_refused(asked, words):
    with pytest.raises(AttrbankError, match=words):
        at(asked)


def test_evaluate_shows_asked_beside_achieved(trained):
    done = cli(
        "evaluate",
        "--from",
        trained.result["key"],
        "--cache",
        trained.cache,
        "--operating-point",
        "recall=90",
        "--resamples",
        0,
    )
    assert "test: asked for recall 90, achieved" in done.stdout and "keep the default threshold: hat" in done.stderr


def exclusive_scores(separation):
    """Three members of one group at falling rates, whose logits ignore those rates."""
    rng, rates = np.random.default_rng(1), np.array([0.7, 0.2, 0.1])
    labels = np.eye(3, dtype=np.int8)[rng.choice(3, COUNT, p=rates)]
    logits = (separation * labels + rng.normal(size=labels.shape)).astype(np.float32)
    return replace(SCORES, logits=logits, stage1=logits, labels=labels, rates=rates, exclusive=np.zeros(3, int))


@pytest.mark.slow
@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize("asked", ["default", "best-mA", "best-F1", "precision=75", "recall=80"])
def test_an_exclusive_groups_answer_is_its_most_probable_member(asked, calibrate):
    scores = exclusive_scores(2)
    point = fit_operating_point(scores, NAMES[:3], asked, calibrate)
    decisions = point.decisions(scores.logits, scores.exclusive)
    assert np.array_equal(decisions, np.eye(3, dtype=bool)[point.probabilities(scores.logits).argmax(axis=1)])


@pytest.mark.parametrize("calibrate", [False, True])
@pytest.mark.parametrize(
    ("metric", "target", "within_reach"), [("precision", 80, True), ("recall", 85, True), ("recall", 97, False)]
)
def test_a_target_in_an_exclusive_group_is_met_or_its_members_are_named(metric, target, within_reach, calibrate):
    scores = exclusive_scores(2)
    point = fit_operating_point(scores, NAMES[:3], f"{metric}={target}", calibrate)
    found = score(scores, scores.logits, point.decisions(scores.logits, scores.exclusive)).per_attribute["val"][metric]
    assert point.unreachable == [name for name, value in zip(NAMES, found, strict=False) if value < target]
    if not calibrate:
        assert (point.unreachable == []) == within_reach


def test_a_point_that_the_refit_chose_is_reported_as_it(tiny):
    key = attrbank.run_refit(**tiny.with_settings({"refit.operating_point": "best-F1"}))["key"]
    exported = attrbank.export_model("model", from_key=key, cache=tiny.cache)
    for answer in (attrbank.evaluate(key, cache=tiny.cache, resamples=0), exported):
        assert answer["operating_point"]["asked"] == "best-F1"
    assert "Operating point: best-F1" in Path("model/README.md").read_text("utf-8")


def test_an_exclusive_groups_probabilities_sum_to_one_but_in_an_earlier_export():
    point = fit_operating_point(replace(SCORES, exclusive=np.array([0, 0, 0, -1])), NAMES, "default", calibrate=False)
    logits = np.array([[0, 0, -np.log(3), 0], [-900, -900, -990, 0]])
    assert point.probabilities(logits) == pytest.approx(np.array([[0.4, 0.4, 0.2, 0.5], [0.5, 0.5, 0, 0.5]]))
    earlier = {name: value for name, value in msgspec.to_builtins(point).items() if name != "summing_to_one"}
    assert msgspec.convert(earlier, type(point)).probabilities(logits)[0] == pytest.approx([0.5, 0.5, 0.25, 0.5])
