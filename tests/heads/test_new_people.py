"""What serves people that training lacks: the blend head, frames that count for less, and whom choices are made on."""

import numpy as np
import pytest

import attrbank
from attrbank.core.labels import draw_by_chance, frame_weights
from attrbank.heads import ridge
from helpers import head_of, reader_of, sampler, separable


def imported(name="features.npz", **arrays):
    np.savez(name, **arrays)
    return attrbank.import_bank(name, settings={"data.coding": "0/1/-1"})["path"]


@pytest.mark.parametrize("count", [45, 300])  # fewer images than features, and more
def test_the_blends_ridge_solves_each_attribute_on_its_known_labels(count):
    data = separable(count, dim=30)
    data["labels"][:, 1] = np.resize([-1, 0, -1, 1], count)
    path = imported(**data)
    bank, answer = reader_of(path), attrbank.run_refit(bank=path, settings={"refit.head": "blend"})
    features, train = bank.shared("pooled").read().astype(float), bank.split == 0
    spread = features[train].std(axis=0) * 30**0.5
    design = np.column_stack([(features - features[train].mean(axis=0)) / spread, np.ones(count)])
    found = head_of(answer).tensors["pooled_weight"] * spread / answer["blend"]["ridge"]
    for attribute in (0, 1):
        rows = train & (bank.labels[:, attribute] >= 0)
        labels = bank.labels[rows, attribute]
        targets = (labels - labels.mean()) / labels.std()
        expected = np.linalg.solve(design[rows].T @ design[rows] + ridge.PENALTY * np.eye(31), design[rows].T @ targets)
        assert np.allclose(found[attribute], expected[:-1], atol=2e-3)


@pytest.mark.slow
def test_the_blend_holds_nothing_for_each_training_image(queried):
    head = head_of(queried.result)
    assert head.meta.kind == "blend"
    assert {len(tensor) for tensor in head.tensors.values()} == {len(head.meta.attributes)}


def test_a_persons_frames_count_for_the_root_of_their_number():
    assert frame_weights(np.array([7, 7, 7, 7, 2, -1, -2]), 7, 0.5).tolist() == [0.5] * 4 + [1] * 3
    chances = np.repeat([0.1, 1], 2000)
    drawn = draw_by_chance(chances, 1100, np.random.default_rng(0))
    assert len(set(drawn)) == 1100 and 70 < (drawn < 2000).sum() < 130


def test_a_refit_draws_a_crowded_person_less_often():
    data = separable(1000)
    bank = reader_of(imported(**data, identities=np.where(np.arange(1000) < 500, 0, np.arange(1000))))

    def share_of_the_crowded(discount):
        drawn = np.concatenate(list(sampler(bank, steps=20, frame_discount=discount).indices()))
        images = np.concatenate([bank.row_images(0, label) for label in (0, 1)])[drawn]
        return (bank.identities[images] == bank.identities[0]).mean()

    assert share_of_the_crowded(0) == pytest.approx(0.5, abs=0.05)
    assert share_of_the_crowded(0.5) == pytest.approx(300**0.5 / (300**0.5 + 300), abs=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("head", ["linear", "memory", "blend"])
def test_choices_ignore_the_people_that_train_has_unless_told(head):
    data = separable(2000)
    identities = np.where(np.arange(2000) < 1000, np.arange(2000) // 5, np.arange(2000))
    is_seen = (data["split"] == 1) & (np.arange(2000) < 1000)
    flipped = data | {"labels": np.where(is_seen[:, None], 1 - data["labels"], data["labels"])}
    banks = [imported(f"{n}.npz", **each, identities=identities) for n, each in enumerate((data, flipped))]
    for choose_on in ("unseen", "all"):
        settings = {"refit.head": head, "refit.operating_point": "best-F1", "refit.choose_on": choose_on}
        answers = [attrbank.run_refit(bank=bank, settings=settings, workers=1) for bank in banks]
        assert answers[0]["chosen"]["on"] == choose_on
        assert np.allclose(*(head_of(answer).scores.logits for answer in answers)) == (choose_on == "unseen")


def test_too_few_unseen_people_leave_the_choice_to_all():
    bank = imported(
        **separable(1000), identities=np.where(np.arange(1000) < 900, np.arange(1000) // 5, np.arange(1000))
    )
    assert attrbank.run_refit(bank=bank, settings={"refit.operating_point": "best-F1"})["chosen"]["on"] == "all"
