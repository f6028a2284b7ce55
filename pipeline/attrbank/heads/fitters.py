"""How each value of `refit.head` is fitted: from a linear head, which a fitter may build on."""

from collections.abc import Callable

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.heads.head import Head
from attrbank.heads.memory.fit import Recall
from attrbank.settings.schema import RefitSettings

Fitter = Callable[[Head], Head]

# Each is given the bank, a label for its every image and each of the head's attributes, and the settings.
FITTERS: dict[str, Callable[[BankReader, np.ndarray, RefitSettings], Fitter]] = {
    "linear": lambda *_: lambda head: head,
    "memory": Recall,
}


def head_format(settings: RefitSettings) -> int:
    """Format 1 knows linear heads alone."""
    return 1 if settings.head == "linear" else 2
