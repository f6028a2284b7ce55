"""GOAT: features collected along a short descent of Eq. 4 from the stage-1 weights."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from attrbank.core.errors import AttrbankError
from attrbank.network.batches import flip_and_crop, in_batches, prefetched, upload
from attrbank.network.device import loss_scaler
from attrbank.network.losses import goat_loss
from attrbank.network.network import Network
from attrbank.settings.schema import Settings


class Walker:
    """A network that can leave its stage-1 weights and come back. It stays in eval mode, with its classifier frozen."""

    def __init__(self, network: Network) -> None:
        self.network = network.eval()
        network.weight.requires_grad_(False)
        network.bias.requires_grad_(False)
        self.moving = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self.start = [parameter.detach().clone() for parameter in self.moving]

    def trajectory(
        self,
        pixels: np.ndarray,
        images: np.ndarray,
        labels: np.ndarray,
        centroids: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Iterator[Tensor]:
        """The features (batch, C, M) of each batch of `images`, taken before that batch's step.

        `labels` has a row for each of `images`, and `centroids` has shape (C, 2).
        """
        goat, network, device = settings.stage2, self.network, self.network.device
        optimiser, scaler = torch.optim.Adam(self.moving, goat.lr, fused=True), loss_scaler(network)
        dropout_rng = rng.spawn(1)[0]  # its own stream, so that dropout changes no flip or crop
        batches, targets = in_batches(images, goat.batch_size), upload(labels, device).split(goat.batch_size)
        aims, total = upload(centroids, device), torch.zeros((), device=device)
        try:
            for number, batch in enumerate(prefetched(pixels, batches, device)):
                views = flip_and_crop(batch, settings.stage1.flip, settings.stage1.pad, rng)
                # Nothing is extracted after the last batch, so its step would be wasted.
                steps = goat.method == "goat" and number + 1 < len(batches)
                with torch.set_grad_enabled(steps):
                    features = network.features(_dropped(network.pooled(views), goat.dropout, dropout_rng))
                    loss = goat_loss(network.logits(features), targets[number], aims)
                total += loss.detach()
                yield features.detach()
                if steps:
                    scaler.scale(loss).backward()
                    if goat.clip:
                        scaler.unscale_(optimiser)
                        torch.nn.utils.clip_grad_norm_(self.moving, goat.clip)
                    scaler.step(optimiser)
                    scaler.update()
                    optimiser.zero_grad()
            if not total.isfinite():  # only now, since looking makes the host wait for the device
                raise AttrbankError(f"The loss became {total.item()}, so stage 2 stopped. Lower stage2.lr.")
        finally:
            self._go_back()

    @torch.no_grad()
    def _go_back(self) -> None:
        for parameter, value in zip(self.moving, self.start, strict=True):
            parameter.copy_(value)
            parameter.grad = None


def _dropped(pooled: Tensor, rate: float, rng: np.random.Generator) -> Tensor:
    if not rate:
        return pooled
    return pooled * upload(rng.random(tuple(pooled.shape)) >= rate, pooled.device) / (1 - rate)
