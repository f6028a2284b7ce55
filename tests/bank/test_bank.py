import shutil

import dask.array
import numpy as np
import pytest
import torch
import zarr
from scipy.stats import chisquare

import attrbank
from attrbank import AttrbankError
from attrbank.bank import format as arrays
from attrbank.bank.format import Quantiser
from attrbank.bank.plan import plan_views, planned_bytes
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import SIDES, TRAIN
from attrbank.data.images import resized
from attrbank.network.factory import load_network
from attrbank.settings.schema import Stage2Settings
from attrbank.settings.values import to_settings
from attrbank.store.result import Result, write_manifest
from helpers import cli, cli_json, reader_of, sampler


def test_every_row_is_a_training_image_on_the_side_of_its_label(trained):
    bank, dataset = trained.reader, trained.dataset
    for attribute, label in np.ndindex(len(dataset.attributes), 2):
        images, steps = (bank.read(f"attributes/{attribute}/{SIDES[label]}_{name}") for name in ("image", "step"))
        expected = np.flatnonzero((dataset.split == TRAIN) & (dataset.labels[:, attribute] == label))
        assert images[steps == -1].tolist() == expected.tolist()
        assert sorted(images[steps >= 0]) == expected.repeat(2).tolist()
        assert (np.diff(steps) >= 0).all() and len(bank.side(attribute, label)) == len(images)


@pytest.mark.slow
def test_rows_are_the_features_of_their_images(tiny):
    """With no flip, crop or step, even the augmented rows must equal the network's features of the recorded image."""
    still = {
        "stage1.flip": False,
        "stage1.pad": 0,
        "stage1.epochs": 1,
        "stage2.method": "control",
        "stage2.max_rows": 90,
    }
    result = attrbank.run_all(**tiny.with_settings(still))
    bank, network, dataset = (
        reader_of(result["stage2"]["path"]),
        load_network(Result.open(result["stage1"]["path"])),
        tiny.dataset,
    )
    with torch.no_grad():
        pooled = network.pooled(
            torch.from_numpy(np.stack([resized(dataset.image(index), 32, 16) for index in range(600)]))
        )
        features, logits = network.features(pooled).numpy(), network.logits(network.features(pooled)).numpy()
    for attribute, label in np.ndindex(len(dataset.attributes), 2):
        rows = attrbank.open_bank(bank.result.location).features(dataset.attributes[attribute], SIDES[label])
        expected = features[bank.read(f"attributes/{attribute}/{SIDES[label]}_image"), attribute]
        assert (
            rows.dtype == np.float32 and (np.abs(rows - expected) <= bank.quantiser(attribute).scale / 2 + 1e-4).all()
        )
    assert max(side.augmented for pair in bank.meta.rows for side in pair) == 90
    assert bank.read("stage1/logits") == pytest.approx(logits, abs=1e-4)
    assert bank.read("images/pooled") == pytest.approx(pooled.numpy(), rel=1e-3, abs=1e-4)
    losses = np.logaddexp(0, logits * (1 - 2 * dataset.labels))[:360]
    assert bank.read("stage1/centroid") == pytest.approx(losses.mean(axis=0), abs=1e-5)
    assert bank.read("stage1/label_centroid")[1, 1] == pytest.approx(
        losses[dataset.labels[:360, 1] == 1, 1].mean(), abs=1e-5
    )


def test_a_cap_chooses_over_all_passes_and_unknown_labels_get_no_row():
    labels = np.resize(np.int8([0] * 8 + [1, -1]), (1000, 1))
    plan = plan_views(labels, np.zeros(1000, np.int8), Stage2Settings(passes=4, max_rows=800))
    kept = labels[plan.view_images[plan.kept[0]], 0]
    assert [(kept == label).sum() for label in (0, 1, -1)] == [800, 400, 0]
    assert plan.kept[0].reshape(4, -1).sum(axis=1) == pytest.approx([300] * 4, abs=45)


def test_the_disk_plan_bounds_the_arrays(trained):
    bank, dataset = trained.reader, trained.dataset
    planned, _ = planned_bytes(dataset.labels, dataset.split, to_settings(bank.result.manifest.settings).stage2, 16, 96)
    stored = sum(entry.size for name, entry in bank.result.manifest.files.items() if "/c/" in name)
    assert planned / 3 < stored < planned


@pytest.mark.slow
def test_plain_zarr_and_dask_read_what_we_read(tiny, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 3000)
    whole_chunks = reader_of(shutil.copytree(tiny.bank, "before"))
    path = attrbank.run_stage2(**tiny.options, force=True)["path"]
    bank, group = reader_of(path), zarr.open_group(path, mode="r")
    names = [name.removesuffix("/zarr.json") for name in bank.result.manifest.files if name.endswith("/zarr.json")]
    stored = [name for name in names if isinstance(group[name], zarr.Array)]
    assert len(stored) > 7 * 12 and group["attributes/0/negative"].nchunks > 3
    assert len(whole_chunks.side(0, 0)) == whole_chunks.side(0, 0).chunk_rows
    for name in stored:
        assert bank.array(name).read().tolist() == group[name][:].tolist() == whole_chunks.array(name).read().tolist()
    assert np.array_equal(dask.array.from_zarr(path, "attributes/0/negative").compute(), bank.side(0, 0).read())
    whole = list(sampler(bank, steps=40).batches())
    for budget in (1, 70_000):
        for (codes, labels), (expected, sides) in zip(
            sampler(bank, budget=budget, steps=40).batches(), whole, strict=True
        ):
            assert np.array_equal(codes, expected) and np.array_equal(labels, sides)


