"""Each loss and gradient against torch's autograd on the paper's formula, written out here independently."""

import numpy as np
import pytest
import torch

from attrbank.bank.format import Quantiser
from attrbank.heads.logistic import LogisticLoss, class_weights
from attrbank.heads.refit import solver
from attrbank.heads.refit.losses import BUILT_IN, AttributeLoss
from attrbank.heads.refit.solver import Objective, Rows, Term, descend
from attrbank.network.network import goat_loss, smoothed_targets, weighted_bce

DIM, BATCH, CENTROID, STRENGTH = 6, 32, 0.4, 0.7
rng = np.random.default_rng(0)
QUANTISER = Quantiser.spanning(-rng.random(DIM), 1 + rng.random(DIM), "uint8")
PARAMETERS, STAGE1 = rng.normal(size=(2, 1, DIM + 1)).astype(np.float32)
COVARIANCE = np.cov(rng.normal(size=(DIM, 20))).astype(np.float32)


def batch(seed):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(BATCH, DIM), dtype=np.uint8), rng.integers(2, size=BATCH).astype(np.float32)


def tensors(batch):
    return torch.tensor(QUANTISER.decode(batch[0])).double(), torch.tensor(batch[1]).double()


def formula(loss, parameters, features, labels, margin=0):
    """Eq. 2's bound, which is BCE at margin 0, or its distance from the centroid."""
    bce = torch.log1p(torch.exp(-(2 * labels - 1) * (features @ parameters[:-1] + parameters[-1]) + margin))
    return bce if loss == "bce" else (bce - CENTROID).abs()


def ours(loss, **term):
    value = np.empty(1)
    objective = Objective(QUANTISER, [Term(slice(0, 1), AttributeLoss(BUILT_IN[loss], CENTROID), **term)], BATCH)
    return objective.gradient(PARAMETERS, batch(1), 0, value)[0], value[0]


@pytest.mark.parametrize("loss", ["bce", "eq4"])
@pytest.mark.parametrize("kind", ["plain", "reweighted", "isda", "isda-random", "metasaug", "translate"])
def test_refit_loss_and_gradient(loss, kind):
    features, labels = tensors(batch(1))
    parameters = torch.tensor(PARAMETERS[0]).double().requires_grad_()
    term, margin, weights = {}, 0, 1
    if kind == "reweighted":
        term, weights = {"class_weights": np.float32([0.5, 3])}, 0.5 + 2.5 * labels
    elif kind == "translate":
        frozen = torch.tensor(STAGE1[0]).double()
        (slope,) = torch.autograd.grad(formula("eq4", frozen, features.requires_grad_(), labels).sum(), features)
        features = features.detach() - STRENGTH / frozen[:-1].square().sum() * slope
        term = {"augment": solver.Translate(STAGE1[0], CENTROID, STRENGTH)}
    elif kind != "plain":
        noise = solver.random_covariance(COVARIANCE, np.random.default_rng(0))
        sigma = {"isda": COVARIANCE, "isda-random": noise, "metasaug": np.diag(np.diag(COVARIANCE))}[kind]
        margin = STRENGTH / 2 * parameters[:-1] @ torch.tensor(sigma).double() @ parameters[:-1]
        diagonal = solver.MetaSAug(np.diag(sigma), STRENGTH, np.ones(1), None)
        term = {"augment": diagonal if kind == "metasaug" else solver.Isda(sigma, STRENGTH)}
    expected = (weights * formula(loss, parameters, features, labels, margin)).mean()
    expected.backward()
    gradient, value = ours(loss, **term)
    assert value == pytest.approx(expected.item(), rel=1e-5)
    assert gradient == pytest.approx(parameters.grad.numpy(), abs=1e-5)


@pytest.mark.parametrize("loss", ["bce", "eq4"])
def test_metasaug_follows_the_meta_gradient(loss):
    lr, variances = 0.3, torch.tensor(np.diag(COVARIANCE)).double().requires_grad_()
    parameters = torch.tensor(PARAMETERS[0]).double().requires_grad_()
    margin = STRENGTH / 2 * (variances * parameters[:-1] ** 2).sum()
    (step,) = torch.autograd.grad(
        formula(loss, parameters, *tensors(batch(1)), margin).mean(), parameters, create_graph=True
    )
    formula("bce", parameters - lr * step, *tensors(batch(2))).mean().backward()

    found = []

    class Recording(solver.MetaSAug):
        def meta_gradient(self, *arguments):
            found.append(super().meta_gradient(*arguments))
            return found[-1]

    learner = Recording(np.diag(COVARIANCE), STRENGTH, np.array([lr]), iter([Rows(QUANTISER, BATCH).load(batch(2))]))
    ours(loss, augment=learner)
    assert found[0][0] == pytest.approx(variances.grad.numpy(), abs=1e-6)
    assert (np.sign(learner.covariance[0] - np.diag(COVARIANCE)) == -np.sign(found[0][0])).all()


