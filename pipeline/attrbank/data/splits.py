"""The names of splits, and completing those that a data set lacks."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.labels import EXCLUDED, TEST, TRAIN, UNUSED, VAL, check_names, numbered_identities
from attrbank.core.log import log
from attrbank.data.copies import linked, numbered
from attrbank.data.dataset import Dataset
from attrbank.data.partition import Content, split_by_content, without_copies
from attrbank.settings.schema import DataSettings

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VAL),
    **dict.fromkeys(("test", "testing"), TEST),
}


def split_in_name(name: str) -> int | None:
    """Return the one split that a name such as train_images, val2017 or TestLabels.csv mentions, or None."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLIT_NAMES[word] for word in map(str.lower, words) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def flagged_splits(name: str) -> tuple[int, int] | None:
    """Return the splits that false and true stand for under a name such as is_train or is_valid, or None."""
    flag = re.fullmatch(r"(?:is|in|for)?([a-z]+?)(?:img|image|set|mask|split)?", re.sub(r"[\W_]", "", name.casefold()))
    split = SPLIT_NAMES.get(flag[1]) if flag else None
    return None if split is None else (TEST if split == TRAIN else TRAIN, split)


def parse_splits(values: list[Any], source: str) -> np.ndarray:
    """Convert names of splits, or their numbers 0, 1 and 2, to codes."""
    known: dict[Any, int] = SPLIT_NAMES | {key: code for code in range(3) for key in (code, str(code))}
    codes = [known.get(value.strip().casefold() if isinstance(value, str) else value) for value in values]
    wrong = [f"row {row} (from 0): found {values[row]!r}" for row, code in enumerate(codes) if code is None]
    if wrong:
        raise AttrbankError(listing(f"The split in {source} must be train, val or test, or 0, 1 or 2:", wrong))
    return np.array(codes, np.int8)


def complete_splits(dataset: Dataset, settings: DataSettings, content: Content | None) -> Dataset:
    """Draw the splits, or just validation, where they are missing, and order the images train, val, test.

    Without `content` the protocol is that of published data: splits are drawn by seed, and copies stay in them.
    """

    def drawn(rows: np.ndarray, test_share: float) -> np.ndarray:
        if test_share + settings.val_share >= 1:
            raise AttrbankError("data.val_share and data.test_share leave nothing to train on.")
        if content is not None:
            some = dataset.take_images(rows)
            return split_by_content(some, content.take(rows), settings.val_share, test_share, settings.seed)
        # Test comes before validation when there are too few positives for both.
        held_out = {TEST: test_share, VAL: settings.val_share} if test_share else {VAL: settings.val_share}
        shares = [1 - sum(held_out.values()), *held_out.values()]
        parts = draw_split(dataset.labels[rows], inseparable(dataset)[rows], shares, settings.seed)
        return np.array([TRAIN, *held_out], np.int8)[parts]

    if settings.unseen and dataset.classes is not None:
        dataset = hold_out(dataset, dataset.classes, settings.unseen)
    split = drawn(np.arange(len(dataset)), settings.test_share) if dataset.split is None else dataset.split.copy()
    lacks_val = dataset.split is not None and not (split == VAL).any() and bool((split == TRAIN).any())
    if settings.train_on == "train+val-once":
        split[split == VAL] = TRAIN
    elif lacks_val:
        split[split == TRAIN] = drawn(np.flatnonzero(split == TRAIN), 0)
    if content is not None:
        split = without_copies(split, content.copies)
    if excluded := np.count_nonzero(split == EXCLUDED):
        log.info(f"Excluding {excluded:,} images that are copies of another split's, or next to those in a video.")
    order = np.argsort(split, kind="stable")
    dataset = replace(dataset, split=split, split_is_drawn=dataset.split is None, val_is_drawn=lacks_val)
    return dataset.take_images(order[split[order] >= 0])


def inseparable(dataset: Dataset) -> np.ndarray:
    """Return a number that is equal for rows that must stay in one split: those of a person, a track or a file."""
    if dataset.identities is not None and dataset.boxes is None:
        return numbered_identities(dataset.identities)
    files = numbered(dataset.images)
    if dataset.identities is None:
        return files
    return linked(files, numbered_identities(dataset.identities))


def hold_out(dataset: Dataset, kinds: np.ndarray, unseen: list[str | int]) -> Dataset:
    """Make all images of the `unseen` classes or source sets the test split. Other test images are dropped."""
    kinds, wanted = np.char.lower(kinds.astype(str)), [str(kind).lower() for kind in unseen]
    if not np.isin(wanted, kinds).any():
        check_names(wanted, np.unique(kinds).tolist(), "data.unseen", "class or source set")
    elif absent := [kind for kind in wanted if kind not in kinds]:
        log.warning(f"data.unseen names these, which have no image: {', '.join(absent)}.")
    split = TRAIN if dataset.split is None else np.where(dataset.split == TEST, UNUSED, dataset.split)
    return replace(dataset, split=np.where(np.isin(kinds, wanted), TEST, split).astype(np.int8))


def draw_split(labels: np.ndarray, identities: np.ndarray, shares: list[float], seed: int) -> np.ndarray:
    """Draw the part (an index into `shares`) of each image.

    An identity stays in one part. Rarest attribute first, each part gets a positive while they last,
    in the order of `shares`; the other identities then fill the parts in random order.
    """
    unit = np.unique(identities, return_inverse=True)[1]
    sizes = np.bincount(unit)
    unit = np.random.default_rng(seed).permutation(len(sizes))[unit]  # so that index order is random order
    sizes = np.bincount(unit)
    wanted = np.array(shares) * len(labels)
    part = np.full(len(sizes), -1, np.int8)
    filled = np.zeros(len(shares))
    positives = (labels == 1).sum(axis=0)
    for attribute in np.argsort(positives, kind="stable"):
        holders = np.flatnonzero(np.bincount(unit[labels[:, attribute] == 1], minlength=len(sizes)))
        lacking = [index for index in range(len(shares)) if not (part[holders] == index).any()]
        has_room = [index for index in lacking if filled[index] < wanted[index]]
        for index, holder in zip(has_room, holders[part[holders] < 0], strict=False):
            part[holder] = index
            filled[index] += sizes[holder]
    free = np.flatnonzero(part < 0)
    room = np.maximum(wanted - filled, 0)
    if len(free):
        bounds = np.cumsum(room)[:-1] / room.sum() * sizes[free].sum()
        part[free] = np.searchsorted(bounds, np.cumsum(sizes[free]) - sizes[free] / 2)
    return part[unit]
