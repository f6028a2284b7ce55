"""Manifests of earlier releases, lifted to today's as they are opened. No other code knows of them."""

from typing import Any

from attrbank.settings.schema import OWN_FORMATS
from attrbank.settings.values import within, without_removed
from attrbank.store.kinds import STAGES, sections_of

# What each setting was in effect before it existed. These never change, though the defaults may.
# A key leaves out those of this first table while they have these values, so the results of 0.2 keep their keys.
ADDED_SINCE_0_2: dict[str, Any] = {
    "data.plain_phrase": "a person",
    "data.detect": None,
    "data.detector": "facebook/detr-resnet-50",
    "stage2.compress": "auto",
    "refit.focal_gamma": 2.0,
    "refit.focal_alpha": None,
    "refit.asl_gamma_positive": 0.0,
    "refit.asl_gamma_negative": 4.0,
    "refit.asl_margin": 0.05,
    "refit.tau": 1.0,
    "refit.parameters": {},
}
BEFORE_THEY_EXISTED: dict[str, Any] = ADDED_SINCE_0_2 | {
    "data.train_on": "train",
    "data.metadata": [],
    "data.attribute_columns": [],
    "data.tags": [],
    "data.tag_separator": None,
    "data.box_columns": [],
    "data.box_format": "auto",
    "data.box_classes": [],
    "data.least_confidence": None,
    "data.find_splits": True,
    "data.protocol": "auto",
    "data.empty": "auto",
    "data.phrases": {},
    "data.rename": {},
    "data.boxes": None,
    "data.first_frame": None,
    "model.members": [],
    "stage1.method": "finetune",
    "stage1.final_epochs": 2,
    "stage1.smoothing": 0.0,
    "stage1.warp": 0.0,
    "stage1.jitter": 0.0,
    "stage1.frame_discount": 0.0,
    "refit.head": "linear",
    "refit.memory": "auto",
    "refit.least_labels": 0,
    "refit.choose_on": "all",
    "refit.frame_discount": 0.0,
}


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """The content of a manifest of any release, in today's terms."""
    manifest = _without_chain(manifest)
    stored, kind, stage = manifest.get("settings"), manifest.get("kind"), str(manifest.get("stage"))
    if kind == "export" and isinstance(inputs := manifest.get("inputs"), dict) and "head0" in inputs:
        return manifest | {"inputs": {"heads": list(inputs.values())}}
    if not (stored and isinstance(stored, dict) and stage in STAGES):
        return manifest
    stored = without_removed(stored)
    lifted = manifest | {"settings": within(BEFORE_THEY_EXISTED, *sections_of(stage)) | stored}
    if "data.protocol" in stored or kind == "features":  # as it is since version 0.2
        return lifted
    lifted["settings"] = BEFORE_THEY_EXISTED | stored  # 0.1 stored the settings of later stages whole
    if stored.get("data.format") in OWN_FORMATS:
        # Version 0.1 split users' data as it does published data, so the same images may lie in train and test.
        lifted["settings"] |= {"data.protocol": "published", "data.empty": "unknown"}
    elif kind in ("model", "bank") and not _has_faulty_backbone(stored):
        lifted["algorithm"] = 2  # nothing that revision 2 mended concerns it
    return lifted


def _without_chain(manifest: dict[str, Any]) -> dict[str, Any]:
    """Up to 0.2, `relabel` and `bank add` made chains of banks. Each of those is a snapshot of the chain's first."""
    if not manifest.get("parent"):
        return manifest
    ancestors = manifest.get("ancestors")
    base = ancestors[0] if ancestors and isinstance(ancestors, list) else manifest["parent"]
    return manifest | {"base": base} | ({"stage": "snapshot"} if manifest.get("kind") == "bank" else {})


def _has_faulty_backbone(settings: dict[str, Any]) -> bool:
    """The first release let frozen batch norms move, and could pass over a file's weights in silence."""
    is_of_first_release = "stage1.method" not in settings
    return is_of_first_release and bool(settings.get("stage1.frozen_layers") or settings.get("model.weights"))