@pytest.mark.parametrize("strength", [0.001, 0.1, 2.0])
def test_isda_bounds_the_expected_bce(strength):
    features, labels = tensors(batch(1))
    noise = np.random.default_rng(3).multivariate_normal(np.zeros(DIM), strength * COVARIANCE, (4000, BATCH))
    samples = formula("bce", torch.tensor(PARAMETERS[0]).double(), features + torch.tensor(noise), labels).mean(dim=1)
    error, bound = 4 * samples.std().item() / 4000**0.5, ours("bce", augment=solver.Isda(COVARIANCE, strength))[1]
    assert samples.mean().item() - error <= bound
    assert strength > 0.001 or bound == pytest.approx(
        samples.mean().item(), abs=0.005
    )  # and it is tight for small noise


def test_descent_equals_torchs_adam_under_a_cosine_schedule():
    batches, parameters = [batch(seed) for seed in range(30)], np.zeros((1, DIM + 1), np.float32)
    objective = Objective(QUANTISER, [Term(slice(0, 1), AttributeLoss(BUILT_IN["bce"], 0))], BATCH)
    descend(objective, parameters, batches, 30, np.array([0.05]), np.array([0.1]))
    weight, bias = (torch.zeros(size, dtype=torch.double, requires_grad=True) for size in (DIM, 1))
    optimiser = torch.optim.Adam([{"params": [weight], "weight_decay": 0.1}, {"params": [bias]}], 0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 30)
    for each in batches:
        optimiser.zero_grad()
        formula("bce", torch.cat([weight, bias]), *tensors(each)).mean().backward()
        optimiser.step()
        schedule.step()
    assert parameters[0] == pytest.approx(torch.cat([weight, bias]).detach().numpy(), abs=1e-5)


RATES = np.array([0.02, 0.3, 0.8])
LABELS = torch.tensor(rng.integers(-1, 2, size=(20, 3)))
LOGITS = torch.tensor(rng.normal(size=(20, 3)), dtype=torch.float32, requires_grad=True)


def written_out(positive, negative):
    probability = torch.sigmoid(LOGITS)
    return -(
        torch.tensor(positive) * (LABELS == 1) * probability.log()
        + torch.tensor(negative) * (LABELS == 0) * (1 - probability).log()
    )


def assert_same_loss(found, expected):
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(loss, LOGITS)[0] for loss in (found, expected)]
    torch.testing.assert_close(*gradients)
    assert not gradients[0][LABELS < 0].any()


@pytest.mark.parametrize(
    ("kind", "options", "positive", "negative"),
    [
        ("none", {}, 1.0, 1.0),
        ("li", {}, np.exp(1 - RATES), np.exp(RATES)),
        ("li", {"gamma": 0.3}, np.exp(1 - (0.3 * (RATES - 0.5) + 0.5)), np.exp(0.3 * (RATES - 0.5) + 0.5)),
        ("li", {"gamma": 0}, np.exp(0.5), np.exp(0.5)),
        ("tan", {}, np.sqrt(1 / (2 * RATES)), np.sqrt(1 / (2 * (1 - RATES)))),
        ("disalign", {}, 2 * (1 - RATES), 2 * RATES),
        ("disalign", {"rho": 2}, 2 / (1 + (RATES / (1 - RATES)) ** 2), 2 / (1 + ((1 - RATES) / RATES) ** 2)),
    ],
)
def test_stage1_losses(kind, options, positive, negative):
    weights, targets = class_weights(kind, RATES, **options), smoothed_targets(RATES, 0)
    found = weighted_bce(LOGITS, LABELS, torch.from_numpy(weights), torch.from_numpy(targets))
    assert_same_loss(found, written_out(positive, negative).sum() / 20)


def test_goat_loss_is_eq4():
    centroids = torch.tensor([[0.1, 0.9], [0.3, 0.5], [0.7, 0.2]])
    distances = (written_out(1.0, 1.0) - centroids[torch.arange(3), LABELS.clamp(min=0)]).abs()
    assert_same_loss(goat_loss(LOGITS, LABELS, centroids), distances[LABELS >= 0].sum() / 20)


@pytest.mark.parametrize("balanced", [False, True])
def test_logistic_loss(balanced):
    features = np.random.default_rng(4).normal(size=(20, DIM))
    parameters = torch.tensor(np.random.default_rng(5).normal(size=(3, DIM + 1)), requires_grad=True)
    expected = 0
    for own, labels in zip(parameters, LABELS.T, strict=True):
        losses = formula("bce", own, torch.tensor(features), labels)
        expected += (
            (losses[labels == 0].mean() + losses[labels == 1].mean()) / 2 if balanced else losses[labels >= 0].mean()
        )
    expected.backward()
    loss = LogisticLoss(features, LABELS.numpy(), balanced)
    logits = loss.logits(parameters.detach().numpy())
    assert loss.value(logits) == pytest.approx(expected.item())
    assert loss.gradient(logits) == pytest.approx(parameters.grad.numpy())
