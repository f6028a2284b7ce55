"""Random changes to a batch of images, among them those that the paper's Table 5 compares with GOAT."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate
from torchvision.transforms import v2

from attrbank.network.batches import upload

MIXUP_ALPHA = 0.2
CUTOUT_AREA = 0.125  # a square of half the width, on an upright 2:1 crop
GREY = 128


def per_image(pixels: Tensor, kind: str) -> Tensor:
    """Apply AutoAugment's ImageNet policies or Cutout to uint8 images (B, H, W, 3), with torch's generator."""
    if kind == "autoaugment":
        transform = v2.AutoAugment(v2.AutoAugmentPolicy.IMAGENET, fill=GREY)
    elif kind == "cutout":
        transform = v2.RandomErasing(p=1, scale=(CUTOUT_AREA, CUTOUT_AREA), ratio=(1, 1), value=GREY)
    else:
        return pixels
    return torch.stack([transform(image.permute(2, 0, 1)).permute(1, 2, 0) for image in pixels])


def mixup(pixels: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, list[tuple[float, Tensor]]]:
    """Blend each image with its neighbour, and return both sets of labels with their shares of the loss.

    The Mixup of torchvision and of timm takes one class an image, and has no place for an unknown label.
    """
    share = float(rng.beta(MIXUP_ALPHA, MIXUP_ALPHA))
    share = max(share, 1 - share)
    return share * pixels + (1 - share) * pixels.roll(1, 0), [(share, labels), (1 - share, labels.roll(1, 0))]


def warped(pixels: Tensor, amount: float, rng: np.random.Generator) -> Tensor:
    """Scale each side by up to ±`amount`, and rotate the image by up to as many radians."""
    if not amount:
        return pixels
    count, height, width, _ = pixels.shape
    across, down, angle = rng.uniform(-amount, amount, size=(3, count))
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(count)
    # The grid's units are half a side, so a turn would shear unless the sides' ratio is undone.
    rows = np.array([[cos, -sin * height / width, zero], [sin * width / height, cos, zero]])
    matrices = (rows * (1 + np.array([across, down]))[:, None]).transpose(2, 0, 1).astype(np.float32)
    grid = affine_grid(upload(matrices, pixels.device), [count, 3, height, width], align_corners=False)
    # Clamping to the outer pixels' centres is border padding, which older torch lacks on MPS.
    reach = upload(np.array([1 - 1 / width, 1 - 1 / height], np.float32), pixels.device)
    planes = grid_sample(pixels.permute(0, 3, 1, 2).float(), grid.clamp(-reach, reach), align_corners=False)
    return planes.permute(0, 2, 3, 1)


def jittered(pixels: Tensor, amount: float, rng: np.random.Generator) -> Tensor:
    """Scale saturation, contrast and brightness, each by up to ±`amount`."""
    if not amount:
        return pixels
    factors = rng.uniform(1 - amount, 1 + amount, size=(3, len(pixels), 1, 1, 1)).astype(np.float32)
    saturation, contrast, brightness = upload(factors, pixels.device)
    pixels = pixels.float()
    pixels = torch.lerp(pixels.mean(dim=3, keepdim=True), pixels, saturation)
    pixels = torch.lerp(pixels.mean(dim=(1, 2, 3), keepdim=True), pixels, contrast)
    return (pixels * brightness).clamp(0, 255)


def rescaled(pixels: Tensor, size: list[int]) -> Tensor:
    """Resize images (B, H, W, 3) to another height and width."""
    planes = pixels.permute(0, 3, 1, 2).float()
    if planes.device.type == "mps":  # where older torch cannot antialias
        planes = planes.cpu()
    smaller = interpolate(planes, size, mode="bilinear", antialias=True)
    return smaller.to(pixels.device).permute(0, 2, 3, 1)
