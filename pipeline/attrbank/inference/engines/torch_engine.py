"""The torch engine, which runs any bundle on any device."""

import numpy as np
import torch
from msgspec.structs import replace as with_fields
from torch import Tensor, nn

from attrbank.data.windows import CHANNELS, window_histograms
from attrbank.heads.classifiers import Linear, restore_classifier
from attrbank.inference.bundle import Bundle
from attrbank.network.batches import upload
from attrbank.network.device import accelerated, choose_device, describe_tower, device_advice
from attrbank.network.factory import load_network
from attrbank.network.network import pooled_windows
from attrbank.network.tower import Encoded
from attrbank.settings.schema import RunSettings


class Predictor(nn.Module):
    """Pixels (B, H, W, 3) in 0 to 255, to the heads' logits, their natural-rate baseline's, and any heat maps."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.network = load_network(bundle.model)
        self.heads = nn.ModuleList(_Head(bundle, index) for index in range(len(bundle.meta.parts)))
        windows = [part.windows for part in bundle.meta.parts if part.windows]
        self.layers = sorted({meta.layer for meta in windows if meta.source == "backbone"})
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        encoded = self.network.encode(pixels, self.layers)
        return [torch.cat(parts, dim=1) for parts in zip(*(head(pixels, encoded) for head in self.heads), strict=True)]


class _Head(nn.Module):
    """A head of any kind, with its tensors as buffers so that they follow the device."""

    def __init__(self, bundle: Bundle, index: int) -> None:
        super().__init__()
        self.part = bundle.meta.parts[index]
        self.arrays = restore_classifier(self.part.kind, self.part.feature, bundle.tensors_of(index)).for_inference()
        for name, values in self.arrays.items():
            self.register_buffer(name, torch.tensor(values))
        self.rows: list[int] | slice = slice(
            None
        )  # the network's attributes that this head reads; a slice copies nothing
        if "baseline" not in self.arrays and self.part.attributes != bundle.spec.attributes:
            self.rows = [bundle.spec.attributes.index(name) for name in self.part.attributes]

    def forward(self, pixels: Tensor, encoded: Encoded) -> list[Tensor]:
        tensors = {name: getattr(self, name) for name in self.arrays}
        classifier = restore_classifier(self.part.kind, self.part.feature, tensors)
        sources = {
            "attribute": lambda: encoded.features[:, self.rows],
            "pooled": lambda: encoded.pooled,
            "patches": lambda: encoded.patches,
            "window": lambda: self._windows(pixels, encoded.maps),
        }
        features = {kind: sources[kind]() for kind in classifier.reads}
        logits = classifier.logits(features, torch)
        if "baseline" not in tensors:
            heat_maps = [] if encoded.heat_maps is None else [encoded.heat_maps[:, self.rows]]
            if (own := classifier.heat_maps(features, torch)) is not None:
                heat_maps = [own.reshape_as(heat_maps[0])]
            return [logits, encoded.logits[:, self.rows], *heat_maps]
        baseline = Linear.of("pooled", tensors["baseline"]).logits({"pooled": encoded.pooled}, torch)
        if encoded.heat_maps is None:
            return [logits, baseline]
        # Attributes that `extend` added have no query.
        return [
            logits,
            baseline,
            torch.zeros_like(encoded.heat_maps[:, :1]).expand(-1, len(self.part.attributes), -1, -1),
        ]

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
        # In training, `auto` is 16 bits on CUDA. An export's answers must not depend on the device.
        exact = with_fields(run, precision="float32") if run.precision == "auto" else run
        accelerated(self.predictor.network, self.device, exact)
        self.description = f"torch on {describe_tower(self.predictor.network.towers[0])}"

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, baseline, *_ = self._outputs(pixels)
        return logits, baseline

    def logits_and_heat_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, _, heat_maps = self._outputs(pixels)
        return logits, heat_maps

    def _outputs(self, pixels: np.ndarray) -> list[np.ndarray]:
        with torch.inference_mode(), device_advice("Lower the batch size."):
            return [output.cpu().numpy() for output in self.predictor(upload(pixels, self.device))]
