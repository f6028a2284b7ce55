import json
from pathlib import Path

import numpy as np
import pytest

import attrbank
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads import memory, stacking
from attrbank.heads.classifiers import memory as classifier_code
from attrbank.heads.memory import MemoryIndex
from helpers import SPECIMENS, cli, head_of, sets, without_torch

MEMORY = {"refit.head": "memory"}


def people(count=900, seed=0):
    """Three images of each person, whose labels no line through the features can tell. A fifth are never in train."""
    rng = np.random.default_rng(seed)
    person = np.arange(count) // 3
    looks, labels = rng.normal(size=(count // 3, 24)), (rng.random((count // 3, 2)) < 0.3).astype(np.int8)
    split = np.where(person % 5, np.resize([0, 0, 1, 0, 0, 2], count), 2)
    features = (looks[person] + 0.2 * rng.normal(size=(count, 24))).astype(np.float32)
    return {"features": features, "labels": labels[person], "split": split, "identities": person}


def refit(name, data, **settings):
    np.savez(f"{name}.npz", **data)
    return attrbank.run_refit(bank=attrbank.import_bank(f"{name}.npz")["path"], settings=MEMORY | settings)


@pytest.mark.parametrize("kind", ["vote", "kernel"])
def test_it_recognises_people_and_says_so(kind):
    answer = refit("a", people(), **{"refit.memory": kind})
    precisions = {split: values["mAP"] for split, values in answer["metrics"]["refit"].items()}
    assert (
        precisions["test_seen"] > 95
        and precisions["test_unseen"] < 55 > answer["metrics"]["stage1"]["test_seen"]["mAP"]
    )
    assert ("kernel" in answer["blend"]) == (kind == "kernel")


def test_a_long_track_does_not_outvote_a_nearer_image():
    rng = np.random.default_rng(0)
    keys = rng.normal(size=(300, 64)).astype(np.float32)
    keys[:200] = keys[0] + 0.1 * keys[:200]
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    labels = np.resize([0, 1], 300).astype(np.int8)[:, None]
    labels[:200], labels[200] = 0, 1
    index = MemoryIndex(np.arange(300), keys, labels, np.full(1, 0.5), keys[:1], np.zeros(300, int))
    query = keys[200] + 0.9 * keys[0]
    similarity = (query / np.linalg.norm(query))[None] @ keys.T
    assert similarity.argmax() == 200
    plain, weighted = (each.views(similarity, np.arange(300), None)[0] for each in (index, index.with_csls_weights()))
    assert plain.item() < -1 and weighted.item() > 1


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_memory_of_few_images_has_a_finite_weight_for_each(count):
    keys = np.eye(count, dtype=np.float32)
    labels, cells = np.ones((count, 1), np.int8), np.zeros(count, int)
    index = MemoryIndex(np.arange(count), keys, labels, np.full(1, 0.5), keys[:1], cells)
    assert index.with_csls_weights().weights.tolist() == [1] * count


@pytest.mark.parametrize("kind", ["vote", "kernel"])
def test_no_validation_or_test_label_reaches_the_memory(kind):
    data = people()

    def tensors(name, flipped):
        labels = np.where(np.isin(data["split"], flipped)[:, None], 1 - data["labels"], data["labels"])
        return head_of(refit(name, data | {"labels": labels}, **{"refit.memory": kind})).classifier.tensors

    plain, other_test, other_val = tensors("a", []), tensors("b", [2]), tensors("c", [1, 2])
    assert len(plain["keys"]) == (data["split"] == 0).sum()
    assert all(np.array_equal(plain[name], other_test[name]) for name in plain)
    assert {name for name in plain if not np.array_equal(plain[name], other_val[name])} == {"blend", "offset"}


def test_an_image_is_not_its_own_neighbour_while_the_blend_is_fitted(monkeypatch):
    data, judged, fit = people(), [], stacking.stacking_weights
    monkeypatch.setattr(stacking, "stacking_weights", lambda *given: judged.append(given[1]) or fit(*given))
    copies = np.flatnonzero(data["split"] == 0)[:200]
    with_copies = {name: np.concatenate([values, values[copies]]) for name, values in data.items()}
    with_copies["split"][-200:] = 1
    assert refit("a", with_copies)["blend"] == pytest.approx(refit("b", data)["blend"], abs=1e-3)
    assert all(np.array_equal(labels, data["labels"][data["split"] == 1]) for labels in judged)


@pytest.mark.parametrize("kind", ["vote", "kernel"])
@pytest.mark.parametrize("exact_images", [12_000, 200])
def test_the_stored_classifier_returns_the_stored_scores_in_cells_too(exact_images, kind, monkeypatch):
    monkeypatch.setattr(memory, "EXACT_IMAGES", exact_images)
    monkeypatch.setattr(memory, "CELL_IMAGES", 100)
    data = people()
    answer = refit("a", data, **{"refit.operating_point": "best-F1", "refit.memory": kind})
    head = head_of(answer)
    held_out = np.concatenate([data["features"][data["split"] == split] for split in (1, 2)])
    logits = head.classifier.logits({"external": held_out, "pooled": held_out}, np)
    np.testing.assert_allclose(logits, head.scores.logits, atol=2e-3)
    assert ("cells" in head.classifier.tensors) == (exact_images == 200)
    assert answer["metrics"]["refit"]["test_seen"]["mAP"] > 85


@pytest.mark.parametrize("count", [30, 1100])  # by NumPy, and by LAPACK on a triangle in several blocks
def test_held_out_scores_equal_fits_without_each_group(count):
    rng = np.random.default_rng(0)
    keys, labels = rng.normal(size=(count, 5)).astype(np.float32), rng.integers(2, size=(count, 2))
    keys /= np.linalg.norm(keys, axis=1, keepdims=True)
    rows, groups = np.arange(count), rng.integers(count // 2, size=count)
    _, found = MemoryIndex(rows, keys, labels, np.full(2, 0.5), keys[:1], 0 * rows).kernel_ridge(rows, groups)
    gram = np.exp(2 * (keys.astype(float) @ keys.T - 1))
    for group in groups[:8]:
        out = groups == group
        duals = np.linalg.solve(gram[~out][:, ~out] + 0.05 * np.eye((~out).sum()), 2 * labels[~out] - 1)
        np.testing.assert_allclose(found[out], gram[out][:, ~out] @ duals, atol=2e-3)


def test_it_fits_on_a_bank_of_format_1_without_torch_and_sweeps_beside_a_linear_head():
    done = without_torch("sweep", "--bank", SPECIMENS / "1/bank", "--grid", "refit.head=linear,memory", "--json")
    linear_run, memory_run = json.loads(done.stdout)["runs"]
    assert "blend" not in linear_run and "blend" in memory_run
    assert (
        attrbank.run_refit(bank=SPECIMENS / "1/bank", settings=MEMORY, cache="alone")["metrics"]
        == memory_run["metrics"]
    )


def test_an_export_predicts_the_refits_scores_and_its_card_says_what_it_holds(quick):
    attrbank.export_model("model", from_key=quick.result["key"], with_memory=True, calibrate=False)
    scores, dataset = head_of(quick.result).scores, quick.dataset
    found = attrbank.load_model("model").predict([dataset.path(index) for index in scores.images])
    np.testing.assert_allclose(found.probabilities, sigmoid(scores.logits), atol=0.01)
    assert "features and labels of 360 training images" in Path("model/README.md").read_text("utf-8")
    page = Path(attrbank.write_report(from_key=quick.result["key"])["path"]).read_text("utf-8")
    assert page.count('class="near"><img src="data:image/') > 20


def test_a_part_of_test_that_is_the_whole_of_it_is_printed_once():
    data = people()
    answer = refit("a", data | {"identities": np.arange(900)})
    assert answer["metrics"]["refit"]["test_unseen"] == answer["metrics"]["refit"]["test"]
    for command in (["refit", "--from", answer["bank"], *sets(MEMORY)], ["evaluate", answer["key"], "--resamples", 5]):
        assert cli(*command).stdout.count("test_unseen") == 1


def test_an_image_asks_only_its_own_cell(monkeypatch):
    monkeypatch.setattr(memory, "EXACT_IMAGES", 200)
    monkeypatch.setattr(memory, "CELL_IMAGES", 100)
    data, compared, closeness = people(), [], classifier_code.closeness
    classifier, features = head_of(refit("a", data)).classifier, data["features"][data["split"] == 0]
    monkeypatch.setattr(
        classifier_code, "closeness", lambda *given: compared.append(given[0].size) or closeness(*given)
    )
    classifier.logits({"external": features, "pooled": features}, np)
    assert (
        sum(compared) == np.square(np.bincount(classifier.tensors["cells"].astype(int))).sum() < len(features) ** 2 / 2
    )
