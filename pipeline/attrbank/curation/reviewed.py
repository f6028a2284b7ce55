"""Answers that change no label, and that are remembered so that nobody is asked twice."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.tables import NOT_GIVEN
from attrbank.core.labels import TRAIN, UNKNOWN

WHOLE_COLUMN = 0.9  # of an attribute's training labels: a table that gives as many is the data set's, and no review


@dataclass(frozen=True)
class Reviewed:
    """Both have shape (images, attributes)."""

    is_untold: np.ndarray  # the picture could not tell
    is_confirmed: np.ndarray

    @classmethod
    def of(cls, bank: BankReader) -> "Reviewed":
        return cls(bank.is_untold(), bank.is_confirmed())

    def after(self, bank: BankReader, given: np.ndarray, labels: np.ndarray) -> "Reviewed":
        """Add the answers of a table, whose `given` cells turn the bank's labels into `labels`."""
        is_known, is_given = bank.labels >= 0, given != NOT_GIVEN
        in_train = is_known & (bank.split == TRAIN)[:, None]
        is_picked = (is_given & in_train).sum(axis=0) <= WHOLE_COLUMN * in_train.sum(axis=0)
        # One that adds labels is a round of `suggest`, which repeats the earlier ones unseen.
        is_round = bool(((given >= 0) & ~is_known).any())
        is_untold = (given == UNKNOWN) & (is_picked | (bank.phrases is not None))
        is_confirmed = is_known & (given == bank.labels) & is_picked & (not is_round)
        return Reviewed(
            (self.is_untold | is_untold) & (labels == UNKNOWN),
            (self.is_confirmed | is_confirmed) & (labels == bank.labels),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the image and attribute of each answer, as a bank stores them."""
        return {"untold": np.argwhere(self.is_untold), "confirmed": np.argwhere(self.is_confirmed)}

    def tobytes(self) -> bytes:
        untold, confirmed = (places.tobytes() for places in self.arrays().values())
        return untold + (confirmed and b"confirmed" + confirmed)
