"""The ridge regression, and what is built on it from arrays alone: phrases and suggestions."""

import numpy as np
import pytest

from attrbank.curation.suggest import Suggester
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.classifiers import Words
from attrbank.heads.phrase_scores import RandomImages
from attrbank.heads.phrases import Labelled, PhraseLearner, calibrated_line
from attrbank.heads.ridge import PENALTY, USUAL_PRIOR_WEIGHT, ridge_regression


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_least_squares(features, targets, weights):
    design, roots = np.column_stack([features, np.ones(len(features))]), np.sqrt(weights)[:, None]
    size = design.shape[1]
    rows = np.vstack([design * roots, PENALTY**0.5 * np.eye(size)])
    return np.linalg.lstsq(rows, np.vstack([targets * roots, np.zeros((size, targets.shape[1]))]), rcond=None)[0].T


@pytest.mark.parametrize(("count", "dim"), [(20, 40), (40, 20), (350, 400), (1200, 350)])
def test_the_parameters_are_those_of_least_squares_in_every_shape(count, dim, rng):
    features, targets = rng.normal(size=(count, dim)) / dim**0.5, rng.normal(1, size=(count, 2))
    weights = rng.uniform(0.3, 1, count)
    found = ridge_regression(features, targets, weights).parameters
    assert found == pytest.approx(by_least_squares(features, targets, weights), abs=1e-3)


@pytest.mark.parametrize("count", [30, 400])
def test_a_held_out_score_is_that_of_a_fit_without_the_person(count, rng):
    features, targets = rng.normal(size=(count, 8)) / 3, rng.normal(size=(count, 2))
    weights, people = rng.uniform(0.3, 1, count), rng.integers(count // 2, size=count)
    prior = targets + rng.normal(size=targets.shape)
    ridge = ridge_regression(features, targets, weights, people, prior)
    left = targets - ridge.prior_weights * prior
    assert ridge.parameters == pytest.approx(by_least_squares(features, left, weights), abs=1e-3)
    for person in people[:15]:
        out = people == person
        parameters = by_least_squares(features[~out], left[~out], weights[~out])
        expected = features[out] @ parameters[:, :-1].T + parameters[:, -1] + ridge.prior_weights * prior[out]
        assert ridge.held_out[out] == pytest.approx(expected, abs=1e-3)


def test_a_useless_prior_fades_and_a_good_one_gains(rng):
    labels = (rng.random((600, 1)) < 0.3).repeat(3, axis=1)
    scores = rng.normal(size=labels.shape) + [3, 0, -3] * labels
    targets, prior = ((values - values.mean(0)) / values.std(0) for values in (labels, scores))
    ridge = ridge_regression(rng.normal(size=(600, 50)) / 7, targets, np.ones(600), prior=prior)
    good, useless, misleading = ridge.prior_weights
    assert good > 2 * USUAL_PRIOR_WEIGHT and useless < USUAL_PRIOR_WEIGHT / 3 and misleading == 0


def test_calibration_starts_from_a_guess_and_is_right_though_answers_are_no_random_sample(rng):
    guess = np.array([1.5, -2])
    assert calibrated_line(np.empty(0), np.empty(0), guess).tolist() == [1.5, -2]
    scores = rng.normal(2, 0.7, size=5000)
    assert calibrated_line(scores, rng.random(5000) < sigmoid(2.5 * scores - 5), guess) == pytest.approx(
        [2.5, -5], abs=0.3
    )


def test_answers_correct_a_poor_phrase_with_no_bank(rng):
    pooled, rows = rng.normal(size=(500, 16)).astype(np.float32), np.arange(500)
    truth, phrase = pooled[:, :1] > 0.5, np.float32([[1, 2, 0, 0]])
    labels, errors = np.full((500, 1), -1, np.int8), []
    learner = PhraseLearner(RandomImages(rows, pooled, [slice(4)]), phrase, None, pooled.__getitem__)
    for _ in range(6):
        fit = learner.fit(Labelled(rows, labels, np.ones(500, np.float32), rows))
        logits = Words("pooled", fit.tensors).logits({"pooled": pooled}, np)
        errors.append(((logits > 0) != truth).mean())
        asked, _ = Suggester(logits, labels < 0, 200, lambda rows: pooled[rows] / 4).pick([0], 20)
        assert len(set(asked)) == 20 and (labels[asked] < 0).all()
        labels[asked] = truth[asked]
    assert errors[0] > 0.2 and errors[-1] < 0.08


def test_attributes_take_turns_and_a_look_alike_of_a_pick_waits():
    logits = np.array([[0.0, 9], [0.1, 9], [0.2, 9], [9, 0], [9, 9]])
    vectors = np.eye(5)[[0, 0, 2, 3, 4]]
    rows, reasons = Suggester(logits, np.ones((5, 2), bool), 5, vectors.__getitem__).pick([0, 1], 3)
    assert (rows.tolist(), reasons.tolist()) == ([0, 3, 2], [0, 1, 0])
