from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import attrbank
from attrbank import AttrbankError
from attrbank.extraction import goat as extraction
from attrbank.extraction.goat import GoatNetwork
from attrbank.extraction.sources import Projection
from attrbank.network.batches import flip_and_crop
from attrbank.network.device import accelerated
from attrbank.network.factory import blank_network, describe_network, load_network, save_network
from attrbank.settings.schema import ModelSettings, RunSettings, Settings
from attrbank.settings.values import flatten, to_settings
from attrbank.store.cache import Cache
from attrbank.store.keys import draft_manifest
from attrbank.store.result import Inputs, Result
from attrbank.training import augment, feasibility, fit
from attrbank.training.checkpoint import start_from
from helpers import (
    SMALL_NETWORK,
    TINY,
    cli,
    cli_json,
    digest_of,
    interrupt_call,
    labelled_folder,
    reader_of,
    refusal,
    sets,
)

PIXELS = np.random.default_rng(0).integers(256, size=(8, 32, 16, 3), dtype=np.uint8)


def walk(goat_network, **settings):
    """Three steps on one batch, with no flip or crop."""
    settings = to_settings(
        {"stage1.flip": False, "stage1.pad": 0, "stage2.batch_size": 8, "stage2.lr": 1e-3} | flatten(settings)
    )
    labels = np.random.default_rng(1).integers(2, size=(24, 12))
    centroids = np.full((12, 2), 0.2, np.float32)
    return list(
        goat_network.trajectory(PIXELS, np.tile(np.arange(8), 3), labels, centroids, settings, np.random.default_rng(0))
    )


def test_a_trajectory_starts_at_stage1_moves_and_comes_back(trained):
    network = load_network(Result.open(trained.model))
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    stage1 = network.features(network.pooled(torch.from_numpy(PIXELS))).detach()
    seen = []
    network.projection.register_forward_hook(lambda *_: seen.append((network.weight.clone(), network.bias.clone())))
    goat_network = GoatNetwork(network)
    first, second, third = walk(goat_network)
    assert torch.equal(first, stage1)
    assert not torch.allclose(second, first) and not torch.allclose(third, second)
    assert len(seen) == 3
    assert all(torch.equal(weight, before["weight"]) and torch.equal(bias, before["bias"]) for weight, bias in seen)
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.state_dict().items())
    assert torch.equal(walk(goat_network)[2], third)  # so no optimiser state was carried over


def test_the_control_takes_no_step_and_dropout_varies_it(trained):
    goat_network = GoatNetwork(load_network(Result.open(trained.model)))
    first, _, third = walk(goat_network, stage2={"method": "control"})
    assert torch.equal(first, third)
    first, _, third = walk(goat_network, stage2={"method": "control", "dropout": 0.2})
    assert not torch.allclose(first, third)


def test_the_control_has_goats_rows_and_views(tiny):
    goat, control = (
        tiny.reader,
        reader_of(attrbank.run_stage2(**tiny.with_settings({"stage2.method": "control"}))["path"]),
    )
    steps = goat.read("attributes/0/negative_step")
    assert np.array_equal(goat.read("attributes/0/negative_image"), control.read("attributes/0/negative_image"))
    ours, theirs = (bank.side(0, 0).read().astype(int) for bank in (goat, control))
    assert np.abs(ours - theirs)[steps <= 0].max() <= 1 < np.abs(ours - theirs)[steps > 0].max()


def test_flip_and_crop_are_shifts_and_mirrors():
    views = flip_and_crop(torch.from_numpy(PIXELS[:1].repeat(400, axis=0)), True, 1, np.random.default_rng(0)).numpy()
    padded = np.pad(PIXELS[0], ((1, 1), (1, 1), (0, 0)))
    expected = {padded[y : y + 32, x : x + 16][:, ::step].tobytes() for y, x in np.ndindex(3, 3) for step in (1, -1)}
    assert {view.tobytes() for view in views} == expected


