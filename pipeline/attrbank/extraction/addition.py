"""A bank with more images. Only the ends of its arrays are written again."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.format import Quantiser, SideRows
from attrbank.bank.reader import BankReader
from attrbank.bank.snapshot import SnapshotWriter, append_rows
from attrbank.core.labels import TRAIN, has_label
from attrbank.data.dataset import Dataset, digest_images
from attrbank.execution.workers import usable_cores
from attrbank.extraction.relabel import probe_again
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry

CODES, LOGITS = "codes", "stage1/logits"


class NewRows(NamedTuple):
    """What a model gives for a batch of images that join its bank."""

    features: np.ndarray  # (images, attributes, M), or (images, 1, M) if all attributes share them
    arrays: dict[str, np.ndarray]  # the batch's part of the bank's other arrays, by name


def write_with_added(
    folder: Path, bank: BankReader, known: KnownImages, new: Dataset, batches: Iterable[NewRows]
) -> dict[str, FileEntry]:
    """Write `bank` with the images of `new`, which has its attributes and its numbers for identities."""
    assert new.split is not None
    writer, numbers, is_train = SnapshotWriter(bank, folder), len(bank.split) + np.arange(len(new)), new.split == TRAIN
    parts = [_coded(bank, batch) for batch in batches]
    arrays = {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
    codes = arrays.pop(CODES)

    def append(attribute: int) -> tuple[SideRows, SideRows]:
        own = codes[:, attribute]
        if not bank.meta.shared_features:
            writer.append(f"attributes/{attribute}/held_out", own[~is_train])
        return append_rows(writer, attribute, own[is_train], numbers[is_train], new.labels[is_train, attribute])

    with ThreadPoolExecutor(usable_cores()) as pool:
        rows = list(pool.map(append, range(len(bank.meta.attributes))))
    labels, split = np.concatenate([bank.labels, new.labels]), np.concatenate([bank.split, new.split])
    logits = np.concatenate([bank.stage1_logits, arrays[LOGITS]])
    if bank.meta.shared_features and has_label(new.labels[is_train]).any():
        del arrays[LOGITS]
        features = np.concatenate([bank.common_features().read(), arrays["images/shared"]])
        logits = probe_again(writer, features, labels, split)
    for name, values in (_per_image(bank, new) | arrays).items():
        if bank.has(name):
            writer.append(name, values)
    writer.restate_stage1(labels, split, logits)
    known.joined(digest_images(new), np.arange(len(new))).write(folder)
    return writer.finish(with_fields(bank.meta, rows=rows, first_added=bank.first_added))


def _coded(bank: BankReader, batch: NewRows) -> dict[str, np.ndarray]:
    """The logits are by the bank's own classifiers, which answers may have changed."""
    quantiser = Quantiser(bank.read("quantisation/scale"), bank.read("quantisation/offset"), bank.meta.dtype)
    logits = (batch.features * bank.read("stage1/weight")).sum(axis=2) + bank.read("stage1/bias")
    arrays = {CODES: quantiser.encode(batch.features)[0], LOGITS: logits, "images/shared": batch.features[:, 0].copy()}
    return arrays | batch.arrays


def _per_image(bank: BankReader, new: Dataset) -> dict[str, np.ndarray]:
    assert new.split is not None and new.identities is not None
    blank = np.full(len(new), "", object)
    metadata = [new.metadata.get(name, blank) for name in bank.metadata_names()]
    return {
        "images/labels": new.labels,
        "images/split": new.split,
        "images/name": np.array(new.images, object),
        "images/identity": new.identities,
        "images/class": np.full(len(new), -1),
        "images/metadata": np.stack(metadata or [blank], axis=1),
    }
