"""The fast paths: precision, compilation, prefetching, parts of a batch and several processes.

Their logic runs on the CPU everywhere, and on an accelerator where there is one.
"""

import json
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import attrbank
from attrbank.bank.format import Quantiser
from attrbank.execution.workers import batched
from attrbank.extraction.goat import DeviceQuantiser
from attrbank.extraction.staging import Staging
from attrbank.network import device as devices
from attrbank.network.batches import prefetched
from attrbank.network.factory import blank_network, describe_network, load_network
from attrbank.settings.schema import ModelSettings, RunSettings
from attrbank.store.result import Result
from attrbank.training import distributed, fit
from helpers import ROOT, TINY, cli, refusal, sets
from under_torchrun import gradients

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
CUDA = pytest.param("cuda", marks=needs_cuda)
MPS = pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device"))
PIXELS = torch.from_numpy(np.random.default_rng(0).integers(256, size=(8, 32, 16, 3), dtype=np.uint8))


def network_of(trained, device="cpu", **run):
    return devices.accelerated(load_network(Result.open(trained.model)), torch.device(device), RunSettings(**run))


def test_auto_precision_follows_the_card(monkeypatch):
    for capability, expected in (((7, 5), torch.float16), ((8, 0), torch.bfloat16)):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, capability=capability: capability)
        assert {devices.half_type(name, torch.device("cuda")) for name in ("auto", "fastest")} == {expected}
    assert devices.half_type("auto", torch.device("cpu")) is devices.half_type("float32", torch.device("cuda")) is None


@pytest.mark.slow
@pytest.mark.parametrize(("bfloat16_seconds", "expected"), [(0.5, "bfloat16"), (1.6, "float32"), (0.97, "float32")])
def test_the_fastest_precision_is_timed_printed_and_kept_on_resuming(tiny, monkeypatch, bfloat16_seconds, expected):
    used, seconds = [], {None: 1.0, torch.bfloat16: bfloat16_seconds}
    monkeypatch.setattr(devices, "has_bfloat16_kernels", lambda: True)
    monkeypatch.setattr(devices, "is_sound_in_bfloat16", lambda _: True)
    monkeypatch.setattr(devices, "_step_seconds", lambda _network, half_type, _training: seconds[half_type])

    def interrupted(trainer, *_):
        used.append(trainer.network.half_type)
        raise KeyboardInterrupt

    monkeypatch.setattr(fit.Trainer, "train_epoch", interrupted)
    fastest = TINY | {"run.precision": "fastest", "run.device": "cpu"}
    command = ["stage1", "--dataset", "demo", "--cache", tiny.cache, *sets(fastest), "--force"]
    assert f"Computing in {expected}: in a short timing" in cli(*command, status=130).stderr
    seconds[torch.bfloat16] = 1 / bfloat16_seconds**9
    assert f"Resuming in {expected}" in cli(*command, status=130).stderr
    assert used == [torch.bfloat16 if expected == "bfloat16" else None] * 2


def test_a_cpu_that_gets_bfloat16_wrong_computes_in_float32(monkeypatch):
    network = blank_network(describe_network(ModelSettings(backbone="test_vit", height=32, width=16), ["a"]))
    assert devices.is_sound_in_bfloat16(network) and network.training
    network.backbone.norm.register_forward_hook(
        lambda _, __, out: out.flip(-1) if torch.is_autocast_enabled("cpu") else out
    )
    monkeypatch.setattr(devices, "has_bfloat16_kernels", lambda: True)
    monkeypatch.setattr(devices, "_step_seconds", lambda _network, half_type, _training: 0.1 if half_type else 1)
    assert devices.accelerated(network, torch.device("cpu"), RunSettings(precision="fastest")).half_type is None


def test_timing_a_step_leaves_the_network_as_it_was(trained):
    network = load_network(Result.open(trained.model))
    before, stream = {name: tensor.clone() for name, tensor in network.state_dict().items()}, torch.get_rng_state()
    assert devices._step_seconds(network, torch.bfloat16, training=True) > 0
    assert all(torch.equal(tensor, before[name]) for name, tensor in network.state_dict().items())
    assert torch.equal(stream, torch.get_rng_state()) and network.half_type is network.weight.grad is None


