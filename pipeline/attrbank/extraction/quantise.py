"""Quantising on the device, so that a quarter of the bytes cross to the host."""

import torch
from torch import Tensor

from attrbank.bank.quantise import FLOAT16_MAX, LEVELS, Quantiser
from attrbank.network.batches import upload


class DeviceQuantiser:
    """Gives the codes of `Quantiser.encode`."""

    def __init__(self, quantiser: Quantiser, device: torch.device) -> None:
        self.dtype, self.offset, scale = (
            quantiser.dtype,
            upload(quantiser.offset, device),
            upload(quantiser.scale, device),
        )
        self.constant = scale == 0
        self.divisor = scale.masked_fill(self.constant, torch.inf)

    def encode(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The codes of features (B, C, M), and how many values of each (B, C) were clipped."""
        if self.dtype == "float16":
            return features.clamp(-FLOAT16_MAX, FLOAT16_MAX).half(), (features.abs() > FLOAT16_MAX).sum(dim=2)
        shifted = features - self.offset
        codes = (shifted / self.divisor).round_()
        clipped = (codes < 0) | (codes > LEVELS) | (self.constant & (shifted != 0))
        return codes.clamp_(0, LEVELS).to(torch.uint8), clipped.sum(dim=2)
