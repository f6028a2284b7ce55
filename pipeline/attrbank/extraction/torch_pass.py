"""A frozen backbone's pass in floats, through torch."""

import numpy as np
import torch
from msgspec.structs import replace as with_fields
from torch import nn

from attrbank.core.messages import log
from attrbank.execution.workers import batched, threaded_map
from attrbank.extraction.features import stored_form
from attrbank.extraction.staging import Arrays
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, device_advice, is_sound_in_bfloat16, worker_device
from attrbank.network.factory import load_tower
from attrbank.settings.schema import RunSettings
from attrbank.store.result import Result

BATCH_SIZE, LANE_BATCH_SIZE = 32, 8


class TorchEncoder:
    def __init__(self, backbone: Result, run: RunSettings) -> None:
        tower, device = load_tower(backbone), worker_device(run.device)
        if device.type == "cpu" and run.precision == "bfloat16" and not is_sound_in_bfloat16(tower):
            log.info("Computing in float32: in bfloat16 this CPU gets this network's features wrong.")
            run = with_fields(run, precision="float32")
        self.tower = accelerated(tower, device, run).requires_grad_(False)
        if tower.half_type:
            for layer in tower.backbone.modules():
                if type(layer) is nn.Linear:  # or autocast would convert its weights again for each batch
                    layer.to(tower.half_type)
        # Each core takes batches of its own, which spares the cores waiting for each other.
        self.has_lanes = device.type == "cpu" and not run.compile

    def __call__(self, pixels: np.ndarray) -> list[Arrays]:
        threads = torch.get_num_threads()
        lanes = threads if self.has_lanes else 1
        size = min(LANE_BATCH_SIZE, -(-len(pixels) // lanes)) if lanes > 1 else BATCH_SIZE

        def run(batch: np.ndarray) -> Arrays:
            torch.set_num_threads(threads // lanes)  # OpenMP keeps a count for each thread
            return self._features(batch)

        try:
            with device_advice("Use a smaller backbone or smaller images."):
                return list(threaded_map(run, batched(pixels, size), lanes if lanes > 1 else 0))
        finally:
            torch.set_num_threads(threads)

    @torch.inference_mode()
    def _features(self, pixels: np.ndarray) -> Arrays:
        images = upload(pixels, self.tower.device)
        if not any(self.tower.spec.grid):
            return stored_form(self.tower.pooled_and_maps(images, [])[0].cpu().numpy())
        pooled, cells = self.tower.pooled_and_patches(images)
        return stored_form(pooled.cpu().numpy(), cells.flatten(1, 2).cpu().numpy())
