import numpy as np
import pytest
from sklearn import metrics as sk

from attrbank.evaluation import bootstrap
from attrbank.evaluation.bootstrap import interval, resampled_metrics
from attrbank.evaluation.metrics import decide, log_odds, metrics, repeats_of_test
from attrbank.evaluation.scores import Scores, accuracy_at, score


def noisy(count=300, attributes=6, seed=0):
    rng = np.random.default_rng(seed)
    labels = (rng.random((count, attributes)) < np.geomspace(0.5, 0.05, attributes)).astype(np.int8)
    return (2 * labels - 1.2 + rng.normal(size=labels.shape)).round(1), labels  # rounded, so that scores tie


def test_metrics_equal_scikit_learns():
    logits, labels = noisy()
    said, by_sample = logits > 0, {"average": "samples", "zero_division": 0}
    precision, recall = sk.precision_score(labels, said, **by_sample), sk.recall_score(labels, said, **by_sample)
    expected = {
        "mA": np.mean([sk.balanced_accuracy_score(*pair) for pair in zip(labels.T, said.T, strict=True)]),
        "accuracy": sk.jaccard_score(labels, said, **by_sample),
        "precision": precision,
        "recall": recall,
        "F1": 2 * precision * recall / (precision + recall),
        "mAP": sk.average_precision_score(labels, logits),
    }
    assert metrics(logits, labels) == pytest.approx({name: 100 * value for name, value in expected.items()})


def test_worked_example():
    labels = np.array([[1, 0], [1, 1], [0, 1], [0, 0]])
    logits = np.array([[2.0, 1.0], [-1.0, 3.0], [-2.0, 0.5], [-0.5, -1.0]])
    # By attribute: recall 1/2 with specificity 1, then 1 with 1/2. Both rank their positives first and third.
    # By image: precision 1/2, 1, 1, 0 and recall 1, 1/2, 1, 0.
    expected = {"mA": 75, "accuracy": 50, "precision": 62.5, "recall": 62.5, "F1": 62.5, "mAP": 100 * 5 / 6}
    assert metrics(logits, labels) == pytest.approx(expected)


def test_unknown_labels_take_no_part():
    logits, labels = noisy()
    labels[np.random.default_rng(1).random(labels.shape) < 0.2] = -1
    labels[:5] = -1
    assert metrics(np.where(labels < 0, 9, logits), labels) == metrics(np.where(labels < 0, -9, logits), labels)
    assert metrics(logits, labels) == pytest.approx(metrics(logits[5:], labels[5:]))


@pytest.mark.parametrize("others", [[], [-1, -1]], ids=["alone", "beside unchecked ones"])
def test_the_headline_of_one_scored_attribute_is_its_own(others):
    labels = np.array([[label, *others] for label in [1] * 5 + [0] * 7])
    logits = np.full(labels.shape, -1.0)
    logits[:3, 0] = 1
    found = metrics(logits, labels)
    assert [found[name] for name in ("accuracy", "precision", "recall", "F1")] == pytest.approx([60, 100, 60, 75])


def test_a_perfect_head_of_two_rare_phrases_scores_100():
    labels = (np.arange(50)[:, None] % 10 == [0, 1]).astype(np.int8)
    logits, images = labels - 0.5, np.arange(50)
    scores = Scores(
        logits, logits, labels, np.full(2, 0.1), images, np.full(50, 2), np.full(2, -1), least=np.full(2, 5)
    )
    assert set(score(scores, logits).summary["test"].values()) == {100}


def test_partly_labelled_images_are_pooled_and_a_few_uncertain_labels_are_not():
    logits, labels = noisy()
    chances = np.random.default_rng(1).random(labels.shape)
    known = chances < 0.4
    pooled = sk.precision_recall_fscore_support(labels[known], logits[known] > 0, average="binary")[:3]
    found = metrics(logits, np.where(known, labels, -1))
    assert [found[name] / 100 for name in ("precision", "recall", "F1")] == pytest.approx(pooled)
    known = chances < 0.99
    by_image = sk.recall_score(labels * known, (logits > 0) * known, average="samples", zero_division=0)
    assert metrics(logits, np.where(known, labels, -1))["recall"] == pytest.approx(100 * by_image)


def test_an_attribute_with_one_side_is_left_out_of_the_means():
    logits, labels = noisy()
    labels[:, 0] = 0
    for name in ("mA", "mAP"):
        assert metrics(logits, labels)[name] == pytest.approx(metrics(logits[:, 1:], labels[:, 1:])[name])
    assert metrics(logits[:, :1], labels[:, :1])["mA"] is None


def test_prior_shift_is_the_log_odds_and_spares_one_sided_attributes():
    assert log_odds(np.array([0.2, 0.5, 0, 1])) == pytest.approx([np.log(0.25), 0, 0, 0])


def test_an_exclusive_group_has_exactly_one_answer():
    logits = np.array([[-1.0, -2, -3, 1], [4, 5, 1, -1]])
    assert decide(logits, 0.0, np.array([0, 0, 0, -1])).tolist() == [[1, 0, 0, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(("at_once", "pooled"), [(2**26, False), (200, False), (200, True)])
def test_resampled_metrics_equal_those_of_repeated_images(at_once, pooled, monkeypatch):
    monkeypatch.setattr(bootstrap, "WEIGHTS_AT_ONCE", at_once)
    monkeypatch.setattr(bootstrap, "LEAST_WIDTH", 2)
    monkeypatch.setattr(bootstrap, "WEIGHTS_IN_CACHE", 1)
    logits, labels = noisy()
    labels[::7, 2], labels[:, 0] = -1, 0
    if pooled:
        labels[::2, 3:] = -1
    heads = {"plain": logits, "shifted": logits + 1, "tied": logits.round(), "reversed": -logits}
    person, rng = np.arange(len(labels)) % 70, np.random.default_rng(0)
    found = resampled_metrics({name: (own, own > 0) for name, own in heads.items()}, labels, person, 5, pooled)
    for resample in range(5):
        counts = np.bincount(rng.integers(70, size=70), minlength=70)[person]
        for name, own in heads.items():
            expected = metrics(own.repeat(counts, axis=0), labels.repeat(counts, axis=0))
            assert {metric: values[resample] for metric, values in found[name].items()} == pytest.approx(expected, 1e-5)


def test_a_part_of_test_repeats_it_only_if_it_alone_is_scored():
    scored, empty = {"mA": 100.0}, {"mA": None}
    for seen, unseen, repeats in ((empty, empty, []), (scored, scored, []), (empty, scored, ["test_unseen"])):
        assert repeats_of_test({"test": unseen, "test_seen": seen, "test_unseen": unseen}) == repeats


def test_resampling_by_identity_is_not_fooled_by_repeated_images():
    logits, labels = (array.repeat(9, axis=0) for array in noisy())
    by_image, by_identity = (
        np.ptp(interval(resampled_metrics({"": (logits, logits > 0)}, labels, people, 300)[""]["mA"]))
        for people in (None, np.arange(300).repeat(9))
    )
    assert by_identity / by_image == pytest.approx(3, rel=0.25)


def test_a_curve_is_read_between_its_points():
    curve = np.array([[70, 80], [80, 78], [84, 70]])
    assert [accuracy_at(curve, f1) for f1 in (79, 76, 81)] == [75, 81, None]
