"""The real towers beside their makers' outputs, which google/siglip2-base-patch16-224 gives through transformers."""

import numpy as np
import pytest
import torch

from attrbank.network.download import DUAL_ENCODERS
from attrbank.network.factory import describe_network, pretrained_network
from attrbank.network.text import TextTower
from attrbank.settings.schema import ModelSettings

# Every 96th number.
EMBEDDING = [0.0498, -0.7727, -0.9328, -0.1365, -0.2887, -0.1114, 0.4077, 0.0849]
PATCH_15 = [-3.1238, -2.4108, 2.2076, -1.9832, -0.1739, 3.3885, 2.6508, 0.9666]
HAT = [0.00659, -0.02978, 0.01803, 0.0164, -0.00529, -0.01283, -0.0065, 0.00464]


@pytest.mark.slow
def test_both_towers_give_what_their_makers_do():
    model = ModelSettings(
        "vit_base_patch16_siglip_224.v2_webli", height=224, width=224, pooling="stripes", feature_dim=1
    )
    network = pretrained_network(describe_network(model, ["a"]), model).eval()
    rows, columns = np.mgrid[:224, :224]
    pixels = np.stack([rows, columns, rows * columns // 64 % 256], axis=2).astype(np.uint8)
    with torch.no_grad():
        pooled, patches = network.pooled_and_patches(torch.from_numpy(pixels)[None])
    # timm computes GELU exactly, and the makers by its tanh approximation.
    assert pooled[0, :768:96].tolist() == pytest.approx(EMBEDDING, abs=0.01)
    assert patches[0, 1, 1, ::96].tolist() == pytest.approx(PATCH_15, abs=0.05)
    assert network.spec.licence.lower() == "apache-2.0"
    found = TextTower(DUAL_ENCODERS[model.backbone]).text_vectors(["a woman", "A person, wearing a_hat!"])
    assert found[1, ::96].tolist() == pytest.approx(HAT, abs=1e-4)
