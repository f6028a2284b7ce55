"""The torch engine, which runs any bundle on any device."""

import numpy as np
import torch

from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.torch_graph import Predictor
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, choose_device, describe_device, device_advice
from attrbank.settings.schema import RunSettings


class TorchEngine:
    name = "torch"
    lanes = 1

    def __init__(self, bundle: Bundle, run: RunSettings) -> None:
        self.device = choose_device(run.device)
        self.on_cpu = self.device.type == "cpu"
        self.predictor = Predictor(bundle).to(self.device)
        accelerated(self.predictor.network, self.device, run)
        self.description = f"torch on {describe_device(self.device, self.predictor.network.half_type)}"

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.inference_mode(), device_advice("Lower the batch size."):
            logits, baseline = self.predictor(upload(pixels, self.device))
            return logits.cpu().numpy(), baseline.cpu().numpy()
