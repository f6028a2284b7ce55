"""What a data set holds, and what is wrong with it, before any training."""

import hashlib
import io
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from attrbank.core.labels import SPLITS, has_label, side_counts, split_counts
from attrbank.data.dataset import ColumnRole, Dataset
from attrbank.data.images import UnreadableImage, open_rgb
from attrbank.data.paths import DEPTH, search_root
from attrbank.execution.progress import Progress
from attrbank.execution.workers import usable_cores

FEW_TO_LEARN, FEW_TO_SCORE = 10, 5
EXAMPLES = 100
BLOCK = 512


class ImageList(msgspec.Struct, frozen=True):
    count: int
    examples: list[Any]


class Findings(msgspec.Struct, frozen=True):
    splits: dict[str, int]
    labelled: dict[str, int]  # the images of each split that have a label
    positives: dict[str, int]
    rates: dict[str, float]
    unknown: dict[str, int]
    positives_by_split: dict[str, dict[str, int]]
    groups: dict[str, list[str]]
    exclusive: list[str]
    too_rare_to_learn: list[str]
    too_rare_to_score: dict[str, list[str]]
    seen_identity: dict[str, int] | None
    missing: ImageList
    unreadable: ImageList
    duplicates: ImageList
    duplicates_across_splits: ImageList
    columns: list[ColumnRole]
    label_files: list[str]
    looked_in: str  # for images


def examine(dataset: Dataset) -> Findings:
    counts = {split: side_counts(dataset.labels[dataset.indices(split)]) for split in SPLITS}
    total = side_counts(dataset.labels)

    def by_attribute(values: np.ndarray) -> dict[str, Any]:
        return dict(zip(dataset.attributes, values.tolist(), strict=True))

    def rare(split: str, least: int) -> list[str]:
        return [dataset.attributes[index] for index in np.flatnonzero(counts[split].min(axis=1) < least)]

    assert dataset.split is not None
    sizes = split_counts(dataset.split)
    return Findings(
        splits=sizes,
        labelled=split_counts(dataset.split[has_label(dataset.labels)]),
        positives=by_attribute(total[:, 1]),
        rates=by_attribute(total[:, 1] / np.maximum(total.sum(axis=1), 1)),
        unknown=by_attribute(len(dataset) - total.sum(axis=1)),
        positives_by_split={split: by_attribute(counts[split][:, 1]) for split in SPLITS},
        groups=dataset.groups,
        exclusive=dataset.exclusive,
        too_rare_to_learn=rare("train", FEW_TO_LEARN),
        too_rare_to_score={split: rare(split, FEW_TO_SCORE) for split in SPLITS[1:] if sizes[split]},
        seen_identity=_seen_identities(dataset),
        columns=dataset.columns,
        label_files=list(map(str, dataset.label_files)),
        looked_in=f"{search_root(dataset.root).absolute()} and up to {DEPTH} folders below it",
        **_image_findings(dataset),
    )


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


def _inspect(dataset: Dataset, rows: list[int]) -> list[tuple[bytes, str | None]]:
    """For each of the rows of one file: the digest of its image, or why that cannot be read."""
    try:
        content = dataset.path(rows[0]).read_bytes()
        frame = open_rgb(io.BytesIO(content))
    except (OSError, UnreadableImage) as error:
        return [(b"", getattr(error, "strerror", None) or str(error))] * len(rows)
    digest, found = hashlib.sha256(content).digest(), list[tuple[bytes, str | None]]()
    for row in rows:
        try:
            dataset.crop(frame, row)
            found.append((digest + (b"" if dataset.boxes is None else dataset.boxes[row].tobytes()), None))
        except UnreadableImage as error:
            found.append((b"", str(error)))
    return found


def _image_findings(dataset: Dataset) -> dict[str, ImageList]:
    assert dataset.split is not None
    unreadable = []
    copies: dict[bytes, list[int]] = defaultdict(list)
    # Asked here first, since threads that fail on one missing file after another only hold each other up.
    root = os.fspath(dataset.root)
    exists = [os.path.exists(os.path.join(root, name)) for name in dataset.images]  # noqa: PTH110, PTH118
    missing = list(dict.fromkeys(name for name, there in zip(dataset.images, exists, strict=True) if not there))
    present = np.flatnonzero(exists).tolist()
    files = dataset.rows_by_file(present)
    blocks = [files[start : start + BLOCK] for start in range(0, len(files), BLOCK)]
    pool = ThreadPoolExecutor(usable_cores())
    try:
        with Progress("Reading images", len(present), "images") as bar:
            inspected = pool.map(lambda block: [found for rows in block for found in _inspect(dataset, rows)], blocks)
            for index, (digest, fault) in zip(chain.from_iterable(files), chain.from_iterable(inspected), strict=True):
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
    return {name: ImageList(len(found), found[:EXAMPLES]) for name, found in findings.items()}
