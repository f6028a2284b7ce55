"""A frozen backbone's features, as a result of their own. No label, attribute or split has a part in them."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.features import CHUNK_IMAGES
from attrbank.bank.format import FLOAT16_MAX, LEVELS
from attrbank.bank.writer import ArrayWriter
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers, batched
from attrbank.extraction.staging import Arrays, Staging
from attrbank.settings.schema import Settings
from attrbank.store.keys import current_key, draft_manifest
from attrbank.store.result import Inputs, Manifest

SHARD_IMAGES = 4 * CHUNK_IMAGES


def features_draft(settings: Settings, start: Inputs, keeps_patches: bool, precision: str | None) -> Manifest:
    """Describe a backbone's features, of no images yet. `start` has the digests of the backbone's files."""
    weights = start.weights
    if not (settings.model.pretrained or start.weights or start.init):
        weights = f"random, from seed {settings.stage1.seed}"
    inputs = Inputs(weights=weights, init=start.init, patches=keeps_patches, precision=precision)
    return draft_manifest("features", settings, inputs)


def of_images(draft: Manifest, dataset: Dataset) -> Manifest:
    """Return the manifest of such features of these images, in any order."""
    images = hashlib.sha256(np.unique(dataset.row_digests()).tobytes()).hexdigest()
    draft = with_fields(draft, inputs=with_fields(draft.inputs, images=images))
    return with_fields(draft, key=current_key(draft))


def stored_form(pooled: np.ndarray, patches: np.ndarray | None = None) -> Arrays:
    """Round pooled features to float16, and patches (images, P, D) to 8 bits within each image and channel."""
    if not np.isfinite(pooled).all():
        raise AttrbankError("The backbone returns NaN or infinity. Check model.weights, or set run.precision=float32.")
    arrays = {"pooled": pooled.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)}
    if patches is None:
        return arrays
    low, high = patches.min(axis=1, keepdims=True), patches.max(axis=1, keepdims=True)
    step = np.maximum((high - low) / LEVELS, np.finfo(np.float32).tiny)
    codes = np.rint((patches - low) / step).astype(np.uint8)
    return arrays | {"patches": codes, "patch_ranges": np.concatenate([low, step], axis=1)}


def write_features(
    folder: Path,
    dataset: Dataset,
    encode: Callable[[np.ndarray], Arrays],
    staging: Staging,
    workers: Workers,
) -> None:
    """Pass each distinct image through `encode` once, in order of digest, going on from what `staging` holds."""
    digests, images = np.unique(dataset.row_digests(), return_index=True)
    tasks = {f"shard-{number}": partial(encode, shard) for number, shard in enumerate(batched(images, SHARD_IMAGES))}
    staging.fill(tasks, workers, "Features", "parts")
    writer, read = ArrayWriter(folder), lru_cache(1)(staging.read)

    def rows(entry: str, part: slice) -> np.ndarray:
        number, start = divmod(part.start, SHARD_IMAGES)
        return read(f"shard-{number}", entry)[start : start + CHUNK_IMAGES]

    writer.group()
    writer.array("digests", digests.view(np.uint8).reshape(-1, 8))
    for entry in staging.entries("shard-0"):
        first = read("shard-0", entry)
        writer.rows(entry, (len(images), *first.shape[1:]), first.dtype, partial(rows, entry), CHUNK_IMAGES)
