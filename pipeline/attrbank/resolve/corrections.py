"""Corrections belong to their data set, so no command that names it may go on without them."""

import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.messages import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.resolve.request import Request
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result


@dataclass(frozen=True)
class Labelled:
    """The labels that a command is about to use."""

    attributes: list[str]
    labels: np.ndarray
    names: Sequence[str]
    digests: np.ndarray | None

    @classmethod
    def of_bank(cls, result: Result) -> "Labelled":
        bank, known = BankReader(result), KnownImages.read(result)
        return cls(bank.meta.attributes, bank.labels, distinct_names(bank), known.digests if known else None)

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> "Labelled":
        return cls(dataset.attributes, dataset.labels, dataset.images, dataset.row_digests())

    def rows_of(self, other: "Labelled") -> np.ndarray:
        """Its own row for each image of `other`, or -1."""
        own: Sequence[Hashable] = self.names
        sought: Sequence[Hashable] = other.names
        if self.digests is not None and other.digests is not None:
            own, sought = self.digests.tolist(), other.digests.tolist()
        rows = {key: row for row, key in enumerate(own)}
        return np.array([rows.get(key, -1) for key in sought])


def check_corrections_kept(request: Request, used: Labelled, corrected_banks: Sequence[Result]) -> None:
    """Refuse labels that lack the corrections or added images of these banks."""
    for result in corrected_banks:
        if lost := _lost(used, result):
            cache = ["--cache", str(request.cache.path)]
            save = shlex.join(["attrbank", "bank", "labels", "--from", result.key, "--out", "corrected.csv", *cache])
            raise AttrbankError(
                f"The bank {result.key} has {lost} of this data set, which this command would leave out. "
                f"Write its labels with `{save}`, then give that file to --dataset or to `relabel`. "
                "To go on without them, name a result with --from, or use another --cache."
            )


def _lost(used: Labelled, result: Result) -> str:
    """What `used` lacks of a corrected bank, in words. A label that has been edited again is not lacking."""
    bank, theirs = BankReader(result), Labelled.of_bank(result)
    rows = used.rows_of(theirs)
    columns = {name: column for column, name in enumerate(used.attributes)}
    undone = sum(
        rows[image] >= 0 and used.labels[rows[image], columns[name]] == first
        for image, attribute, first in ([] if bank.changes is None else bank.changes.tolist())
        if (name := theirs.attributes[attribute]) in columns
    )
    absent = np.count_nonzero(rows[bank.first_added :] < 0)
    counts = {"corrected labels": undone, "added images": absent}
    return " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
