"""The frozen pass in int8: its graph beside torch, the choice of precision, and what is keyed and kept."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

import attrbank
from attrbank.core.messages import AttrbankError
from attrbank.heads.head import Head
from attrbank.network import precision
from attrbank.network.int8_graph import int8_graph, rounded_weights
from attrbank.network.runtime import Int8Tower
from attrbank.network.tower import Tower
from attrbank.settings.values import to_settings
from attrbank.store.records import SPEC, NetworkSpec
from attrbank.store.result import Result
from helpers import SMALL_QUICK, SPECIMENS, TINY, dataset_of, reader_of, refusal, sets, siglip_options, without_torch

SIGLIP = {"model.backbone": "vit_base_patch16_siglip_224.v2_webli", "stage1.method": "queries"}
PIXELS = np.random.default_rng(0).integers(256, size=(12, 80, 48, 3), dtype=np.uint8)
LIKE_SIGLIP = {"global_pool": "map", "class_token": False, "depth": 8}
LIKE_DINOV2 = {"init_values": 0.5, "reg_tokens": 2, "no_embed_class": True}


def tower_of(pooling, **options):
    torch.manual_seed(0)
    backbone = timm.create_model("test_vit", num_classes=0, img_size=(80, 48), **options)
    for parameter in backbone.requires_grad_(False).parameters():
        parameter += 0.1 * torch.randn_like(parameter)  # biases start at zero, which would hide a lost one
    spec = NetworkSpec("test_vit", 80, 48, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4], 1, 1, "none", [], pooling)
    return Tower(spec, backbone).eval()


def moved(found, exact):
    """The error in the worst block of 64 columns, as a share of the spread over images."""
    errors, spreads = np.square(found - exact).mean(axis=0), exact.var(axis=0)
    return np.sqrt(errors.reshape(-1, 64).mean(axis=1) / spreads.reshape(-1, 64).mean(axis=1)).max()


@pytest.mark.parametrize(
    ("pooling", "options"),
    [
        *((pooling, LIKE_SIGLIP) for pooling in ("regions", "stripes", "backbone")),
        *((pooling, LIKE_DINOV2) for pooling in ("regions", "stripes", "backbone", "token+patches")),
        ("regions", {}),
    ],
)
def test_the_graph_computes_what_the_tower_does_whatever_the_batch(pooling, options):
    tower = tower_of(pooling, **options)
    rounded = Int8Tower(int8_graph(tower))
    pooled, patches = rounded.pooled_and_patches(PIXELS)
    assert 0 < moved(pooled, tower.pooled(torch.from_numpy(PIXELS)).numpy()) < 0.1
    exact = tower.backbone.forward_features(tower.normalised(torch.from_numpy(PIXELS)))[:, -15:].numpy()
    assert moved(patches.reshape(12, -1), exact.reshape(12, -1)) < 0.1
    assert np.array_equal(rounded.pooled_and_patches(PIXELS[3:4])[0], pooled[3:4])


@pytest.mark.parametrize(
    "options", [{"qk_norm": True}, {"pre_norm": True}, {"act_layer": "quick_gelu"}, {"global_pool": "avg"}]
)
def test_a_transformer_with_other_layers_is_refused(options):
    with pytest.raises(AttrbankError, match="plain vision transformers"):
        int8_graph(tower_of("stripes", **options))


def test_no_pair_of_products_overflows_16_bits():
    weight = torch.cat([torch.randn(500, 64), torch.rand(500, 64), torch.zeros(1, 64)])
    codes, steps = rounded_weights(weight)
    pairs = codes.int().unflatten(1, (-1, 2))
    assert 255 * max(pairs.clamp(min=0).sum(2).max(), -pairs.clamp(max=0).sum(2).min()) < 2**15
    assert codes.max() > 100 and ((codes * steps[:, None] - weight).abs() <= 0.501 * steps[:, None]).all()


@pytest.mark.parametrize(
    ("settings", "flags", "has_libraries", "expected"),
    [
        ({}, set(), True, "int8"),
        ({"run.precision": "fastest"}, {"avx512_bf16"}, True, "int8"),
        ({"run.precision": "float32"}, set(), True, "float32"),
        ({"run.precision": "fastest"}, {"avx512_bf16"}, False, "bfloat16"),
        ({"run.precision": "fastest"}, {"avx512f"}, False, "float32"),
        ({}, {"avx512_bf16"}, False, "float32"),
        ({"model.weights": "own.safetensors"}, set(), True, "float32"),
        ({"model.backbone": "test_vit"}, set(), True, "float32"),
    ],
)
def test_the_precision_follows_from_the_machine(monkeypatch, settings, flags, has_libraries, expected):
    monkeypatch.setattr(precision, "cpu_flags", lambda: flags)
    monkeypatch.setattr(precision, "has_int8_libraries", lambda: has_libraries)
    assert precision.frozen_precision(to_settings(SIGLIP | {"run.device": "cpu"} | settings)) == expected


def test_a_gpu_keeps_its_half_precision(monkeypatch):
    monkeypatch.setattr(precision, "torch_has_a_gpu", lambda: True)
    monkeypatch.setattr("attrbank.network.device.choose_device", lambda name: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    assert precision.frozen_precision(to_settings(SIGLIP)) == "bfloat16"


@pytest.fixture(scope="module")
def both(queried, tmp_path_factory):
    """A run in int8, in a cache that has the same run in float32."""
    cache = shutil.copytree(queried.cache, tmp_path_factory.mktemp("both") / "cache")
    return cache, attrbank.run_all(**siglip_options(cache), precision="int8", workers=1)


def features_by_precision(cache):
    found = {}
    for part in map(Result.open, Path(cache).glob("features/[!.]*")):
        found.setdefault(part.read_json(SPEC, NetworkSpec).precision, []).append(Path(part.location))
    return found


def test_each_precision_has_its_own_results_on_the_same_weights(both, queried):
    cache, rounded = both
    assert rounded["stage1"]["key"] != queried.result["stage1"]["key"]
    assert attrbank.run_stage1(**siglip_options(cache))["key"] == queried.result["stage1"]["key"]
    banks = reader_of(rounded["stage2"]["path"]), queried.reader
    assert 0 < moved(*(bank.read("images/pooled").astype(np.float32) for bank in banks)) < 0.2
    found = features_by_precision(cache)
    assert (found["int8"][0] / "model.safetensors").samefile(found["float32"][0] / "model.safetensors")


def test_a_later_pass_needs_no_torch_and_shares_the_quantised_tower(both):
    shutil.copytree(both[0], "cache")
    settings = siglip_options("cache", **{"data.demo_images": 60, "data.seed": 1, "run.precision": "int8"})["settings"]
    done = without_torch("run", "--dataset", "demo", "--config", "siglip", *sets(settings))
    assert done.returncode == 0 and "Passing 60 images" in done.stderr, done.stderr
    first, second = features_by_precision("cache")["int8"]
    assert (first / "tower.onnx").samefile(second / "tower.onnx")


def test_an_export_predicts_in_float32_and_in_its_banks_int8(both):
    cache, rounded = both
    attrbank.export_model("model", from_key=rounded["key"], cache=cache)
    dataset, scores = dataset_of(**siglip_options(cache)), Head.read(Result.open(rounded["path"])).scores
    paths, found = [dataset.path(row) for row in scores.images], {}
    for name in ("auto", "int8"):
        model = attrbank.load_model("model", "cpu", precision=name)
        found[name] = model.predict(paths).decisions
    assert np.mean(found["auto"] == (scores.logits > 0)) < np.mean(found["int8"] == (scores.logits > 0)) > 0.98


def test_what_cannot_run_in_int8_is_refused(exported, trained):
    demo = ["run", "--dataset", "demo", "--precision", "int8"]
    assert "is fine-tuned" in refusal(*demo, *sets(TINY))
    assert "test_resnet is none" in refusal(*demo, "--config", "quick", *sets(SMALL_QUICK | {"data.demo_images": 40}))
    assert "for a frozen backbone" in refusal("predict", exported, trained.dataset.path(0), "--precision", "int8")


def test_a_frozen_model_shares_its_features_weights(frozen):
    (features,) = features_by_precision(frozen.cache)["float32"]
    assert (frozen.model / "model.safetensors").samefile(features / "model.safetensors")


@pytest.mark.slow
def test_a_joined_banks_later_images_keep_its_members_int8(both, trained):
    shutil.copytree(both[0], "cache")
    shutil.copytree(trained.model, Path("cache/stage1", trained.model.name))
    members = [both[1]["stage1"]["key"], trained.model.name]
    settings = {"data.demo_images": 600, "model.members": members, "stage2.passes": 0, "refit.steps": 2}
    options = {"dataset": "demo", "config": "duo", "settings": settings}
    attrbank.run_all(**options, workers=1)
    Path("more").mkdir()
    dataset_of(**options).image(0).save("more/again.png")
    pooled = reader_of(attrbank.add_to_bank("more", **options)["path"]).read("images/pooled")
    assert np.array_equal(pooled[-1, : 11 * 64], pooled[0, : 11 * 64])


def test_features_whose_key_has_no_precision_serve_added_images():
    shutil.copytree(SPECIMENS / "3", "cache", ignore=shutil.ignore_patterns("features"))
    earlier = shutil.copytree(SPECIMENS / "3/features", Path("cache/features/d2e2522aba58"))
    Path("more").mkdir()
    Image.fromarray(PIXELS[0]).save("more/new.png")
    assert attrbank.verify_bank(bank=attrbank.add_to_bank("more", bank="cache/bank")["path"])["ok"]
    (later,) = {path.name for path in features_by_precision("cache")["float32"]} - {earlier.name}
    assert (earlier / "model.safetensors").samefile(Path("cache/features", later, "model.safetensors"))
