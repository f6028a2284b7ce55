"""The torch engine, which runs any bundle on any device."""

import numpy as np
import torch
from torch import Tensor, nn

from attrbank.data.windows import CHANNELS, window_histograms
from attrbank.heads.classifiers import Linear, restore_classifier
from attrbank.inference.bundle import Bundle
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, choose_device, describe_device, device_advice
from attrbank.network.factory import load_network
from attrbank.network.network import pooled_windows
from attrbank.settings.schema import RunSettings


class Predictor(nn.Module):
    """Pixels (B, H, W, 3) in 0 to 255, to the heads' logits and those of their natural-rate baseline."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.network = load_network(bundle.model)
        self.heads = nn.ModuleList(_Head(bundle, index) for index in range(len(bundle.meta.parts)))
        windows = [part.windows for part in bundle.meta.parts if part.windows]
        self.layers = sorted({meta.layer for meta in windows if meta.source == "backbone"})
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        pooled, maps = self.network.pooled_and_maps(pixels, self.layers)
        features = self.network.features(pooled)
        stage1 = self.network.logits(features)
        logits, baselines = zip(*(head(pixels, pooled, maps, features, stage1) for head in self.heads), strict=True)
        return torch.cat(logits, dim=1), torch.cat(baselines, dim=1)


class _Head(nn.Module):
    """A head of any kind, with its tensors as buffers so that they follow the device."""

    def __init__(self, bundle: Bundle, index: int) -> None:
        super().__init__()
        self.part, self.arrays = bundle.meta.parts[index], bundle.tensors_of(index)
        for name, values in self.arrays.items():
            self.register_buffer(name, torch.tensor(values))
        self.rows: list[int] | slice = slice(None)  # all of them, in order, need no copy
        if "baseline" not in self.arrays and self.part.attributes != bundle.spec.attributes:
            self.rows = [bundle.spec.attributes.index(name) for name in self.part.attributes]

    def forward(
        self, pixels: Tensor, pooled: Tensor, maps: dict[int, Tensor], features: Tensor, stage1: Tensor
    ) -> tuple[Tensor, Tensor]:
        tensors = {name: getattr(self, name) for name in self.arrays}
        classifier = restore_classifier(self.part.kind, self.part.feature, tensors)
        sources = {
            "attribute": lambda: features[:, self.rows],
            "pooled": lambda: pooled,
            "window": lambda: self._windows(pixels, maps),
        }
        logits = classifier.logits({kind: sources[kind]() for kind in classifier.reads}, torch)
        if "baseline" not in tensors:
            return logits, stage1[:, self.rows]
        return logits, Linear.of("pooled", tensors["baseline"]).logits({"pooled": pooled}, torch)

    def _windows(self, pixels: Tensor, maps: dict[int, Tensor]) -> Tensor:
        windows = self.part.windows
        assert windows and windows.boxes
        boxes = np.array(windows.boxes, np.float32)
        if windows.source == "histograms":
            codebooks = {name: self.arrays[f"codebook_{name}"] for name in CHANNELS}
            histograms = [window_histograms(image, boxes, codebooks).ravel() for image in pixels.cpu().numpy()]
            return torch.from_numpy(np.stack(histograms)).to(pixels.device)
        return pooled_windows(maps[windows.layer], boxes).flatten(1)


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
