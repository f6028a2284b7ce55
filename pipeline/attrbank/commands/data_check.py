"""`data check`: what a data set holds, and what is wrong with it, before any training."""

from typing import Any, Unpack

import msgspec

from attrbank.bank.plan import planned_bytes
from attrbank.commands.options import DataOptions, described
from attrbank.commands.resolver import parse_request
from attrbank.data.check import examine
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.settings.schema import Settings

# Asking timm would import torch. Other backbones are taken to be as wide as the default one.
POOLED_WIDTHS = {"test_resnet": 96, "resnet18": 512, "resnet50": 2048, "vit_small": 384, "vit_base": 768}
DEFAULT_WIDTH = 1024


@described
def check_data(**options: Unpack[DataOptions]) -> dict[str, Any]:
    """Count splits and labels, and find rare attributes, bad images and leaks between splits.

    Findings are returned, not raised. Each list of images has a `count` and at most 100 `examples`.
    """
    request = parse_request(options)
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))
    return {"dataset": settings.data.name, **msgspec.to_builtins(examine(dataset)), "disk": _disk(dataset, settings)}


def _disk(dataset: Dataset, settings: Settings) -> dict[str, int]:
    assert dataset.split is not None
    model = settings.model
    pooled = next((width for name, width in POOLED_WIDTHS.items() if model.backbone.startswith(name)), DEFAULT_WIDTH)
    pooled *= 2 if model.pooling == "token+patches" else 1
    bank, staging = planned_bytes(dataset.labels, dataset.split, settings.stage2, model.feature_dim or pooled, pooled)
    pixels = len(dataset) * model.height * model.width * 3
    return {
        "feature_dim": model.feature_dim or pooled,
        "bank_bytes": bank,
        "staging_bytes": staging,
        "pixel_bytes": pixels,
    }
