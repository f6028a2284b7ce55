"""GOAT: features collected along a short descent of Eq. 4, and the other tasks of stage 2 that need torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields
from torch import Tensor

from attrbank.bank.format import FLOAT16_MAX, LEVELS, Quantiser
from attrbank.core.messages import AttrbankError, log
from attrbank.execution.workers import batched
from attrbank.extraction.staging import Arrays
from attrbank.extraction.trajectories import Trajectory
from attrbank.network.batches import flip_and_crop, prefetched, upload
from attrbank.network.device import (
    accelerated,
    choose_device,
    describe_device,
    device_advice,
    half_type,
    loss_scaler,
    release_memory,
    settled,
    worker_device,
)
from attrbank.network.factory import load_fine_tuned
from attrbank.network.network import Network, goat_loss, pooled_windows
from attrbank.network.tower import freeze_layers
from attrbank.settings.schema import RunSettings, Settings
from attrbank.store.result import Result


class DeviceQuantiser:
    """`Quantiser.encode` on the device."""

    def __init__(self, quantiser: Quantiser, device: torch.device) -> None:
        self.dtype, self.offset = quantiser.dtype, upload(quantiser.offset, device)
        scale = upload(quantiser.scale, device)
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


class GoatNetwork:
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
        batches, targets = list(batched(images, goat.batch_size)), upload(labels, device).split(goat.batch_size)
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


# A process loads the model once, and its tasks take turns with it.
_loaded: dict[tuple[str, RunSettings], GoatNetwork] = {}
_turn = threading.Lock()


def release_network() -> None:
    """Free the network that this process has loaded."""
    _loaded.clear()
    release_memory()


@dataclass(frozen=True)
class Extraction:
    model: Result
    pixels: Path
    settings: Settings

    def with_precision_settled(self, scratch: Path) -> "Extraction":
        """So that every worker, and a resumed run, computes alike."""
        run = self.settings.run
        device = choose_device(run.device)
        if run.precision == "fastest":
            network = load_fine_tuned(self.model)
            freeze_layers(network.backbone, self.settings.stage1.frozen_layers)
            run = settled(run, network, device, bool(self.settings.stage2.passes), scratch)
        log.info(f"Running on {describe_device(device, half_type(run.precision, device))}.")
        return replace(self, settings=with_fields(self.settings, run=run))

    @torch.no_grad()
    def plain(self, images: np.ndarray, is_train: np.ndarray, boxes: np.ndarray | None) -> Arrays:
        """Un-augmented pooled features, logits and features in `boxes`, and the range of the training features."""
        layers = [] if boxes is None else [self.settings.stage2.window_layer]
        pixels, size = np.load(self.pixels, mmap_mode="r"), self.settings.stage2.batch_size
        with self._loaded_network() as goat_network:
            network = goat_network.network
            low, high = torch.full_like(network.weight, torch.inf), torch.full_like(network.weight, -torch.inf)
            trained = upload(is_train[:, None, None], network.device).split(size)
            pooled, logits, windows = [], [], []
            for number, batch in enumerate(prefetched(pixels, batched(images, size), network.device)):
                whole, features, scores, maps, *_ = network.encode(batch, layers)
                pooled.append(whole)
                if boxes is not None:
                    windows.append(pooled_windows(maps[layers[0]], boxes[number * size : (number + 1) * size]))
                logits.append(scores)
                low = features.where(trained[number], low).amin(dim=0).minimum(low)
                high = features.where(trained[number], high).amax(dim=0).maximum(high)
            tensors = {"pooled": torch.cat(pooled), "logits": torch.cat(logits), "low": low, "high": high}
            tensors |= {"windows": torch.cat(windows)} if windows else {}
        if not tensors["logits"].isfinite().all():
            raise AttrbankError(
                "The model gives NaN or infinity, so stage 2 stopped. Train again with a lower stage1.lr."
            )
        return {entry: tensor.cpu().numpy() for entry, tensor in tensors.items()}

    def trajectory(self, path: Trajectory) -> Arrays:
        """Descend, and return the codes of the kept views."""
        pixels = np.load(self.pixels, mmap_mode="r")
        with self._loaded_network() as goat_network:
            device = goat_network.network.device
            encoder = DeviceQuantiser(path.quantiser, device)
            steps = goat_network.trajectory(pixels, path.images, path.labels, path.centroids, self.settings, path.rng)
            codes, clipped = (torch.cat(parts) for parts in zip(*map(encoder.encode, steps), strict=True))
            attributes, views = (upload(indices, device) for indices in np.nonzero(path.kept))
            return path.staged(codes[views, attributes].cpu().numpy(), int(clipped[views, attributes].sum()))

    @contextmanager
    def _loaded_network(self) -> Iterator[GoatNetwork]:
        run = self.settings.run
        key = (self.model.manifest.digest, run)
        with _turn, device_advice("Lower stage2.batch_size."):
            if key not in _loaded:
                release_network()
                network = accelerated(load_fine_tuned(self.model), worker_device(run.device), run)
                freeze_layers(network.backbone, self.settings.stage1.frozen_layers)
                _loaded[key] = GoatNetwork(network)
            yield _loaded[key]
