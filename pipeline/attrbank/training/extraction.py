"""The tasks of stage 2 that need the network. Each writes one staging file."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from attrbank import parallel
from attrbank.bank.plan import TRAJECTORY
from attrbank.bank.quantise import Quantiser
from attrbank.errors import AttrbankError
from attrbank.settings.schema import Settings
from attrbank.store.result import Result
from attrbank.training.batches import fetch
from attrbank.training.device import choose_device, memory_advice
from attrbank.training.goat import Walker
from attrbank.training.network import load_network, pooled_windows
from attrbank.training.staging import Staging

# A process loads the model once, and its tasks take turns with it.
_loaded: dict[tuple[str, str], Walker] = {}
_turn = threading.Lock()


def release_network() -> None:
    _loaded.clear()


@dataclass(frozen=True)
class Extraction:
    model: Result
    pixels: Path
    staging: Staging
    settings: Settings

    def stage_head(self, name: str) -> None:
        """The projection and classifier, so that packing can turn pooled features into rows without torch."""
        with self._walker() as walker:
            network = walker.network
            weight, bias = network.folded_projection()
            tensors = {"weight": network.weight, "bias": network.bias, "projection_bias": bias}
            tensors |= {f"projection_{attribute}": part for attribute, part in enumerate(weight)}
            self.staging.write(name, {entry: tensor.detach().cpu().numpy() for entry, tensor in tensors.items()})

    @torch.no_grad()
    def stage_plain(self, name: str, images: np.ndarray, is_train: np.ndarray, boxes: np.ndarray | None) -> None:
        """Un-augmented pooled features, logits and features in `boxes`, and the range of the training features."""
        layers = [] if boxes is None else [self.settings.stage2.window_layer]
        pixels, size = np.load(self.pixels, mmap_mode="r"), self.settings.stage2.batch_size
        with self._walker() as walker:
            network = walker.network
            low, high = torch.full_like(network.weight, torch.inf), torch.full_like(network.weight, -torch.inf)
            pooled, logits, windows = [], [], []
            for start in range(0, len(images), size):
                whole, maps = network.pooled_and_maps(fetch(pixels, images[start : start + size], low.device), layers)
                pooled.append(whole)
                if boxes is not None:
                    windows.append(pooled_windows(maps[layers[0]], boxes[start : start + size]))
                features = network.features(pooled[-1])
                logits.append(network.logits(features))
                if len(trained := features[torch.from_numpy(is_train[start : start + size])]):
                    low, high = torch.minimum(low, trained.amin(dim=0)), torch.maximum(high, trained.amax(dim=0))
            tensors = {"pooled": torch.cat(pooled), "logits": torch.cat(logits), "low": low, "high": high}
            tensors |= {"windows": torch.cat(windows)} if windows else {}
        if not tensors["logits"].isfinite().all():
            raise AttrbankError(
                "The model gives NaN or infinity, so stage 2 stopped. Train again with a lower stage1.lr."
            )
        self.staging.write(name, {entry: tensor.cpu().numpy() for entry, tensor in tensors.items()})

    def stage_trajectory(
        self,
        name: str,
        number: int,
        images: np.ndarray,
        labels: np.ndarray,
        kept: np.ndarray,
        centroids: np.ndarray,
        quantiser: Quantiser,
    ) -> None:
        """For each attribute, the codes of the views that `kept` (C, views) keeps, in order."""
        rng = np.random.default_rng([self.settings.stage2.seed, TRAJECTORY, number])
        pixels = np.load(self.pixels, mmap_mode="r")
        parts: list[list[np.ndarray]] = [[] for _ in kept]
        clipped = done = 0
        with self._walker() as walker:
            for features in walker.trajectory(pixels, images, labels, centroids, self.settings, rng):
                values = features.cpu().numpy()
                for attribute, keep in enumerate(kept[:, done : done + len(values)]):
                    codes, count = quantiser.of(attribute).encode(values[keep, attribute])
                    parts[attribute].append(codes)
                    clipped += count
                done += len(values)
        rows = {str(attribute): np.concatenate(codes) for attribute, codes in enumerate(parts)}
        self.staging.write(name, {**rows, "clipped": np.array(clipped)})

    @contextmanager
    def _walker(self) -> Iterator[Walker]:
        key = (self.model.manifest.digest, self.settings.run.device)
        with _turn, memory_advice("stage2.batch_size"):
            if key not in _loaded:
                release_network()
                _loaded[key] = Walker(load_network(self.model).on(_worker_device(self.settings.run.device)))
            yield _loaded[key]


def _worker_device(name: str) -> torch.device:
    """Local workers share out the GPUs, or the cores."""
    device = choose_device(name)
    if parallel.worker_slot:
        number, count = parallel.worker_slot
        torch.set_num_threads(max(1, parallel.usable_cores() // count))
        if device.type == "cuda" and device.index is None:
            return torch.device("cuda", number % torch.cuda.device_count())
    return device
