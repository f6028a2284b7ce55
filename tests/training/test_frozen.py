import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import attrbank
from attrbank.extraction.frozen_pass import FrozenPass
from attrbank.network.factory import blank_network, describe_network
from attrbank.network.tower import Tower
from attrbank.settings.schema import ModelSettings
from helpers import SMALL_QUICK, TINY, cli, cli_json, interrupt_call, refusal, sets

QUICK = ["--dataset", "demo", "--config", "quick", *sets(SMALL_QUICK)]


@pytest.mark.slow
def test_each_image_passes_once_with_no_gradient_though_the_run_is_interrupted(quick, monkeypatch):
    passed, pooled = [], Tower.pooled

    def watched(network, pixels):
        assert not torch.is_grad_enabled() and not network.training
        passed.append(len(pixels))
        return pooled(network, pixels)

    monkeypatch.setattr(Tower, "pooled", watched)
    interrupt_call(monkeypatch, FrozenPass, "features", 2)
    cli("run", *QUICK, "--force", status=130)
    again = cli_json("run", *QUICK, "--force")
    assert sum(passed) == 600 and again["metrics"] == quick.result["metrics"]
    assert attrbank.verify_bank(bank=again["stage2"]["path"])["ok"]


def test_the_projection_uses_no_label_and_no_held_out_image(quick):
    features = quick.reader.common_features().read()[:360]
    np.testing.assert_allclose(np.cov(features.T, bias=True), np.eye(32), atol=0.01)
    assert quick.result["metrics"]["refit"]["test"]["mAP"] > quick.result["metrics"]["stage1"]["test"]["mAP"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "backbone", ["test_vit", "test_convnext", "test_efficientnet", "swin_tiny_patch4_window7_224", "vgg11"]
)
def test_stripes_of_any_family(backbone):
    settings = ModelSettings(backbone=backbone, height=128, width=64, feature_dim=2, pooling="stripes")
    network = blank_network(describe_network(settings, ["a"])).eval()
    assert network.pooled(torch.zeros(2, 128, 64, 3)).shape == (2, network.spec.pooled_dim)


def test_local_weights_stay_as_they_are(quick, trained):
    answer = cli_json("stage1", *QUICK, "--set", f"model.weights={trained.model / 'model.safetensors'}")
    ours, theirs = (load_file(Path(folder, "model.safetensors")) for folder in (answer["path"], trained.model))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs if name.startswith("backbone."))
    assert "stage2.passes=0" in refusal("run", *QUICK, "--set", "stage2.passes=1")


def test_frozen_layers_hold_their_batch_norms_and_are_named(tiny):
    settings = TINY | {"stage1.epochs": 1, "stage1.frozen_layers": 2}
    done = cli("stage1", "--dataset", "demo", *sets(settings), "--json")
    weights = load_file(Path(json.loads(done.stdout)["path"], "model.safetensors"))
    moved = {name.split(".")[1] for name, tensor in weights.items() if name.endswith("running_mean") and tensor.any()}
    assert moved == {"layer2", "layer3", "layer4", "0"}
    assert "2 of the backbone's 5 layers, up to layer1." in done.stderr and "batch norms" in done.stderr
