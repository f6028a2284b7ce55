"""Batches of decoded images on the device, flipped and cropped there."""

import numpy as np
import torch
from torch import Tensor


def fetch(array: np.ndarray, indices: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.asarray(array[indices])).to(device)


def flip_and_crop(pixels: Tensor, flip: bool, pad: int, rng: np.random.Generator) -> Tensor:
    """Pad images of shape (B, H, W, 3) with black, crop each at random to its old size, and mirror about half."""
    count, height, width, _ = pixels.shape
    top, left = rng.integers(0, 2 * pad + 1, size=(2, count, 1))
    mirrored = (rng.random((count, 1)) < 0.5) & flip
    rows = top + np.arange(height) + np.arange(count)[:, None] * (height + 2 * pad)
    columns = left + np.where(mirrored, np.arange(width)[::-1], np.arange(width))
    row_starts = torch.from_numpy(rows * (width + 2 * pad)).to(pixels.device)
    sources = row_starts[:, :, None] + torch.from_numpy(columns).to(pixels.device)[:, None, :]
    padded = torch.nn.functional.pad(pixels, (0, 0, pad, pad, pad, pad))
    return padded.reshape(-1, 3).index_select(0, sources.ravel()).view(pixels.shape)
