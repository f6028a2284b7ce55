"""`data check`: what a data set holds, and what is wrong with it, before any training."""

from typing import Any, Unpack

import msgspec

from attrbank.api.options import DataOptions, takes_options
from attrbank.bank.plan import planned_bytes
from attrbank.core.messages import AttrbankError, log
from attrbank.data.check import Findings, check_patches, examine
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.data.windows import window_boxes
from attrbank.resolve.resolver import parse_request
from attrbank.settings.schema import ModelSettings, Settings, Stage1Settings, check_conflicts
from attrbank.store.keys import first_weights

# timm's answers for the presets' backbones, which spare seconds of importing torch. A test holds them to timm.
KNOWN_WIDTHS = {
    "convnext_base.fb_in22k": 1024,
    "resnet18.a1_in1k": 512,
    "test_resnet": 96,
    "vit_base_patch14_dinov2.lvd142m": 768,
    "vit_small_patch14_dinov2.lvd142m": 384,
}
KNOWN_PATCHES = {
    "convnext_base.fb_in22k": 4,
    "vit_base_patch14_dinov2.lvd142m": 14,
    "vit_small_patch14_dinov2.lvd142m": 14,
}
ASSUMED_WIDTH = 1024


@takes_options
def check_data(**options: Unpack[DataOptions]) -> dict[str, Any]:
    """Count splits and labels, report each column's role, and find rare attributes, bad images and leaks.

    Findings are returned, not raised: `blockers` lists those that would keep training from starting. Each list of
    images has a `count` and at most 100 `examples`.
    """
    request = parse_request(options)
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))
    findings = examine(dataset)
    blockers, width = _data_blockers(findings), ASSUMED_WIDTH
    try:
        width = _pooled_width(settings.model, dataset.attributes)
        check_conflicts(settings)
        first_weights(settings)
        if settings.stage2.windows != "none":
            window_boxes(settings.stage2, dataset)
    except AttrbankError as error:
        blockers.append(str(error))
    disk = _disk(dataset, settings, width)
    return {"dataset": settings.data.name, **msgspec.to_builtins(findings), "disk": disk, "blockers": blockers}


def _data_blockers(findings: Findings) -> list[str]:
    missing, unreadable, train = findings.missing.count, findings.unreadable.count, findings.splits["train"]
    applies = {
        f"{missing:,} images are missing from {findings.looked_in}. --data names another folder.": missing,
        f"{unreadable:,} images cannot be read.": unreadable,
        f"The train split has {train} images, and stage 1 needs at least 2.": train < 2,
    }
    return [blocker for blocker, holds in applies.items() if holds]


def _pooled_width(model: ModelSettings, attributes: list[str]) -> int:
    if model.backbone in KNOWN_WIDTHS and model.pooling == "backbone":
        patch = KNOWN_PATCHES.get(model.backbone, 1)
        check_patches(model.backbone, (patch, patch), model.height, model.width, "model.height and model.width")
        return KNOWN_WIDTHS[model.backbone]
    try:
        from attrbank.network.factory import describe_network
        from attrbank.training.feasibility import check_input_sizes
    except ImportError:
        log.warning(f"timm is not installed, so {model.backbone} is assumed to have {ASSUMED_WIDTH:,} features.")
        return ASSUMED_WIDTH
    spec = describe_network(model, attributes)
    check_input_sizes(spec, Stage1Settings())
    return spec.pooled_dim


def _disk(dataset: Dataset, settings: Settings, pooled: int) -> dict[str, int]:
    assert dataset.split is not None
    model = settings.model
    bank, staging = planned_bytes(dataset.labels, dataset.split, settings.stage2, model.feature_dim or pooled, pooled)
    return {
        "feature_dim": model.feature_dim or pooled,
        "bank_bytes": bank,
        "staging_bytes": staging,
        "pixel_bytes": len(dataset) * model.height * model.width * 3,
    }
