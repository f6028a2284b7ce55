"""The pass of images through a frozen backbone, by whichever way a short timing finds fastest on this machine."""

import threading
import time
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import torch
from msgspec.structs import replace as with_fields
from torch import nn

from attrbank.core.messages import log
from attrbank.execution.workers import batched, threaded_map
from attrbank.extraction.features import Engine, stored_form
from attrbank.extraction.staging import Arrays
from attrbank.network.batches import upload
from attrbank.network.device import (
    LEAST_GAIN,
    accelerated,
    choose_device,
    describe_device,
    device_advice,
    half_type,
    has_bfloat16_kernels,
    is_sound_in_bfloat16,
    precision_name,
    release_memory,
    worker_device,
)
from attrbank.network.factory import load_tower
from attrbank.network.tower import Tower
from attrbank.settings.schema import RunSettings
from attrbank.store.files import write_json
from attrbank.store.result import Result

BATCH_SIZE, LANE_BATCH_SIZE = 32, 8
TIMED_IMAGES_A_CORE, TIMED_ROUNDS = 3, 2
CHOICE = "engine.json"

_turn = threading.Lock()  # a process loads the backbone once, and its tasks take turns with it


@dataclass(frozen=True)
class FrozenPass:
    """All that a worker needs to pass images through a backbone."""

    backbone: Result
    pixels: Path
    scratch: Path
    run: RunSettings
    engine: Engine = field(default_factory=Engine)

    def with_engine_chosen(self) -> "FrozenPass":
        """Choose once, so that every worker, and a resumed run, computes alike."""
        device, note = choose_device(self.run.device), self.scratch / CHOICE
        if not note.exists():
            stated = Engine(precision_name(half_type(self.run.precision, device)))
            write_json(note, self._fastest(stated) if device.type == "cpu" else stated)
        engine = msgspec.json.decode(note.read_bytes(), type=Engine)
        sharing = ", a batch on each core" if engine.batch_a_core else ""
        log.info(f"Running on {describe_device(device, half_type(engine.precision, device))}{sharing}.")
        return replace(self, engine=engine)

    def features(self, images: np.ndarray) -> Arrays:
        """Return the features of these rows of the pixels, in the form in which they are stored."""
        with _turn, device_advice("Use a smaller backbone or smaller images."):
            return self._features(np.load(self.pixels, mmap_mode="r")[images])

    def release(self) -> None:
        """Free the backbone that this process has loaded."""
        _load_tower.cache_clear()
        release_memory()

    def _features(self, pixels: np.ndarray) -> Arrays:
        network, threads = self._network(), torch.get_num_threads()
        lanes = threads if self.engine.batch_a_core else 1
        size = min(LANE_BATCH_SIZE, -(-len(pixels) // lanes)) if self.engine.batch_a_core else BATCH_SIZE

        def run(batch: np.ndarray) -> Arrays:
            torch.set_num_threads(threads // lanes)  # OpenMP keeps a count for each thread
            with torch.inference_mode():
                images = upload(batch, network.device)
                if not any(network.spec.grid):
                    return stored_form(network.pooled_and_maps(images, [])[0].cpu().numpy())
                pooled, cells = network.pooled_and_patches(images)
                return stored_form(pooled.cpu().numpy(), cells.flatten(1, 2).cpu().numpy())

        try:
            parts = list(threaded_map(run, batched(pixels, size), lanes if lanes > 1 else 0))
        finally:
            torch.set_num_threads(threads)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _network(self) -> Tower:
        run = with_fields(self.run, precision=self.engine.precision)
        return _load_tower(self.backbone.location, worker_device(self.run.device), run)

    def _fastest(self, stated: Engine) -> Engine:
        """Time the ways that run.precision allows. One that costs precision must gain clearly."""
        precisions = [stated.precision]
        if self.run.precision == "fastest" and has_bfloat16_kernels() and is_sound_in_bfloat16(self._network()):
            precisions.append("bfloat16")
        # Cores can share each batch, or take one each, which spares them waiting for each other.
        can_split = torch.get_num_threads() > 1 and not self.run.compile
        ways = [Engine(precision, splits) for precision in precisions for splits in [False, *[True] * can_split]]
        if len(ways) == 1:
            return stated
        return min(
            ways, key=lambda way: self._seconds_an_image(way) * (1 if way.precision == stated.precision else LEAST_GAIN)
        )

    def _seconds_an_image(self, engine: Engine) -> float:
        trial, count = replace(self, engine=engine), TIMED_IMAGES_A_CORE * torch.get_num_threads()
        pixels = np.array(np.load(self.pixels, mmap_mode="r")[:count])
        seconds = []
        for _ in range(TIMED_ROUNDS):
            start = time.perf_counter()
            trial._features(pixels)
            seconds.append(time.perf_counter() - start)
        return min(seconds) / len(pixels)


@lru_cache(1)
def _load_tower(location: str, device: torch.device, run: RunSettings) -> Tower:
    _load_tower.cache_clear()  # or memory would hold the one before while this one loads
    network = accelerated(load_tower(Result.open(location)), device, run).requires_grad_(False)
    if network.half_type:
        for layer in network.backbone.modules():
            if type(layer) is nn.Linear:  # or autocast would convert its weights again for each batch
                layer.to(network.half_type)
    return network
