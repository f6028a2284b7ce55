"""The tasks of stage 2 that need the network. Each gives the arrays of one staging file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace as with_fields

from attrbank.bank.plan import TRAJECTORY
from attrbank.bank.quantise import Quantiser
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.execution import pools
from attrbank.execution.workers import usable_cores
from attrbank.extraction.goat import Walker
from attrbank.extraction.quantise import DeviceQuantiser
from attrbank.extraction.staging import Arrays
from attrbank.network.backbone import freeze_layers
from attrbank.network.batches import in_batches, prefetched, upload
from attrbank.network.device import (
    accelerated,
    choose_device,
    describe_device,
    device_advice,
    half_type,
    release_memory,
)
from attrbank.network.factory import load_network
from attrbank.network.network import pooled_windows
from attrbank.network.precision import settled
from attrbank.settings.schema import RunSettings, Settings
from attrbank.store.result import Result

# A process loads the model once, and its tasks take turns with it.
_loaded: dict[tuple[str, RunSettings], Walker] = {}
_turn = threading.Lock()


def release_network() -> None:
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
            network = load_network(self.model)
            freeze_layers(network.backbone, self.settings.stage1.frozen_layers)
            run = settled(run, network, device, bool(self.settings.stage2.passes), scratch)
        log.info(f"Running on {describe_device(device, half_type(run.precision, device))}.")
        return replace(self, settings=with_fields(self.settings, run=run))

    def head(self) -> Arrays:
        """The projection and classifier, so that packing can turn pooled features into rows without torch."""
        with self._walker() as walker:
            network = walker.network
            weight, bias = network.folded_projection()
            tensors = {"weight": network.weight, "bias": network.bias, "projection_bias": bias}
            tensors |= {f"projection_{attribute}": part for attribute, part in enumerate(weight)}
            return {entry: tensor.detach().cpu().numpy().copy() for entry, tensor in tensors.items()}

    @torch.no_grad()
    def plain(self, images: np.ndarray, is_train: np.ndarray, boxes: np.ndarray | None) -> Arrays:
        """Un-augmented pooled features, logits and features in `boxes`, and the range of the training features."""
        layers = [] if boxes is None else [self.settings.stage2.window_layer]
        pixels, size = np.load(self.pixels, mmap_mode="r"), self.settings.stage2.batch_size
        with self._walker() as walker:
            network = walker.network
            low, high = torch.full_like(network.weight, torch.inf), torch.full_like(network.weight, -torch.inf)
            trained = upload(is_train[:, None, None], network.device).split(size)
            pooled, logits, windows = [], [], []
            for number, batch in enumerate(prefetched(pixels, in_batches(images, size), network.device)):
                whole, maps = network.pooled_and_maps(batch, layers)
                pooled.append(whole)
                if boxes is not None:
                    windows.append(pooled_windows(maps[layers[0]], boxes[number * size : (number + 1) * size]))
                features = network.features(whole)
                logits.append(network.logits(features))
                low = features.where(trained[number], low).amin(dim=0).minimum(low)
                high = features.where(trained[number], high).amax(dim=0).maximum(high)
            tensors = {"pooled": torch.cat(pooled), "logits": torch.cat(logits), "low": low, "high": high}
            tensors |= {"windows": torch.cat(windows)} if windows else {}
        if not tensors["logits"].isfinite().all():
            raise AttrbankError(
                "The model gives NaN or infinity, so stage 2 stopped. Train again with a lower stage1.lr."
            )
        return {entry: tensor.cpu().numpy() for entry, tensor in tensors.items()}

    def trajectory(
        self,
        number: int,
        images: np.ndarray,
        labels: np.ndarray,
        kept: np.ndarray,
        centroids: np.ndarray,
        quantiser: Quantiser,
    ) -> Arrays:
        """For each attribute, the codes of the views that `kept` (C, views) keeps, in order."""
        rng = np.random.default_rng([self.settings.stage2.seed, TRAJECTORY, number])
        pixels = np.load(self.pixels, mmap_mode="r")
        with self._walker() as walker:
            device = walker.network.device
            encoder = DeviceQuantiser(quantiser, device)
            steps = walker.trajectory(pixels, images, labels, centroids, self.settings, rng)
            codes, clipped = (torch.cat(parts) for parts in zip(*map(encoder.encode, steps), strict=True))
            attributes, views = (upload(indices, device) for indices in np.nonzero(kept))
            rows = np.split(codes[views, attributes].cpu().numpy(), kept.sum(axis=1).cumsum()[:-1])
            count = int(clipped[views, attributes].sum())
        return {str(attribute): part for attribute, part in enumerate(rows)} | {"clipped": np.array(count)}

    @contextmanager
    def _walker(self) -> Iterator[Walker]:
        run = self.settings.run
        key = (self.model.manifest.digest, run)
        with _turn, device_advice("Lower stage2.batch_size."):
            if key not in _loaded:
                release_network()
                network = accelerated(load_network(self.model), _worker_device(run.device), run)
                freeze_layers(network.backbone, self.settings.stage1.frozen_layers)
                _loaded[key] = Walker(network)
            yield _loaded[key]


def _worker_device(name: str) -> torch.device:
    """Local workers share out the GPUs, or the cores."""
    if not pools.worker_slot:
        return choose_device(name)
    number, count = pools.worker_slot
    torch.set_num_threads(max(1, usable_cores() // count))
    return choose_device(name, number % max(torch.cuda.device_count(), 1))
