"""The pictures of a data set as the app asks about them: in a random order, and each by its id."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attrbank.answers.datasets import DatasetRecord
from attrbank.answers.file import AnswersFile
from attrbank.answers.pictures import identified
from attrbank.bank.additions import without_known
from attrbank.core.labels import TRAIN, numbered_identities
from attrbank.core.messages import AttrbankError
from attrbank.core.text import is_video_name
from attrbank.data.copies import numbered
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.video_crops import CutFile
from attrbank.heads.words import training_sample
from attrbank.resolve.datasets import additions_of


@dataclass(frozen=True)
class Crops:
    """Rows are in order of digest, which is that of stored features. So any first rows are a random part."""

    dataset: Dataset
    digests: np.ndarray
    pictures: np.ndarray  # the digests by which the answers file knows them
    sample: np.ndarray  # the rows on which a refit places its phrases
    weights: np.ndarray  # in a fit
    _footage: dict[Path, CutFile | None] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset, file: AnswersFile, frame_discount: float) -> "Crops":
        dataset = replace(dataset, digests=dataset.file_digests, hashes=None, colours=None)
        images = digest_images(dataset)
        order = np.argsort(images.digests, kind="stable")
        train, weights = np.flatnonzero(dataset.split == TRAIN), np.zeros(len(dataset), np.float32)
        weights[train] = dataset.frame_weights(train, frame_discount)
        sample = np.sort(np.argsort(order)[training_sample(images.split)])
        pictures = identified(file, images)[order]
        return cls(dataset.take_images(order), images.digests[order], pictures, sample, weights[order])

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def split(self) -> np.ndarray:
        return np.asarray(self.dataset.split)

    @cached_property
    def people(self) -> np.ndarray:
        """A number for each row, which is equal for those of one person."""
        return np.arange(len(self)) if self.dataset.identities is None else self.dataset.identities

    @cached_property
    def tracks(self) -> np.ndarray:
        """A number for each row, which is equal for those of one track. A row of no track has its own."""
        return numbered_identities(numbered(self.dataset.tracks or [""] * len(self)))

    def footage_of(self, row: int) -> CutFile | None:
        """Return the record of the video that attrbank cut a crop from, if it did."""
        if not (self.dataset.tracks and self.dataset.tracks[row]):
            return None
        folder = self.dataset.path(row).parent
        if folder not in self._footage:
            found = CutFile.read(folder)
            self._footage[folder] = (
                found if found and is_video_name(found.file) and Path(found.file).is_file() else None
            )
        return self._footage[folder]

    def id_of(self, row: int) -> str:
        return f"p{int(self.digests[row]):016x}"

    def row_of(self, picture_id: str) -> int:
        """Return the first row of a picture."""
        if re.fullmatch("p[0-9a-f]{16}", picture_id):
            digest = np.uint64(int(picture_id[1:], 16))
            row = int(np.searchsorted(self.digests, digest))
            if row < len(self) and self.digests[row] == digest:
                return row
        raise AttrbankError("The data set has no such picture.")


def with_added_images(dataset: Dataset, record: DatasetRecord) -> Dataset:
    """Append the images that `bank add` was given, and that are still there."""
    for added in additions_of(record, dataset.attributes).values():
        added = without_known(dataset.row_digests(), added)
        unchanged = [found == digest for found, digest in zip(added.read_files()[0], added.digests, strict=True)]
        added = added.take_images(np.flatnonzero(unchanged))
        dataset = _joined(dataset, added) if len(added) else dataset
    return dataset


def _joined(own: Dataset, added: Dataset) -> Dataset:
    def texts(name: str) -> list[str]:
        return [text for part in (own, added) for text in getattr(part, name) or [""] * len(part)]

    added = replace(added, tracks=added.people if added.videos else [])
    boxes = [np.full((len(part), 4), np.nan, np.float32) if part.boxes is None else part.boxes for part in (own, added)]
    return Dataset(
        root=own.root,
        images=own.images + [str(added.path(row).resolve()) for row in range(len(added))],
        labels=np.concatenate([own.labels, added.labels]),
        attributes=own.attributes,
        split=np.concatenate([np.asarray(own.split), np.asarray(added.split)]),
        groups=own.groups,
        exclusive=own.exclusive,
        identities=numbered_identities(numbered(texts("people"))),
        boxes=np.concatenate(boxes),
        people=texts("people"),
        tracks=texts("tracks"),
        digests=own.file_digests + added.file_digests,
    )
