"""The bound on Eq. 4's centroid, the usual baselines against torch, and a user's own loss."""

import shutil

import numpy as np
import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

import attrbank
from attrbank import AttrbankError
from attrbank.heads.refit.losses import BUILT_IN, AttributeLoss, Bce
from attrbank.settings.schema import RefitSettings
from attrbank.store.result import Result
from helpers import SPECIMENS, head_of, separable, weight_of

RATES = np.array([0.4, 0.2, 0.1, 0.05])
NATURAL = {"refit.sampling": "natural"}


def bank_with_logits(boldness, **settings):
    """Synthetic Gaussian classes, imported with their true logits times `boldness`."""
    rng = np.random.default_rng(0)
    labels, features = rng.random((6000, 4)) < RATES, rng.normal(size=(6000, 32))
    features[:, :4] += 1.3 * labels + 0.4 * labels * (boldness == 1)
    logits = boldness * (1.3 * features[:, :4] - 1.3**2 / 2 + np.log(RATES / (1 - RATES)))
    np.savez("bold.npz", features=features, labels=labels, logits=logits, split=np.resize([0, 0, 0, 1, 2], 6000))
    return attrbank.import_bank("bold.npz", settings=settings)["path"]


def mean_accuracy(answer):
    return answer["metrics"]["refit"]["test"]["mA"]


@pytest.fixture
def bank():
    np.savez("small.npz", **separable(count=1500))
    return attrbank.import_bank("small.npz")["path"]


def refit(bank, loss, **settings):
    return attrbank.run_refit(bank=bank, settings={"refit.loss": "mine"} | settings, losses={"mine": loss}, workers=1)


def test_overconfident_logits_do_not_train_the_default_refit_to_be_wrong():
    bank = bank_with_logits(5)
    default, bce = (attrbank.run_refit(bank=bank, settings=each) for each in ({}, {"refit.loss": "bce"}))
    assert mean_accuracy(bce) > 70 and mean_accuracy(default) == pytest.approx(mean_accuracy(bce), abs=2)


def test_a_head_from_before_the_bound_is_outdated():
    shutil.copytree(SPECIMENS / "3/head", "cache/refit/" + Result.open(SPECIMENS / "3/head").key)
    (head,) = attrbank.cache_status("cache")["results"]
    assert head["outdated"] == "an earlier version of refit made it"


def asymmetric(logits, labels, positive=0, negative=4, margin=0.05):
    probability = torch.sigmoid(logits)
    shifted = (probability - margin).clamp(min=0)
    of_positives = (1 - probability).detach() ** positive * probability.log()
    return -labels * of_positives - (1 - labels) * shifted.detach() ** negative * (1 - shifted).log()


def adjusted(logits, labels, tau=1):
    """Softmax cross-entropy of the two classes' scores, each plus tau times its log prior."""
    scores = torch.stack([0 * logits, logits], dim=1) + tau * torch.tensor([0.9, 0.1]).log()
    return torch.nn.functional.cross_entropy(scores, labels.long(), reduction="none")


@pytest.mark.parametrize(
    ("settings", "formula"),
    [
        ({"loss": "focal"}, lambda z, y: sigmoid_focal_loss(z, y, alpha=-1, gamma=2)),
        ({"loss": "focal", "focal_gamma": 1.5, "focal_alpha": 0.25}, lambda z, y: sigmoid_focal_loss(z, y, 0.25, 1.5)),
        ({"loss": "asl"}, asymmetric),
        (
            {"loss": "asl", "asl_gamma_positive": 1, "asl_gamma_negative": 0, "asl_margin": 0.2},
            lambda z, y: asymmetric(z, y, 1, 0, 0.2),
        ),
        ({"loss": "asl", "asl_margin": 0}, lambda z, y: asymmetric(z, y, margin=0)),
        ({"loss": "logit-adjusted"}, adjusted),
        ({"loss": "logit-adjusted", "tau": 0.5}, lambda z, y: adjusted(z, y, 0.5)),
    ],
)
def test_each_baseline_equals_its_formula_in_torch(settings, formula):
    logits, labels = np.linspace(-9, 9, 40, dtype=np.float32).repeat(2), np.resize(np.float32([0, 1]), 80)
    traced = torch.tensor(logits).double().requires_grad_()
    expected = formula(traced, torch.tensor(labels).double())
    expected.sum().backward()
    loss = AttributeLoss.of(BUILT_IN[settings["loss"]], RefitSettings(**settings), "hat", 0.1, 0.2)
    assert loss.value(logits[None], labels, 0)[0] == pytest.approx(expected.detach().numpy(), abs=1e-5)
    assert loss.gradient(logits[None], labels, 0)[0] == pytest.approx(traced.grad.numpy(), abs=1e-5)
    assert np.isfinite(loss.gradient(np.float32([[-200, -200, 200, 200]]), labels[:4], 0)).all()


class OwnFocal:
    def value(self, logits, labels, centroid, gamma=2):
        bce = np.logaddexp(0, (1 - 2 * labels) * logits)
        return (1 - np.exp(-bce)) ** gamma * bce


