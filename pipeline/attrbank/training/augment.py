"""Image augmentations that the paper's Table 5 compares with GOAT."""

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms import v2

MIXUP_ALPHA = 0.2
CUTOUT_AREA = 0.125  # a square of half the width, on an upright 2:1 crop
GREY = 128


def per_image(pixels: Tensor, kind: str) -> Tensor:
    """uint8 images (B, H, W, 3) under AutoAugment's ImageNet policies or Cutout, drawn from torch's generator."""
    if kind == "autoaugment":
        transform = v2.AutoAugment(v2.AutoAugmentPolicy.IMAGENET, fill=GREY)
    elif kind == "cutout":
        transform = v2.RandomErasing(p=1, scale=(CUTOUT_AREA, CUTOUT_AREA), ratio=(1, 1), value=GREY)
    else:
        return pixels
    return torch.stack([transform(image.permute(2, 0, 1)).permute(1, 2, 0) for image in pixels])


def mixup(pixels: Tensor, labels: Tensor, rng: np.random.Generator) -> tuple[Tensor, list[tuple[float, Tensor]]]:
    """Each image blended with its neighbour, and both sets of labels with their shares of the loss.

    The Mixup of torchvision and of timm takes one class an image, and has no place for an unknown label.
    """
    share = float(rng.beta(MIXUP_ALPHA, MIXUP_ALPHA))
    share = max(share, 1 - share)
    return share * pixels + (1 - share) * pixels.roll(1, 0), [(share, labels), (1 - share, labels.roll(1, 0))]
