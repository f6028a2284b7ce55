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