def test_a_sweep_gives_each_loss_its_own_parameters_and_needs_no_gradient(bank):
    grid = {"refit.loss": ["bce", "focal", "mine"], "refit.focal_gamma": [1, 3], "refit.parameters.gamma": [1, 3]}
    runs = attrbank.run_sweep(grid, bank=bank, losses={"mine": OwnFocal()})["runs"]
    points = [("bce", None, None), ("focal", 1, None), ("focal", 3, None), ("mine", None, 1), ("mine", None, 3)]
    assert [tuple(run["settings"].values()) for run in runs] == points
    _, focal_1, focal_3, own_1, own_3 = map(weight_of, runs)
    assert own_1 == pytest.approx(focal_1, abs=1e-4) and own_3 == pytest.approx(focal_3, abs=1e-4)
    assert np.abs(focal_1 - focal_3).max() > 0.05
    with pytest.raises(AttrbankError, match=r"refit\.tau has no effect"):
        attrbank.run_sweep({"refit.loss": ["bce", "focal"], "refit.tau": [1, 2]}, bank=bank)


def test_an_edit_that_balanced_batches_hide_gives_a_new_head(bank):
    class AdjustedByBatch(Bce):
        def __init__(self, tau):
            self.tau = tau

        def value(self, logits, labels, centroid):
            return super().value(logits + self.offset(labels), labels, centroid)

        def gradient(self, logits, labels, centroid):
            return super().gradient(logits + self.offset(labels), labels, centroid)

        def offset(self, labels):
            return self.tau * np.log(labels.mean() / (1 - labels.mean()))

    plain, shifted = (refit(bank, AdjustedByBatch(tau), **NATURAL) for tau in (0, 1))
    assert not shifted["reused"] and mean_accuracy(shifted) > mean_accuracy(plain) + 2
    assert refit(bank, AdjustedByBatch(0), **NATURAL)["key"] == plain["key"]


def test_a_loss_is_told_what_it_names(bank):
    told = []

    class Adjusted:
        def value(self, logits, labels, mu, attribute, rate, step, steps):
            told.append((attribute, rate, step, steps))
            return Bce().value(logits + np.log(rate / (1 - rate)), labels, mu)

    own = refit(bank, Adjusted(), **NATURAL, **{"refit.steps": 30})
    rates = dict(zip(head_of(own).meta.attributes, head_of(own).scores.rates.tolist(), strict=True))
    assert set(told) == {(name, rate, step, 30) for name, rate in rates.items() for step in range(30)}
    built_in = attrbank.run_refit(bank=bank, settings=NATURAL | {"refit.loss": "logit-adjusted", "refit.steps": 30})
    assert weight_of(own) == pytest.approx(weight_of(built_in), abs=1e-4)


def test_on_centred_features_the_bias_starts_where_its_loss_wants_it(bank):
    """The rates are 0.4 to 0.1, so a start at BCE's bias would leave logit adjustment correcting nothing."""
    adjusted = attrbank.run_refit(bank=bank, settings=NATURAL | {"refit.loss": "logit-adjusted", "refit.lr": 1e-9})
    assert head_of(adjusted).scores.logits == pytest.approx(0, abs=1e-4)
    own = refit(bank, Bce(), **NATURAL, **{"refit.lr": 1e-9})
    rates = head_of(own).scores.rates
    assert head_of(own).scores.logits[0] == pytest.approx(np.log(rates / (1 - rates)), abs=1e-4)


class MissingTerm(OwnFocal):
    def gradient(self, logits, labels, centroid):
        error = Bce().gradient(logits, labels, centroid)
        return error**3


class WrongSign(Bce):
    def gradient(self, logits, labels, centroid):
        return -super().gradient(logits, labels, centroid)


class WrongLater(Bce):
    def gradient(self, logits, labels, centroid, step):
        return super().gradient(logits, labels, centroid) / (1 + step)


class Centred:
    def value(self, logits, labels, centroid):
        return Bce().value(logits - logits.mean(axis=1, keepdims=True), labels, centroid)


def loss_of(value):
    return type("Mine", (), {"value": staticmethod(value)})()


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (MissingTerm(), "where its value has the slope"),
        (WrongSign(), "where its value has the slope"),
        (WrongLater(), "where its value has the slope"),
        (Centred(), "Give it a gradient"),
        (len, "no method value"),
        (loss_of(lambda logits, labels, centroid: logits.mean()), "not their mean"),
        (loss_of(lambda logits, labels, rate: logits), r"expected value\(logits, labels, centroid"),
        (loss_of(lambda logits, labels, centroid, gamma: logits), r"refit\.parameters\.NAME"),
    ],
)
def test_a_faulty_loss_is_refused(bank, loss, words):
    with pytest.raises(AttrbankError, match=words):
        refit(bank, loss)


def test_a_kink_and_a_gradient_that_is_meant_to_differ_pass(bank):
    class Hinge:
        def value(self, logits, labels, centroid):
            return np.maximum(0, 0.5 - (2 * labels - 1) * logits).astype(np.float32)

        def gradient(self, logits, labels, centroid):
            return (1 - 2 * labels) * (self.value(logits, labels, centroid) > 0)

    class Detached(MissingTerm):
        surrogate_gradient = True

    assert mean_accuracy(refit(bank, Hinge())) > 80 and mean_accuracy(refit(bank, Detached())) > 80
