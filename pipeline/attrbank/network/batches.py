"""Batches of decoded images on the device, flipped and cropped there."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from attrbank.execution.workers import threaded_map


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device. From pinned memory, the host does not wait for the device's queue."""
    return _pinned(array, device).to(device, non_blocking=device.type == "cuda")


def prefetched(array: np.ndarray, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """Yield the rows of each batch of indices on the device, reading from disk while it works on those before."""
    for tensor in threaded_map(lambda rows: _pinned(array[rows], device), batches, threads=1):
        yield tensor.to(device, non_blocking=device.type == "cuda")


def _pinned(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # or a new thread would claim memory on the first GPU
        return tensor.pin_memory()


def flip_and_crop(pixels: Tensor, flip: bool, pad: int, rng: np.random.Generator) -> Tensor:
    """Pad images of shape (B, H, W, 3) with black, crop each at random to its old size, and mirror about half."""
    count, height, width, _ = pixels.shape
    top, left = rng.integers(0, 2 * pad + 1, size=(2, count, 1))
    mirrored = (rng.random((count, 1)) < 0.5) & flip
    rows = top + np.arange(height) + np.arange(count)[:, None] * (height + 2 * pad)
    columns = left + np.where(mirrored, np.arange(width)[::-1], np.arange(width))
    row_starts = upload(rows * (width + 2 * pad), pixels.device)
    sources = row_starts[:, :, None] + upload(columns, pixels.device)[:, None, :]
    padded = torch.nn.functional.pad(pixels, (0, 0, pad, pad, pad, pad))
    return padded.reshape(-1, 3).index_select(0, sources.ravel()).view(pixels.shape)