def test_image_augmentations():
    pixels = torch.full((8, 32, 16, 3), 7, dtype=torch.uint8)
    assert ((augment.per_image(pixels, "cutout") == augment.GREY).sum(dim=(1, 2, 3)) == 8 * 8 * 3).all()
    assert not torch.equal(augment.per_image(torch.from_numpy(PIXELS), "autoaugment"), torch.from_numpy(PIXELS))
    numbers = torch.arange(8.0)
    mixed, targets = augment.mixup(numbers, numbers, np.random.default_rng(5))
    torch.testing.assert_close(mixed, sum(share * labels for share, labels in targets))
    assert not torch.equal(mixed, numbers)


@pytest.mark.parametrize(
    ("backbone", "projection"),
    [
        ("resnet10t", "bn-relu"),
        ("convnext_atto", "linear"),
        ("test_vit", "bn-relu"),
        ("mobilenetv3_small_050", "linear"),
    ],
)
def test_backbone_contract(backbone, projection):
    settings = ModelSettings(backbone=backbone, height=64, width=32, feature_dim=5, projection=projection)
    network = accelerated(blank_network(describe_network(settings, ["a", "b"])), torch.device("cpu"), RunSettings())
    pixels = torch.rand(3, 64, 32, 3) * 255
    assert network(pixels).shape == (3, 2)
    pooled, maps = network.eval().pooled_and_maps(pixels, [-1])
    torch.testing.assert_close(pooled, network.pooled(pixels))
    assert maps[-1].shape[2] == 2 * maps[-1].shape[3]
    draft = draft_manifest("stage1", Settings(), Inputs())
    model, _ = Cache(Path("cache")).produce(draft, lambda output, _: save_network(network, output))
    without_torch = np.stack([Projection(model).features(k, pooled.detach().numpy()) for k in range(2)], axis=1)
    torch.testing.assert_close(torch.from_numpy(without_torch), network.features(pooled))


@pytest.mark.slow
def test_stage1_resumes_to_the_same_weights(tiny, monkeypatch):
    command = ["stage1", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY), "--force"]
    steps = interrupt_call(monkeypatch, fit.Trainer, "step", 2 * 11 + 3)
    assert "Finished work is kept" in cli(*command, status=130).stderr
    assert [row["stage"] for row in attrbank.cache_status(tiny.cache)["unfinished"]] == ["stage1"]
    assert digest_of(cli_json(*command)) == digest_of(tiny.result["stage1"])
    assert len(steps) == 4 * 11 + 3


def test_stage2_resumes_to_the_same_bank(tiny, monkeypatch):
    trajectories = interrupt_call(monkeypatch, extraction.GoatNetwork, "trajectory", 4)
    with pytest.raises(KeyboardInterrupt):
        attrbank.run_stage2(**tiny.options, force=True)
    assert digest_of(attrbank.run_stage2(**tiny.options, force=True)) == digest_of(tiny.result["stage2"])
    assert len(trajectories) == 6 + 1 and np.array_equal(trajectories[3][2], trajectories[4][2])


@pytest.mark.parametrize("stage", ["stage1", "stage2"])
def test_a_non_finite_loss_stops_the_run(tiny, stage):
    message = refusal(stage, "--dataset", "demo", "--cache", tiny.cache, *sets(TINY | {f"{stage}.lr": 1e30}))
    assert "The loss became" in message and f"Lower {stage}.lr" in message


def test_unreadable_images_are_named_before_training(tiny, monkeypatch):
    monkeypatch.delattr(fit, "Trainer")
    tiny.dataset.path(3).write_bytes(b"not a picture")
    tiny.dataset.path(9).write_bytes(tiny.dataset.path(9).read_bytes()[:700])
    with pytest.raises(
        AttrbankError, match=r"(?s)2 images cannot be read.*00003.jpg: not an image.*00009.jpg: .*truncated"
    ):
        attrbank.run_stage1(**tiny.options)


@pytest.mark.slow
def test_a_heavy_recipe_on_a_cpu_says_how_long_it_takes(tiny, monkeypatch):
    interrupt_call(monkeypatch, fit, "pretrained_network", 1)
    heavy = {
        "data.demo_images": 600,
        "model.backbone": "resnet18",
        "model.height": 256,
        "model.width": 192,
        "run.device": "cpu",
    }
    message = cli("stage1", "--dataset", "demo", "--cache", tiny.cache, *sets(heavy), status=130).stderr
    assert "would take about" in message and "CONFIG=siglip" in message


