"""A frozen backbone's pooled features, as a result of their own. No label, attribute or split has a part in them."""

import hashlib
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.format import StoredArray
from attrbank.bank.writer import ArrayWriter
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import Workers, batched
from attrbank.extraction.goat import Extraction, release_network
from attrbank.extraction.staging import Staging
from attrbank.settings.schema import Settings
from attrbank.store.files import writing_npy
from attrbank.store.keys import draft_manifest, first_weights
from attrbank.store.result import Manifest, Result

SHARD_IMAGES = 256
READ_AT_ONCE = 8192


def features_draft(dataset: Dataset, settings: Settings) -> Manifest:
    """The manifest of the features of these images, in whatever order a data set lists them."""
    inputs = first_weights(settings)
    if not (settings.model.pretrained or inputs.weights or inputs.init):
        inputs = with_fields(inputs, weights=f"random, from seed {settings.stage1.seed}")
    images = hashlib.sha256(np.unique(dataset.row_digests()).tobytes()).hexdigest()
    return draft_manifest("features", settings, with_fields(inputs, images=images))


def write_features(folder: Path, dataset: Dataset, extraction: Extraction, staging: Staging, workers: Workers) -> None:
    """Pass each distinct image through the backbone once, in order of digest, going on from what `staging` holds."""
    digests, images = np.unique(dataset.row_digests(), return_index=True)
    extraction = extraction.with_precision_settled(staging.folder)
    shards = enumerate(batched(images, SHARD_IMAGES))
    tasks = {f"pooled-{number}": partial(extraction.pooled, shard) for number, shard in shards}
    try:
        staging.fill(tasks, workers, "Features", "parts")
    finally:
        release_network()
    writer = ArrayWriter(folder)
    writer.group()
    writer.array("digests", digests.view(np.uint8).reshape(-1, 8))
    writer.array("pooled", np.load(staging.gather(list(tasks), "pooled"), mmap_mode="r"))


def copy_features(features: Result, dataset: Dataset, path: Path, scratch: Path) -> np.ndarray:
    """Write the features to the .npy file `path` in the data set's order, and return them mapped from it."""
    rows = np.unique(dataset.row_digests(), return_inverse=True)[1]
    stored, by_digest = StoredArray(features, "pooled"), scratch / "by-digest.npy"
    with writing_npy(by_digest, stored.shape, "float16") as file:
        for chunk in stored.chunks():
            file.write(chunk.tobytes())
    with writing_npy(path, (len(rows), stored.shape[1]), "float16") as file:
        for part in batched(rows, READ_AT_ONCE):
            file.write(np.load(by_digest, mmap_mode="r")[part].tobytes())
    return np.load(path, mmap_mode="r")
