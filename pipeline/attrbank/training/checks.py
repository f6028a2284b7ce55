"""Checks of a data set and an input size before any training. They need no torch."""

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TEST, TRAIN, VAL, is_single_class
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.windows import window_boxes
from attrbank.settings.schema import Settings
from attrbank.store.known_images import KnownImages


def check_trainable(dataset: Dataset, known: KnownImages, settings: Settings) -> None:
    """Refuse a data set that stage 1 cannot train on, and log what will distort its metrics."""
    train = dataset.indices("train")
    if len(train) < 2:
        raise AttrbankError(f"The train split has {len(train)} images, and stage 1 needs at least 2.")
    if settings.stage2.windows != "none":
        window_boxes(settings.stage2, dataset)  # refuses windows that the data cannot give
    if lacking := [dataset.attributes[index] for index in np.flatnonzero(is_single_class(dataset.labels[train]))]:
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
