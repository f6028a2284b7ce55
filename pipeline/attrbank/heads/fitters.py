"""How each value of `refit.head` is fitted: from a linear head, which a fitter may build on."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.heads.head import Head
from attrbank.heads.memory.fit import Recall
from attrbank.settings.schema import RefitSettings


class Fitter(Protocol):
    def __call__(self, head: Head, like: Head | None = None) -> Head:
        """What it would choose on validation, it takes from `like` if that is given."""
        ...


def _unchanged(head: Head, like: Head | None = None) -> Head:
    return head


# Each is given the bank, a label for its every image and each of the head's attributes, and the settings.
FITTERS: dict[str, Callable[[BankReader, np.ndarray, RefitSettings], Fitter]] = {
    "linear": lambda *_: _unchanged,
    "memory": Recall,
}


def head_revision(settings: RefitSettings) -> dict[str, str]:
    """A part of the key. Raise it when a memory would come out otherwise; linear heads then keep their keys."""
    return {} if settings.head == "linear" else {"revision": "2"}


def head_format(settings: RefitSettings) -> int:
    """Format 1 knows linear heads alone."""
    return 1 if settings.head == "linear" else 2
