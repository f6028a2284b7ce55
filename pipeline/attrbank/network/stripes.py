"""`model.pooling=stripes`: the backbone's own feature, beside horizontal stripes of two of its layers.

Stripes tell a hat from shoes, and the earlier layer still has the colours and textures that the last one drops.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from attrbank.data.windows import window_weights
from attrbank.network.batches import upload

STRIPES = 3
FEW_MAPS = 6  # a convolutional network has a map for each stage, and a transformer one for each block


def striped_features(backbone: Any, images: Tensor) -> Tensor:
    if not hasattr(backbone, "forward_intermediates"):
        return backbone(images).float()
    last, maps = backbone.forward_intermediates(images, norm=True, output_fmt="NCHW")
    earlier = maps[len(maps) // 2 - 1] if len(maps) > FEW_MAPS else maps[-min(2, len(maps))]
    return torch.cat([backbone.forward_head(last).float(), _stripes(earlier), _stripes(maps[-1])], dim=1)


def _stripes(feature_map: Tensor) -> Tensor:
    """A map (B, D, h, w) averaged over each stripe by area, to shape (B, stripes × D)."""
    boxes = np.array([(0, row / STRIPES, 1, (row + 1) / STRIPES) for row in range(STRIPES)], np.float32)
    weights = upload(window_weights(boxes, feature_map.shape[2], 1), feature_map.device)
    with torch.autocast(feature_map.device.type, enabled=False):
        return (weights @ feature_map.float().mean(dim=3).transpose(1, 2)).flatten(1)
