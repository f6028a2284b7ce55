"""What torch and timm do on machines that the tests may not have, played on the CPU."""

import sys
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch._inductor.exc import TritonMissing
from torch.nn.functional import grid_sample

import attrbank
from attrbank.core.messages import AttrbankError
from attrbank.network import device as devices
from attrbank.settings.schema import RunSettings
from attrbank.training import augment, fit
from helpers import SMALL_STUDENT, TINY, refusal, sets


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_a_card_that_allocates_but_has_no_kernels_is_refused(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__add__", failing(RuntimeError("no kernel image is available\nand advice")))
    with pytest.raises(AttrbankError, match=r"cannot use cpu \(no kernel image is available\)"):
        devices.choose_device("cpu")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (TritonMissing(None), "run.compile=false"),
        (RuntimeError("MPS backend out of memory (9 GB)"), "Lower it"),
        (RuntimeError("CUDA error: out of memory"), "Lower it"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), "Lower it"),
    ],
)
def test_a_failure_of_the_device_gets_advice(error, advice):
    with pytest.raises(AttrbankError, match=advice), devices.device_advice("Lower it."):
        raise error


@pytest.mark.parametrize(
    ("failure", "advice", "advises_installing"),
    [
        (
            "no kernel image is available for execution on the device",
            "whl/cu130.*cu126.*no kernels for Blackwell",
            True,
        ),
        ("out of memory", "Other programs hold", False),
        ("CUDA-capable device(s) is/are busy or unavailable", "Other programs hold", False),
        ("invalid device ordinal", "Use auto", False),
    ],
)
def test_another_torch_is_advised_only_where_it_would_help(monkeypatch, failure, advice, advises_installing):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing(RuntimeError(f"CUDA error: {failure}")))
    with pytest.raises(AttrbankError, match=advice) as raised:
        devices.choose_device("cuda")
    assert ("pip install" in str(raised.value)) == advises_installing


def test_float32_on_cuda_is_not_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    network = SimpleNamespace(to=lambda *_, **__: None, towers=[])
    devices.accelerated(network, torch.device("cuda"), RunSettings(precision="float32"))
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, threads may not inherit the flag")
def test_a_student_flushes_denormals_on_every_thread_and_leaves_the_callers_alone(tiny, monkeypatch, request):
    def share_flushed():
        return ((denormals * 1.5).view(torch.int32) == 0).float().mean().item()

    def watched_step(*arguments):
        shares.append(share_flushed())
        return step(*arguments)

    denormals, shares, step = torch.full((2**20,), 1e-39), [], fit.Trainer.step
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    assert share_flushed() == 0
    monkeypatch.setattr(fit.Trainer, "step", watched_step)
    settings = SMALL_STUDENT | {"distill.steps": 1, "run.device": "cpu"}
    attrbank.run_distill(from_key=tiny.result["key"], cache=tiny.cache, settings=settings)
    assert set(shares) == {1} and share_flushed() == 0


def test_other_errors_are_not_taken_for_full_memory():
    with pytest.raises(RuntimeError, match="shapes differ"), devices.device_advice("Lower it."):
        raise RuntimeError("shapes differ")


def test_warping_pads_with_the_border_without_asking_torch_to(monkeypatch):
    pixels = torch.rand(4, 20, 10, 3) * 255
    found = augment.warped(pixels, 0.3, np.random.default_rng(0))
    monkeypatch.setattr(torch.Tensor, "clamp", lambda grid, *_: grid)
    monkeypatch.setattr(
        augment, "grid_sample", lambda *given, **more: grid_sample(*given, "bilinear", "border", **more)
    )
    torch.testing.assert_close(found, augment.warped(pixels, 0.3, np.random.default_rng(0)), atol=0.01, rtol=0)


def test_layer_decay_on_a_single_layer_is_refused(tiny, monkeypatch):
    monkeypatch.setattr(fit, "layers_of", lambda backbone: [list(backbone.parameters())])
    settings = sets(TINY | {"stage1.layer_decay": 0.8})
    assert "can do nothing" in refusal("stage1", "--dataset", "demo", "--cache", tiny.cache, *settings)
