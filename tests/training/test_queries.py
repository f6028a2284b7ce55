import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import attrbank
from attrbank.bank.features import Features
from attrbank.core.messages import AttrbankError
from attrbank.heads import queries
from attrbank.heads.logistic import Standardiser
from attrbank.heads.patches import PatchFile
from attrbank.network.factory import load_tower
from attrbank.store.result import Result
from helpers import dataset_of, digest_of, reader_of, sets, siglip_options, without_torch

RNG = np.random.default_rng(0)


def features_of(siglip):
    (folder,) = (siglip.cache / "features").glob("[0-9a-f]*")
    dataset = dataset_of(**siglip_options(siglip.cache))
    return Features([Result.open(folder)], dataset.row_digests()), dataset


def test_gradients_and_steps_are_torchs():
    patches, labels = RNG.normal(size=(5, 6, 4)), RNG.integers(-1, 2, size=(5, 3))
    ours = {name: RNG.normal(size=each.shape) for name, each in queries.blank_queries(np.zeros(3), 6, 4).items()}
    theirs = {name: torch.tensor(values, requires_grad=True) for name, values in ours.items()}
    optimiser = queries.AdamW(dict.fromkeys(ours, 0.1), dict.fromkeys(ours, 0.5))
    reference = torch.optim.AdamW(theirs.values(), 0.1, weight_decay=0.5)
    for _ in range(3):
        attended = queries.attend(ours, patches)
        optimiser.step(ours, queries.gradients(attended, patches, queries.bce_and_slopes(attended.logits, labels)[1]))
        weights = (torch.tensor(patches) @ theirs["queries"].T + theirs["place_bias"].T).softmax(dim=1)
        logits = (weights.transpose(1, 2) @ torch.tensor(patches) * theirs["weight"]).sum(dim=2) + theirs["bias"]
        losses = torch.nn.functional.binary_cross_entropy_with_logits(
            logits, torch.tensor(labels == 1).double(), reduction="none"
        )
        reference.zero_grad()
        losses[torch.tensor(labels >= 0)].sum().backward()
        reference.step()
    for name, values in ours.items():
        assert np.allclose(values, theirs[name].detach(), atol=1e-6), name


def test_stored_patches_are_the_towers_in_any_order(queried):
    features, dataset = features_of(queried)
    rows = np.array([599, 3, 3, 250])
    file = PatchFile.write(Path("patches"), features, np.arange(len(dataset)))
    found = file.read(rows, Standardiser(np.float32(0), np.float32(1)))
    pixels = torch.tensor(np.stack([np.asarray(dataset.image(row)) for row in rows]))
    with torch.no_grad():
        expected = load_tower(features.result).pooled_and_patches(pixels)[1].flatten(1, 2).numpy()
    assert np.abs(found - expected).max() <= np.ptp(expected, axis=1).max() / 500


@pytest.mark.slow
def test_each_heat_map_peaks_on_the_part_that_carries_its_attribute():
    # The rows of patches, of 16 pixels each, that the synthetic person's parts overlap.
    parts = {"hat": {0}, "long_hair": {0, 1}, "glasses": {0, 1}, "red_top": {1, 2}, "short_sleeves": {2}}
    parts |= {"stripes": {1, 2}, "scarf": {1}, "skirt": {3, 4}, "shorts": {4, 5}, "boots": {4, 5}}
    parts |= {"backpack": {1, 2}, "handbag": {3}}
    options = siglip_options("cache", **{"data.demo_images": 1500, "stage1.epochs": 20})
    attrbank.run_stage1(**options)
    bank = reader_of(attrbank.run_stage2(**options)["path"])
    maps = bank.array("images/heat_maps").take(bank.held_out)
    assert sorted(parts) == sorted(bank.meta.attributes)
    for name, rows in parts.items():
        mean = maps[bank.labels[bank.held_out, bank.index(name)] == 1, bank.index(name)].mean(axis=0)
        assert np.unravel_index(mean.argmax(), mean.shape)[0] in rows, name


def test_the_banks_rows_give_stage_1s_logits(queried):
    bank = queried.reader
    for attribute in range(len(bank.meta.attributes)):
        features = bank.quantiser(attribute).decode(bank.held_out_codes(attribute).read())
        logits = features @ bank.stage1_weight[attribute] + bank.stage1_bias[attribute]
        assert np.abs(logits - bank.stage1_logits[bank.held_out, attribute]).mean() < 0.02
    assert attrbank.verify_bank(bank=queried.bank)["ok"]
    assert queried.result["metrics"]["refit"]["test"]["mAP"] > queried.result["metrics"]["stage1"]["test"]["mAP"] > 35


@pytest.mark.slow
def test_all_after_the_frozen_pass_needs_no_torch(siglip):
    options = siglip_options(siglip.cache, **{"stage1.seed": 0, "stage1.epochs": 2, "stage2.passes": 1})
    for command in ("run", "audit"):
        done = without_torch(
            command, "--dataset", "demo", "--config", "siglip", "--cache", siglip.cache, *sets(options["settings"])
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_goat_moves_the_queries_towards_the_centroid_and_the_control_does_not(siglip):
    distances = {}
    for method in ("goat", "control"):
        settings = {"stage2.passes": 2, "stage2.method": method, "stage2.lr": 0.01, "stage2.batch_size": 36}
        bank = reader_of(attrbank.run_stage2(**siglip_options(siglip.cache, **settings))["path"])
        codes, images, steps = bank.side(0, 0).read(), bank.row_images(0, 0), bank.row_steps(0, 0)
        plain = codes[np.searchsorted(images[steps < 0], images)]
        moved = np.abs(codes.astype(int) - plain).max(axis=1) > 1
        assert not moved[steps <= 0].any()
        assert moved[steps > 3].mean() > 0.5 if method == "goat" else not moved.any()
        logits = bank.quantiser(0).decode(codes[steps > 9]) @ bank.stage1_weight[0] + bank.stage1_bias[0]
        distances[method] = np.abs(np.logaddexp(0, logits) - bank.read("stage1/label_centroid")[0, 0]).mean()
    assert distances["goat"] < distances["control"]


@pytest.mark.slow
def test_a_model_makes_its_features_again_and_gets_the_same_bank(siglip):
    shutil.rmtree(siglip.cache / "features")
    again = attrbank.run_stage2(**siglip_options(siglip.cache), force=True)
    assert digest_of(again) == digest_of(siglip.result["stage2"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"stage1.augment": "mixup"}, "has no stage1.augment"),
        ({"model.pooling": "backbone"}, "needs model.pooling=stripes"),
        ({"model.members": "quick,cpu"}, "go together"),
    ],
)
def test_settings_that_queries_cannot_follow_are_refused(setting, message):
    with pytest.raises(AttrbankError, match=message):
        attrbank.run_stage1(**siglip_options("cache", **setting))