def test_values_outside_the_range_are_clipped_and_counted():
    quantiser = Quantiser.spanning(np.float32([-1, 5]), np.float32([1, 5]), "uint8")
    codes, clipped = quantiser.encode(np.float32([[-3, 5], [2, 6], [1, 5]]))
    assert quantiser.decode(codes) == pytest.approx(np.float32([[-1, 5], [1, 5], [1, 5]])) and clipped == 3


def test_a_float16_bank_gives_the_same_figures(tiny):
    halves = attrbank.run_all(**tiny.with_settings({"stage2.dtype": "float16"}))
    assert reader_of(halves["stage2"]["path"]).side(0, 0).dtype == np.float16
    assert halves["metrics"]["refit"]["test"]["mAP"] == pytest.approx(
        tiny.result["metrics"]["refit"]["test"]["mAP"], abs=1
    )


def test_draws_are_half_and_half_and_uniform_within_a_side(trained):
    drawing = sampler(trained.reader, steps=1000)
    negatives, positives = drawing.counts
    counts = np.bincount(np.concatenate(list(drawing.indices())), minlength=negatives + positives)
    assert negatives > 5 * positives and counts.sum() == 256_000
    assert chisquare([counts[:negatives].sum(), counts[negatives:].sum()]).pvalue > 0.01
    for side in (counts[:negatives], counts[negatives:]):
        assert 0.001 < chisquare(side).pvalue < 0.999  # too even would mean draws without replacement


def test_views_of_a_bank(trained):
    bank = trained.reader
    steps = bank.read("attributes/0/negative_step")
    views = [
        ({}, {0, 1, 2, 3}),
        ({"rows": "plain"}, {-1}),
        ({"max_step": 1}, {0, 1}),
        ({"rows": "all", "max_step": 0}, {-1, 0}),
    ]
    for view, expected in views:
        assert sampler(bank, **view).rows[0].tolist() == np.flatnonzero(np.isin(steps, list(expected))).tolist()
    assert sampler(bank, max_rows=7).counts == [7, 7]
    for view, share in [({"positive_share": 0.8}, 0.8), ({"sampling": "natural"}, bank.read("stage1/rate")[0])]:
        assert np.mean([labels for _, labels in sampler(bank, **view).batches()]) == pytest.approx(share, abs=0.01)


def test_public_batches_hold_rows_of_their_side(trained):
    bank = attrbank.open_bank(trained.bank)
    positives = {row.tobytes() for row in bank.features("hat", "positive")}
    batches = list(bank.batches("hat", steps=3, batch_size=50))
    assert [features.shape for features, _ in batches] == [(50, 16)] * 3
    assert all([row.tobytes() in positives for row in features] == labels.tolist() for features, labels in batches)
    with pytest.raises(AttrbankError, match="Did you mean hat"):
        bank.features("Hats", "positive")


def test_verify_names_every_damaged_file_and_broken_invariant(tiny):
    (tiny.bank / "attributes/.DS_Store").write_text("stray")
    assert cli_json("bank", "verify", "--bank", tiny.bank)["ok"]
    images = tiny.reader.read("attributes/2/positive_image")
    ArrayWriter(tiny.bank, compress=False).array("attributes/2/positive_image", np.full_like(images, 599))
    (tiny.bank / "images/name/c/0").unlink()
    assert [problem.split()[0] for problem in attrbank.verify_bank(bank=tiny.bank)["problems"]] == [
        "attributes/2/positive_image/c/0",
        "images/name/c/0",
    ]
    write_manifest(tiny.bank, tiny.reader.result.manifest)  # as a faulty writer would
    assert attrbank.verify_bank(bank=tiny.bank)["problems"] == ["images/name/c/0 is missing"]
    ArrayWriter(tiny.bank).array("images/name", np.array(tiny.dataset.images, object))
    write_manifest(tiny.bank, tiny.reader.result.manifest)
    text = cli("bank", "verify", "--bank", tiny.bank, status=1).stdout
    assert "attributes/2/positive holds a row that is no training image" in text and "attrbank stage2" in text


def test_bank_info(trained):
    info = cli_json("bank", "info", "--bank", trained.bank)
    positives = int(trained.dataset.labels[:360, 0].sum())
    assert info["splits"] == {"train": 360, "val": 90, "test": 150}
    assert info["attributes"]["hat"]["positive"] == {"plain": positives, "augmented": 2 * positives}
    assert "360 train" in cli("bank", "info", "--dataset", "demo", "--cache", trained.cache).stdout
