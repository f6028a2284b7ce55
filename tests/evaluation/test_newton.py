import numpy as np
import pytest
from scipy.optimize import minimize

from attrbank.evaluation import newton
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.newton import logistic_weights
from attrbank.evaluation.operating import platt


@pytest.mark.parametrize("seed", range(20))
def test_the_weights_are_scipys_at_bounds_too(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=300) + rng.uniform(0.05, 1) * rng.normal(size=(5, 300))  # alike, as a blend's are
    targets, prior = rng.random(300) < sigmoid(rng.normal(size=5) @ terms), rng.random(5)

    def loss(weights):
        logits = weights @ terms
        return (np.logaddexp(0, logits) - targets * logits).sum() + np.square(weights - prior).sum() / 2

    expected = minimize(loss, prior, method="L-BFGS-B", bounds=[(0, None)] * 4 + [(None, None)], tol=1e-12).x
    assert logistic_weights(terms, targets, prior, 1, [0] * 4 + [-np.inf]) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("boldness", [0, 0.01, 1, 50])
def test_a_calibration_undoes_any_boldness(boldness):
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, size=20_000)
    labels = rng.random(len(logits)) < sigmoid(logits)
    slope, intercept = platt(boldness * (logits + 30), labels)
    expected = sigmoid(logits) if boldness else np.full(len(logits), labels.mean())
    assert np.abs(sigmoid(slope * boldness * (logits + 30) + intercept) - expected).max() < 0.02


def test_a_fit_that_stops_short_says_so(monkeypatch):
    warnings = []
    monkeypatch.setattr(newton.log, "warning", warnings.append)
    scores, labels = np.linspace(-9, 9, 40), np.resize([0, 0, 1], 40)
    platt(scores, labels)
    assert not warnings
    monkeypatch.setattr(newton, "MOST_STEPS", 1)
    platt(scores, labels)
    assert "not converged" in warnings[0]
