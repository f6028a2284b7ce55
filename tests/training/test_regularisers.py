"""Stage 1's warp, jitter and label smoothing."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import attrbank
from attrbank.network.network import smoothed_targets, weighted_bce
from attrbank.training.augment import jittered, warped

PIXELS = torch.from_numpy(np.random.default_rng(0).integers(256, size=(4, 32, 16, 3), dtype=np.uint8))


class Draws:
    """Stands in for a generator, with one given value for each of the three things drawn."""

    def __init__(self, *values):
        self.values = values

    def uniform(self, low, high, size):
        assert low <= min(self.values) and max(self.values) <= high
        return np.stack([np.full(size[1:], value, float) for value in self.values])


@pytest.mark.parametrize("distort", [warped, jittered])
def test_each_image_has_its_own_draw_and_zero_draws_nothing(distort):
    rng = np.random.default_rng(1)
    assert distort(PIXELS, 0, rng) is PIXELS and rng.random() == np.random.default_rng(1).random()
    copies = distort(PIXELS[:1].expand(4, -1, -1, -1), 0.3, rng)
    assert copies.shape == PIXELS.shape and len(copies.unique(dim=0)) == 4
    assert copies.min() >= 0 and copies.max() <= 255


@pytest.mark.parametrize(("across", "down", "angle"), [(0, 0, 0), (0.2, -0.1, 0), (0, 0, 0.3)])
def test_a_warp_scales_and_turns_without_shear(across, down, angle):
    y, x = torch.meshgrid(torch.arange(64.0) - 31.5, torch.arange(32.0) - 15.5, indexing="ij")
    places = torch.stack([x, y, x], dim=2)[None]  # each pixel holds its own place, so the result shows its source
    found = warped(places, 0.3, Draws(across, down, angle))[0]
    cos, sin = np.cos(angle), np.sin(angle)
    expected = torch.stack([(1 + across) * (cos * x - sin * y), (1 + down) * (sin * x + cos * y)], dim=2)
    torch.testing.assert_close(found[22:42, 8:24, :2], expected[22:42, 8:24], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ((1, 1, 1), [[10, 20, 30], [120, 180, 240]]),
        ((0, 1, 1), [[20, 20, 20], [180, 180, 180]]),
        ((1, 0.5, 1), [[55, 60, 65], [110, 140, 170]]),
        ((1, 1, 1.5), [[15, 30, 45], [180, 255, 255]]),
    ],
)
def test_jitter_scales_saturation_contrast_and_brightness(factors, expected):
    image = torch.tensor([[[[10, 20, 30], [120, 180, 240]]]], dtype=torch.uint8)
    assert jittered(image, 1, Draws(*factors))[0, 0].tolist() == expected


def test_smoothing_moves_targets_towards_the_rate_and_skips_unknown_labels():
    targets = torch.from_numpy(smoothed_targets(np.array([0.02, 0.5]), 0.1))
    torch.testing.assert_close(targets, torch.tensor([[0.002, 0.902], [0.05, 0.95]]))
    logits, labels = torch.zeros(2, 2, requires_grad=True), torch.tensor([[1, 0], [0, -1]])
    weighted_bce(logits, labels, torch.ones(2, 2), targets).backward()
    torch.testing.assert_close(2 * logits.grad, torch.tensor([[0.5 - 0.902, 0.5 - 0.05], [0.5 - 0.002, 0]]))


@pytest.mark.slow
def test_each_setting_reaches_training(tiny):
    changes = [{}, {"stage1.warp": 0.2}, {"stage1.jitter": 0.2}, {"stage1.smoothing": 0.2}]
    models = [attrbank.run_stage1(**tiny.with_settings(change | {"stage1.epochs": 1}))["path"] for change in changes]
    weights = torch.stack([load_file(f"{model}/model.safetensors")["weight"] for model in models])
    assert len(weights.unique(dim=0)) == len(changes)
