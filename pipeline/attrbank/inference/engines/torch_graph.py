"""An export's network and heads as one torch module."""

import numpy as np
import torch
from torch import Tensor, nn

from attrbank.data.histograms import CHANNELS, window_histograms
from attrbank.inference.bundle import Bundle, Part
from attrbank.network.factory import load_network
from attrbank.network.network import pooled_windows


class Predictor(nn.Module):
    """Pixels (B, H, W, 3) in 0 to 255, to the heads' logits and those of their natural-rate baseline."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self.network = load_network(bundle.model)
        self.heads = nn.ModuleList()
        for index, part in enumerate(bundle.meta.parts):
            prefix = f"{index}/"
            tensors = {
                name.removeprefix(prefix): value for name, value in bundle.tensors.items() if name.startswith(prefix)
            }
            self.heads.append(_Head(part, tensors, self.network.spec.attributes))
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
    weight: Tensor
    bias: Tensor
    baseline: Tensor | None

    def __init__(self, part: Part, tensors: dict[str, np.ndarray], network_attributes: list[str]) -> None:
        super().__init__()
        self.part, self.arrays = part, tensors
        for name in ("weight", "bias", "baseline"):
            self.register_buffer(name, torch.tensor(tensors[name]) if name in tensors else None)
        self.rows: list[int] | slice = slice(None)  # all of them, in order, need no copy
        if self.baseline is None and part.attributes != network_attributes:
            self.rows = [network_attributes.index(name) for name in part.attributes]

    def forward(
        self, pixels: Tensor, pooled: Tensor, maps: dict[int, Tensor], features: Tensor, stage1: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.part.feature == "attribute":
            logits = (features[:, self.rows] * self.weight).sum(dim=2) + self.bias
        else:
            logits = nn.functional.linear(
                self._windows(pixels, maps) if self.part.windows else pooled, self.weight, self.bias
            )
        if self.baseline is None:
            return logits, stage1[:, self.rows]
        return logits, nn.functional.linear(pooled, self.baseline[:, :-1], self.baseline[:, -1])

    def _windows(self, pixels: Tensor, maps: dict[int, Tensor]) -> Tensor:
        windows = self.part.windows
        assert windows and windows.boxes
        boxes = np.array(windows.boxes, np.float32)
        if windows.source == "histograms":
            codebooks = {name: self.arrays[f"codebook_{name}"] for name in CHANNELS}
            described = [window_histograms(image, boxes, codebooks).ravel() for image in pixels.cpu().numpy()]
            return torch.from_numpy(np.stack(described)).to(pixels.device)
        return pooled_windows(maps[windows.layer], boxes).flatten(1)
