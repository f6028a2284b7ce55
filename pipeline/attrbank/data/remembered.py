"""What earlier commands know of a data set's pictures, and how it joins what the pictures show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from attrbank.core.labels import UNUSED, VAL
from attrbank.data.copies import copy_groups, linked, originals, with_hashes
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.look_alikes import RowReader, appearances
from attrbank.data.splits import Content
from attrbank.data.video_crops import Cutting
from attrbank.store.known_images import KnownImages


def _none_recorded(pictures: KnownImages) -> np.ndarray:
    return np.full(len(pictures.digests), UNUSED, np.int8)


@dataclass(frozen=True)
class Remembered:
    splits: Callable[[KnownImages], np.ndarray] = _none_recorded  # the split that was drawn for each, or UNUSED
    cutting: Cutting = field(default_factory=Cutting)  # of videos, whose crops are cut again as they were
    attributes: Sequence[str] = ()  # that were described, where the recipe reads no phrases
    known: KnownImages | None = None  # pictures that need not be decoded again
    features: Callable[[Dataset], RowReader] | None = None  # of a frozen backbone, which tell look-alikes best

    def content_of(self, dataset: Dataset) -> tuple[Dataset, Content]:
        """Read the pictures. Return the data set with their digests and hashes, and all that splits are drawn by."""
        draws = dataset.split is None or not (dataset.split == VAL).any()
        has_strangers = dataset.identities is None or dataset.is_bare or "" in dataset.people
        dataset, files = with_hashes(dataset, self.known, with_colours=draws and has_strangers and not dataset.cuts)
        assert dataset.hashes is not None
        pictures = digest_images(replace(dataset, digests=files, split=np.full(len(dataset), UNUSED, np.int8)))
        copies = linked(copy_groups(pictures.digests, dataset.hashes), originals(dataset.images))
        colours = dataset.colours

        def of_rows(rows: np.ndarray) -> np.ndarray:
            assert colours is not None
            by_digest = np.argsort(pictures.digests[rows], kind="stable")  # a random order, and that of stored features
            rows = rows[by_digest]
            features = self.features(dataset.take_images(rows)) if self.features else None
            return appearances(colours[rows], features)[np.argsort(by_digest)]

        return dataset, Content(files, copies, self.splits(pictures), None if colours is None else of_rows)
