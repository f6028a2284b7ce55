"""Batches of decoded images on the device, flipped and cropped there."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

BATCHES_AHEAD = 2


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    return _sent(_pinned(array, device), device)


def prefetched(array: np.ndarray, batches: Iterable[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """The rows of each batch of indices, read from disk while the device works on those before."""
    with ThreadPoolExecutor(1) as reader:
        ahead: deque[Future[Tensor]] = deque()
        for batch in batches:
            ahead.append(reader.submit(lambda rows: _pinned(array[rows], device), batch))
            if len(ahead) > BATCHES_AHEAD:
                yield _sent(ahead.popleft().result(), device)
        while ahead:
            yield _sent(ahead.popleft().result(), device)


def in_batches(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def _pinned(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # or a new thread would claim memory on the first GPU
        return tensor.pin_memory()


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    # A copy from pinned memory does not make the host wait for the device's queue.
    return tensor.to(device, non_blocking=device.type == "cuda")


def rescaled(pixels: Tensor, size: list[int]) -> Tensor:
    """Images (B, H, W, 3) at another height and width."""
    planes = pixels.permute(0, 3, 1, 2).float()
    if planes.device.type == "mps":  # where older torch cannot antialias
        planes = planes.cpu()
    smaller = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
    return smaller.to(pixels.device).permute(0, 2, 3, 1)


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
