"""Decoded images through a network, once and without gradients."""

import numpy as np
import torch

from attrbank.bank.quantise import FLOAT16_MAX
from attrbank.core.errors import AttrbankError
from attrbank.execution.progress import Progress
from attrbank.network.batches import in_batches, prefetched
from attrbank.network.device import device_advice
from attrbank.network.network import Network

BATCH_SIZE = 32


@torch.inference_mode()
def pooled_features(network: Network, pixels: np.ndarray, images: np.ndarray, bar: Progress) -> np.ndarray:
    """These rows of `pixels` as the float16 pooled features that a bank holds."""
    parts = []
    with device_advice("Use a smaller backbone or smaller images."):
        for batch in prefetched(pixels, in_batches(images, BATCH_SIZE), network.device):
            parts.append(network.pooled_and_maps(batch, [])[0])
            bar.update(len(batch))
    pooled = torch.cat(parts).cpu().numpy()
    if not np.isfinite(pooled).all():
        raise AttrbankError("The backbone gives NaN or infinity. Check model.weights, or set run.precision=float32.")
    return pooled.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)
