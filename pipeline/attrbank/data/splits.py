"""Seeded splits for data that comes without them."""

from dataclasses import replace

import numpy as np

from attrbank.data.dataset import Dataset
from attrbank.labels import TRAIN, VAL
from attrbank.settings.schema import DataSettings


def complete_splits(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Carve validation out of train where it is missing, and order the images train, val, test."""
    assert dataset.split is not None
    split = dataset.split.copy()
    if settings.train_on_val:
        split[split == VAL] = TRAIN
    elif not (split == VAL).any():
        train = np.flatnonzero(split == TRAIN)
        people = None if dataset.identities is None else dataset.identities[train]
        shares = [1 - settings.val_share, settings.val_share]
        split[train] = draw_split(dataset.labels[train], people, shares, settings.seed)
    order = np.argsort(split, kind="stable")
    return replace(dataset, split=split).take_images(order[split[order] >= 0])


def draw_split(labels: np.ndarray, identities: np.ndarray | None, shares: list[float], seed: int) -> np.ndarray:
    """The part (an index into `shares`) of each image.

    An identity stays in one part. Rarest attribute first, each part gets a positive while they last,
    in the order of `shares`; the other identities then fill the parts in random order.
    """
    unit = np.arange(len(labels)) if identities is None else np.unique(identities, return_inverse=True)[1]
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
