"""What a data set holds and what is wrong with it, found before any training and without torch."""

import os
from collections import defaultdict
from typing import Any

import msgspec
import numpy as np

from attrbank.core.labels import (
    SPLITS,
    TEST,
    TRAIN,
    VAL,
    has_label,
    is_single_class,
    label_counts,
    positive_rates,
    split_counts,
)
from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import numbered
from attrbank.data.dataset import ColumnRole, Dataset
from attrbank.data.described import phrases_of
from attrbank.data.paths import DEPTH, search_root
from attrbank.data.windows import window_boxes
from attrbank.execution.workers import usable_cores
from attrbank.settings.schema import Settings
from attrbank.store.known_images import KnownImages

FEW_TO_LEARN, FEW_TO_SCORE = 10, 5
EXAMPLES = 100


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
    """Count the splits and labels, and read every image to find the missing, unreadable and duplicate ones."""
    counts = {split: label_counts(dataset.labels[dataset.indices(split)]) for split in SPLITS}
    total = label_counts(dataset.labels)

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
        rates=by_attribute(positive_rates(dataset.labels)),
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
    """Count the images of val and of test that show an identity of an earlier split."""
    if dataset.identities is None or dataset.split is None:
        return None
    people, split = dataset.identities, dataset.split
    return {SPLITS[code]: int(np.isin(people[split == code], people[split < code]).sum()) for code in (VAL, TEST)}


def _image_findings(dataset: Dataset) -> dict[str, ImageList]:
    # Checked first, since threads that fail on one missing file after another only hold each other up.
    root = os.fspath(dataset.root)
    exists = [os.path.exists(os.path.join(root, name)) for name in dataset.images]  # noqa: PTH110, PTH118
    missing = list(dict.fromkeys(name for name, there in zip(dataset.images, exists, strict=True) if not there))
    present = dataset.take_images(np.flatnonzero(exists))
    assert present.split is not None
    rows = np.argsort(numbered(present.images), kind="stable").tolist()  # with the boxes of a frame together
    digests, _ = present.read_files(usable_cores())
    unreadable, copies = [], defaultdict(list)
    for row, error in present.map_images(lambda _: None, rows, "Reading images"):
        if error:
            unreadable.append(f"{present.images[row]}: {error}")
        else:
            copies[digests[row], None if present.boxes is None else present.boxes[row].tobytes()].append(row)
    duplicates = [rows for rows in copies.values() if len(rows) > 1]
    leaking = [rows for rows in duplicates if len(set(present.split[rows].tolist())) > 1]
    findings: dict[str, list[Any]] = {"missing": missing, "unreadable": unreadable}
    for name, sets in (("duplicates", duplicates), ("duplicates_across_splits", leaking)):
        findings[name] = [[present.images[row] for row in rows[:EXAMPLES]] for rows in sets]
    return {name: ImageList(len(found), found[:EXAMPLES]) for name, found in findings.items()}


def check_trainable(dataset: Dataset, known: KnownImages, settings: Settings) -> None:
    """Refuse a data set that stage 1 cannot train on, and log what will distort its metrics."""
    train = dataset.indices("train")
    if len(train) < 2:
        raise AttrbankError(f"The train split has {len(train)} images, and stage 1 needs at least 2.")
    if settings.stage2.windows != "none":
        window_boxes(settings.stage2, dataset)  # refuses windows that the data cannot give
    lacking = [dataset.attributes[index] for index in np.flatnonzero(is_single_class(dataset.labels[train]))]
    if lacking := [name for name in lacking if not phrases_of([name], settings.data.phrases)[0]]:
        log.warning(f"These attributes have no positive or no negative in train: {', '.join(lacking)}.")
    if copies := int(known.holds(known.digests[np.isin(known.split, (VAL, TEST))], TRAIN).sum()):
        log.info(
            f"{copies:,} validation and test images are copies of training images. The published protocol scores "
            "them, and data.protocol=strict would not."
        )
    if dataset.identities is not None and (unknown := int((dataset.identities[known.split == TEST] < 0).sum())):
        log.info(f"{unknown:,} test images show no known person, so they count as neither seen nor unseen.")


def check_patches(backbone: str, patch: tuple[int, int], height: int, width: int, settings: str) -> None:
    """Refuse an input size whose last rows or columns would fill no patch, and so never be seen."""
    if height % patch[0] or width % patch[1]:
        fitting = [max(round(side / step), 1) * step for side, step in zip((height, width), patch, strict=True)]
        raise AttrbankError(
            f"{backbone} cannot take images of {height} × {width}: it cuts them into patches of {patch[0]} × "
            f"{patch[1]}, and would drop their edge. Change {settings} to {fitting[0]} and {fitting[1]}."
        )