@pytest.mark.slow
def test_a_run_of_over_a_day_needs_a_named_recipe(monkeypatch):
    labelled_folder(Path("shop"))
    interrupt_call(monkeypatch, fit, "pretrained_network", 1)
    monkeypatch.setattr(feasibility, "_seconds_per_image", lambda _: 150)
    options = ["run", "--dataset", "shop", "--set", "run.device=cpu"]
    message = refusal(*options)
    assert all(recipe in message for recipe in ("--config quick", "cpu-best", "paper"))
    assert "would take about" in cli(*options, "--config", "paper", status=130).stderr


@pytest.mark.parametrize("command", [["data", "check"], ["stage1"]])
@pytest.mark.parametrize("recipe", ["quick", "cpu-best"])
def test_a_size_that_drops_the_images_edge_is_refused(command, recipe):
    labelled_folder(Path("shop"))
    size = sets({"model.height": 128, "model.width": 64, "model.pretrained": False})
    assert "model.width to 126 and 70" in refusal(*command, "--dataset", "shop", "--config", recipe, *size)


def test_every_run_names_its_device_and_precision_and_an_unusable_card(monkeypatch, exported):
    labelled_folder(Path("shop"))
    Path("nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    options = ["--dataset", "shop", *sets(SMALL_NETWORK)]
    for words in (["stage1", *options], ["stage2", *options], ["predict", exported, "shop/images/0.png"]):
        message = cli(*words).stderr
        assert "cpu, in float32" in message and "NVIDIA card" in message and "CUDA 13" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.backbone": "resnet81"}, "Did you mean resnet18"),
        ({"model.backbone": "resnet18.nothing"}, "resnet18.a1_in1k"),
        ({"model.weights": "absent.safetensors"}, "no such file"),
        ({"model.backbone": "vgg11"}, "model.height"),
        (
            {"model.backbone": "vgg11", "model.height": 32, "model.width": 32, "model.feature_dim": 65536},
            "model.feature_dim",
        ),
        ({"run.device": "abacus"}, "run.device"),
        ({"stage2.windows": "parts"}, "annotated parts"),
    ],
)
def test_a_network_that_cannot_be_trained_is_refused(tiny, settings, words, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 8e9}))
    assert words in refusal("stage1", "--dataset", "demo", "--cache", tiny.cache, *sets(TINY | settings), "--force")


def test_init_copies_the_backbone_and_attributes_by_name(trained):
    theirs = load_network(Result.open(trained.model))
    ours = blank_network(describe_network(to_settings(SMALL_NETWORK).model, ["umbrella", "glasses"])).eval()
    start_from(ours, str(trained.model))
    pixels = torch.from_numpy(PIXELS)
    torch.testing.assert_close(ours(pixels)[:, 1], theirs(pixels)[:, theirs.spec.attributes.index("glasses")])


@pytest.mark.slow
def test_init_from_a_key_or_a_file_and_its_mismatches(tiny, tmp_path):
    command = [
        "stage1",
        "--dataset",
        "demo",
        "--cache",
        tiny.cache,
        *sets(TINY | {"stage1.epochs": 1, "stage1.lr": 1e-12}),
    ]
    weights = load_file(tiny.model / "model.safetensors")
    backbone = {
        name.removeprefix("backbone."): tensor for name, tensor in weights.items() if name.startswith("backbone.")
    }
    torch.save({"state_dict": backbone}, "backbone.pth")
    save_file(backbone, "backbone.safetensors")
    for start in (
        ["--init", tiny.model.name],
        ["--init", "backbone.pth"],
        ["--set", "model.weights=backbone.safetensors"],
    ):
        found = load_file(cli_json(*command, *start)["path"] + "/model.safetensors")
        torch.testing.assert_close(found["backbone.conv1.0.weight"], backbone["conv1.0.weight"])
    (tmp_path / "backbone.pth").rename("moved.pth")
    assert cli_json(*command, "--init", "moved.pth")["reused"]
    message = refusal(*command, "--init", tiny.model, "--set", "model.feature_dim=8")
    assert "projection.weight: found shape (192, 96), expected (96, 96)" in message
