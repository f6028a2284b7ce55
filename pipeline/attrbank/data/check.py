"""`data check`: what a data set holds, and what is wrong with it, before any training."""

import hashlib
import io
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, Unpack

import numpy as np

from attrbank.bank.plan import planned_bytes
from attrbank.commands.request import Options, Request
from attrbank.core.labels import SPLITS, side_counts
from attrbank.data.dataset import Dataset
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.data.load import load_dataset
from attrbank.execution.progress import Progress
from attrbank.execution.workers import usable_cores
from attrbank.settings.schema import Settings

FEW_TO_LEARN, FEW_TO_SCORE = 10, 5
EXAMPLES = 100
BLOCK = 512
# Asking timm would import torch. Other backbones are taken to be as wide as the default one.
POOLED_WIDTHS = {"test_resnet": 96, "resnet18": 512, "resnet50": 2048, "vit_small": 384, "vit_base": 768}
DEFAULT_WIDTH = 1024


def check_data(**options: Unpack[Options]) -> dict[str, Any]:
    """Count splits and labels, and find rare attributes, bad images and leaks between splits.

    Findings are returned, not raised. Each list of images has a `count` and at most 100 `examples`.
    """
    request = Request.parse(options)
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))
    counts = {split: side_counts(dataset.labels[dataset.indices(split)]) for split in SPLITS}
    total = np.sum(list(counts.values()), axis=0)

    def by_attribute(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(dataset.attributes, values.tolist(), strict=True))

    def rare(split: str, least: int) -> list[str]:
        return [dataset.attributes[index] for index in np.flatnonzero(counts[split].min(axis=1) < least)]

    sizes = {split: len(dataset.indices(split)) for split in SPLITS}
    return {
        "dataset": settings.data.name,
        "splits": sizes,
        "positives": by_attribute(total[:, 1]),
        "rates": by_attribute(total[:, 1] / np.maximum(total.sum(axis=1), 1)),
        "unknown": by_attribute(len(dataset) - total.sum(axis=1)),
        "positives_by_split": {split: by_attribute(counts[split][:, 1]) for split in SPLITS},
        "groups": dataset.groups,
        "exclusive": dataset.exclusive,
        "too_rare_to_learn": rare("train", FEW_TO_LEARN),
        "too_rare_to_score": {split: rare(split, FEW_TO_SCORE) for split in SPLITS[1:] if sizes[split]},
        "seen_identity": _seen_identities(dataset),
        **_image_findings(dataset),
        "disk": _disk(dataset, settings),
    }


def _seen_identities(dataset: Dataset) -> dict[str, int] | None:
    """How many images of val and of test show an identity that an earlier split has."""
    if dataset.identities is None or dataset.split is None:
        return None
    people, split = dataset.identities, dataset.split
    return {
        name: int(np.isin(people[split == code], people[split < code]).sum())
        for code, name in enumerate(SPLITS)
        if code
    }


def _inspect(dataset: Dataset, index: int) -> tuple[bytes, str | None]:
    """The digest of an image, or why it cannot be read."""
    try:
        content = dataset.path(index).read_bytes()
    except OSError as error:
        return b"", error.strerror
    try:
        open_rgb(io.BytesIO(content))
    except UnreadableImage as error:
        return b"", str(error)
    box = b"" if dataset.boxes is None else dataset.boxes[index].tobytes()
    return hashlib.sha256(content + box).digest(), None


def _image_findings(dataset: Dataset) -> dict[str, Any]:
    assert dataset.split is not None
    unreadable = []
    copies: dict[bytes, list[int]] = defaultdict(list)
    # Asked here first, since threads that fail on one missing file after another only hold each other up.
    root = os.fspath(dataset.root)
    exists = [os.path.exists(os.path.join(root, name)) for name in dataset.images]  # noqa: PTH110, PTH118
    missing = [name for name, there in zip(dataset.images, exists, strict=True) if not there]
    present = np.flatnonzero(exists).tolist()
    blocks = [present[start : start + BLOCK] for start in range(0, len(present), BLOCK)]
    pool = ThreadPoolExecutor(usable_cores())
    try:
        with Progress("Reading images", len(present), "images") as bar:
            inspected = pool.map(lambda block: [_inspect(dataset, index) for index in block], blocks)
            for index, (digest, fault) in zip(present, chain.from_iterable(inspected), strict=True):
                if fault:
                    unreadable.append(f"{dataset.images[index]}: {fault}")
                else:
                    copies[digest].append(index)
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)
    duplicates = [indices for indices in copies.values() if len(indices) > 1]
    leaking = [indices for indices in duplicates if len(set(dataset.split[indices].tolist())) > 1]
    findings: dict[str, list[Any]] = {"missing": missing, "unreadable": unreadable}
    for name, sets in (("duplicates", duplicates), ("duplicates_across_splits", leaking)):
        findings[name] = [[dataset.images[index] for index in indices[:EXAMPLES]] for indices in sets]
    return {name: {"count": len(found), "examples": found[:EXAMPLES]} for name, found in findings.items()}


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
