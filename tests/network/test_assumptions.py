"""What torch and timm do on machines that the tests may not have, played on the CPU."""

import numpy as np
import pytest
import torch
from torch._inductor.exc import TritonMissing
from torch.nn.functional import grid_sample

from attrbank.core.messages import AttrbankError
from attrbank.network import device as devices
from attrbank.training import augment, fit
from helpers import TINY, refusal, sets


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
    [(TritonMissing(None), "run.compile=false"), (RuntimeError("MPS backend out of memory (9 GB)"), "Lower it")],
)
def test_a_failure_of_the_device_gets_advice(error, advice):
    with pytest.raises(AttrbankError, match=advice), devices.device_advice("Lower it."):
        raise error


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
