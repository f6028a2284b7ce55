"""What is wrong with a data set for training, said before any of it. No torch."""

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TEST, TRAIN, one_sided
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.windows import window_boxes
from attrbank.settings.schema import Settings
from attrbank.store.known_images import KnownImages


def check_trainable(dataset: Dataset, known: KnownImages, settings: Settings) -> None:
    train = dataset.indices("train")
    if len(train) < 2:
        raise AttrbankError(f"The train split has {len(train)} images, and stage 1 needs at least 2.")
    if settings.stage2.windows != "none":
        window_boxes(settings.stage2, dataset)  # refuses windows that the data cannot give
    if lacking := [dataset.attributes[index] for index in np.flatnonzero(one_sided(dataset.labels[train]))]:
        log.warning(f"These attributes have no positive or no negative in train: {', '.join(lacking)}.")
    if copies := int(known.holds(known.digests[known.split != TRAIN], TRAIN).sum()):
        log.warning(
            f"{copies:,} validation and test images are copies of training images. A head's own figures follow the "
            "data set's splits, and so include them. `attrbank data check` lists them."
        )
    if dataset.identities is not None and (unknown := int((dataset.identities[known.split == TEST] < 0).sum())):
        log.info(f"{unknown:,} test images show no known person, so they count as neither seen nor unseen.")