def test_attention_in_16_bits_on_a_cpu_is_unfused_and_agrees(monkeypatch):
    spec = describe_network(ModelSettings(backbone="test_vit", height=32, width=16, feature_dim=4), ["a"])
    network = blank_network(spec).eval()
    expected = network.pooled(PIXELS)
    monkeypatch.delattr(torch.nn.functional, "scaled_dot_product_attention")
    found = devices.accelerated(network, torch.device("cpu"), RunSettings(precision="bfloat16")).pooled(PIXELS)
    assert (found - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_only_the_backbone_is_in_half_precision(trained, device, precision):
    network, types = network_of(trained, device, precision=precision), []
    for layer in (network.backbone.conv1, network.projection):
        layer.register_forward_hook(lambda _layer, _input, output: types.append(output.dtype))
    wide = PIXELS.repeat(1, 2, 8, 1)  # see `is_sound_in_bfloat16`
    logits = network(wide.to(device))
    assert types == [getattr(torch, precision), torch.float32]
    assert devices.loss_scaler(network).is_enabled() == (precision == "float16")
    torch.testing.assert_close(logits.cpu(), network_of(trained, precision="float32")(wide), atol=0.1, rtol=0.05)


def test_scaled_float16_gradients_are_those_of_float32(trained):
    full, half = (gradients(trained.model, precision=precision) for precision in ("float32", "float16"))
    assert 0 < (half - full).norm() < 0.05 * full.norm()


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_compiling_keeps_the_logits_and_the_weights_names(trained, device, monkeypatch):
    graphs = []
    if device == "cpu":  # traces as on a GPU, but needs no C++ compiler
        monkeypatch.setattr(
            torch, "compile", partial(torch.compile, backend=lambda graph, _: graphs.append(graph) or graph)
        )
    plain, compiled = (network_of(trained, device, precision="float32", compile=flag) for flag in (False, True))
    torch.testing.assert_close(compiled(PIXELS.to(device)), plain(PIXELS.to(device)), atol=0.01, rtol=0.01)
    assert compiled.state_dict().keys() == plain.state_dict().keys()
    assert len(graphs) == (device == "cpu")


@pytest.mark.parametrize("device", ["cpu", CUDA, MPS])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_quantising_on_the_device_gives_the_banks_codes(device, dtype):
    values = np.random.default_rng(0).normal(size=(50, 3, 6)).astype(np.float32)
    values[:30, :, 0], values[-1, 0, 1] = 0.5, 1e6
    quantiser = Quantiser.spanning(values[:20].min(axis=0), values[:20].max(axis=0), dtype)
    codes, clipped = DeviceQuantiser(quantiser, torch.device(device)).encode(torch.from_numpy(values).to(device))
    expected, count = quantiser.encode(values)
    assert np.array_equal(codes.cpu().numpy(), expected) and int(clipped.sum()) == count > 0


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("count", [0, 1, 23])
def test_prefetched_batches_come_whole_and_in_order(device, count):
    array, batches = np.arange(100).reshape(50, 2), list(batched(np.random.default_rng(0).permutation(count), 4))
    assert [rows.tolist() for rows in prefetched(array, batches, torch.device(device))] == [
        array[b].tolist() for b in batches
    ]


def test_a_file_is_written_while_the_next_is_computed(tmp_path, monkeypatch):
    computing, write = threading.Event(), Staging.write
    monkeypatch.setattr(Staging, "write", lambda *arguments: computing.wait(20) and write(*arguments))
    staging = Staging(tmp_path)
    staging.run({"a": lambda: {"x": np.array(1)}, "b": lambda: computing.set() or {"x": np.array(2)}})
    assert [staging.read(name, "x") for name in "ab"] == [1, 2]


def test_running_out_of_memory_names_the_setting(tiny, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fit.Network, "pooled", full)
    for stage, setting in (("stage1", "stage1.accumulate"), ("stage2", "stage2.batch_size")):
        assert setting in refusal(stage, "--dataset", "demo", "--cache", tiny.cache, *sets(TINY), "--force")


def test_a_batch_in_unequal_parts_gives_its_gradients(trained):
    torch.testing.assert_close(gradients(trained.model, accumulate=3), gradients(trained.model))


@pytest.mark.slow
def test_two_processes_give_one_process_gradients_write_one_checkpoint_and_resume(tiny):
    script = ROOT / "tests/under_torchrun.py"
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", script]
    done = subprocess.run([*launch, tiny.model, tiny.cache], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    for found in load_file("gradients.safetensors").values():
        torch.testing.assert_close(found, gradients(tiny.model))
    whole, left, resumed, again = map(json.loads, done.stdout.splitlines())  # and the second process printed nothing
    assert left == {"files": ["checkpoint.safetensors"], "written by": [[0], []]}
    assert done.stderr.count("Resuming after epoch 1") == 1
    assert (whole["digest"], resumed["reused"], again["reused"]) == (resumed["digest"], False, True)


def test_synchronising_batch_norm_keeps_timms_activations(monkeypatch):
    model = ModelSettings(backbone="test_efficientnet", height=32, width=16, feature_dim=4)
    network = blank_network(describe_network(model, ["a"])).eval()
    before = network(PIXELS)
    monkeypatch.setattr(distributed, "_has_group", lambda: True)
    monkeypatch.setattr(distributed, "DistributedDataParallel", lambda module, **_: module)
    monkeypatch.setattr(type(network), "device", torch.device("cuda"))
    replica = distributed.replicated(network).eval()
    assert isinstance(network.backbone.bn1, torch.nn.SyncBatchNorm) and torch.equal(replica(PIXELS), before)


def test_other_commands_refuse_torchrun(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "--workers" in refusal("stage2", "--dataset", "demo")


@pytest.mark.parametrize("device", [CUDA, MPS])
def test_the_stages_on_an_accelerator_match_the_cpus(device):
    def figures(name):
        """In a cache of its own, since the device is no part of a key."""
        settings = TINY | {"run.device": name, "run.precision": "float32"}
        return attrbank.run_all(dataset="demo", settings=settings, cache=name)["metrics"]["refit"]["test"]

    found, expected = figures(device), figures("cpu")
    assert found["mAP"] == pytest.approx(expected["mAP"], abs=3) and found["mA"] == pytest.approx(expected["mA"], abs=3)


@needs_cuda
def test_mixed_precision_moves_the_demo_no_more_than_a_seed():
    def accuracy(precision, seed):
        settings = {"run.device": "cuda", "run.precision": precision, "stage1.seed": seed}
        return attrbank.run_all(dataset="demo", settings=settings, cache=precision)["metrics"]["refit"]["test"]["mA"]

    seeds = [accuracy("float32", seed) for seed in range(5)]
    assert abs(accuracy("auto", 0) - seeds[0]) <= np.ptp(seeds)
