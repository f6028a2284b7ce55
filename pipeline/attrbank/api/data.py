"""`data check`: what a data set holds, and what is wrong with it, before any training."""

from typing import Any, NamedTuple, Unpack

import msgspec

from attrbank.api.options import DataOptions, takes_options
from attrbank.bank.plan import planned_bytes
from attrbank.core.messages import AttrbankError, log
from attrbank.core.regions import REGIONS
from attrbank.data.check import Findings, check_patches, examine
from attrbank.data.dataset import Dataset
from attrbank.data.windows import window_boxes
from attrbank.resolve.resolver import parse_request
from attrbank.settings.schema import ModelSettings, Settings, Stage1Settings, check_conflicts
from attrbank.settings.values import to_settings
from attrbank.store.keys import first_weights
from attrbank.workflow.datasets import answered_dataset
from attrbank.workflow.methods.method import Job
from attrbank.workflow.stages import METHODS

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
USUAL_PATCH = 16


class _Widths(NamedTuple):
    model: ModelSettings
    pooled: int
    feature: int
    patch_bytes: int  # of an image, roughly


@takes_options
def check_data(**options: Unpack[DataOptions]) -> dict[str, Any]:
    """Count splits and labels, report each column's role, and find rare attributes, bad images and leaks.

    Findings are returned, not raised: `blockers` lists those that would keep training from starting. Each list of
    images has a `count` and at most 100 `examples`.
    """
    request = parse_request(options)
    settings = request.settings()
    dataset = answered_dataset(request)
    findings = examine(dataset)
    blockers, towers = _data_blockers(findings), [_Widths(settings.model, ASSUMED_WIDTH, ASSUMED_WIDTH, 0)]
    try:
        members = METHODS[settings.stage1.method].members(Job(request, settings, dataset))
        own = [each.settings if isinstance(each, Job) else to_settings(each.manifest.settings) for each in members]
        towers = [_widths(each, dataset.attributes) for each in own or [settings]]
        check_conflicts(settings)
        first_weights(settings)
        if settings.stage2.windows != "none":
            window_boxes(settings.stage2, dataset)
    except AttrbankError as error:
        blockers.append(str(error))
    disk = _disk(dataset, settings, towers)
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


def _widths(settings: Settings, attributes: list[str]) -> _Widths:
    model = settings.model
    pooled = _pooled_width(model, attributes)
    if settings.stage1.method != "queries":
        return _Widths(model, pooled, model.feature_dim or pooled, 0)
    # A transformer's pooled feature has three stripes of two maps, and an embedding for each region.
    channels = pooled // (6 + (len(REGIONS) if model.pooling == "regions" else 1))
    return _Widths(model, pooled, channels, (model.height * model.width // USUAL_PATCH**2 + 8) * channels + 2 * pooled)


def _disk(dataset: Dataset, settings: Settings, towers: list[_Widths]) -> dict[str, int]:
    assert dataset.split is not None
    feature_dim, pooled = sum(tower.feature for tower in towers), sum(tower.pooled for tower in towers)
    bank, staging = planned_bytes(dataset.labels, dataset.split, settings.stage2, feature_dim, pooled)
    return {
        "feature_dim": feature_dim,
        "bank_bytes": bank,
        "staging_bytes": staging,
        "pixel_bytes": len(dataset) * sum(tower.model.height * tower.model.width * 3 for tower in towers),
        "patch_bytes": len(dataset) * sum(tower.patch_bytes for tower in towers),
    }
