import numpy as np
import pytest

from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.corrected_phrase import (
    GUESSED_LINE,
    USUAL_WEIGHT,
    CrossValidatedRidge,
    calibrated_line,
    correct_phrases,
)

RNG = np.random.default_rng(0)


def test_a_held_out_score_is_that_of_a_fit_without_the_person():
    features, targets = RNG.normal(size=(30, 8)) / 3, RNG.normal(size=(30, 2))
    weights, people = RNG.uniform(0.3, 1, 30), RNG.integers(15, size=30)
    found = CrossValidatedRidge(features, weights, people).held_out_residuals(targets)
    for person in set(people):
        own = people == person
        parameters = CrossValidatedRidge(features[~own], weights[~own], people[~own]).parameters(targets[~own])
        assert np.allclose(found[own], targets[own] - features[own] @ parameters[:, :-1].T - parameters[:, -1])


def test_a_useless_phrase_fades_and_a_good_one_gains():
    labels = (RNG.random((600, 1)) < 0.3).astype(np.int8).repeat(3, axis=1)
    scores = RNG.normal(size=labels.shape) + [3, 0, -3] * labels
    ridge = CrossValidatedRidge(RNG.normal(size=(600, 50)) / 7, np.ones(600), np.arange(600))
    good, useless, misleading = correct_phrases(ridge, (scores - scores.mean(0)) / scores.std(0), labels).phrase_weights
    assert good > 2 * USUAL_WEIGHT and useless < USUAL_WEIGHT / 3 and misleading == 0


def test_calibration_starts_from_a_guess_and_is_right_though_answers_are_no_random_sample():
    assert calibrated_line(np.empty(0), np.empty(0)).tolist() == GUESSED_LINE.tolist()
    scores = RNG.normal(2, 0.7, size=5000)
    assert calibrated_line(scores, RNG.random(5000) < sigmoid(2.5 * scores - 5)) == pytest.approx([2.5, -5], abs=0.3)
