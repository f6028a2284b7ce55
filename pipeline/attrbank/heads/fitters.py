"""How each value of `refit.head` is fitted: from a linear head, which a fitter may build on."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.heads.head import Head
from attrbank.heads.memory.fit import Recall
from attrbank.settings.schema import RefitSettings, Settings
from attrbank.store.keys import head_draft
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result

REVISION = "2"  # raise it when a memory would come out otherwise; linear heads then keep their keys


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


def fitted_head_draft(stage: str, bank: Result, settings: Settings, inputs: dict[str, str]) -> Manifest:
    """The manifest of a head that one of these fits. Format 1 knows linear heads alone."""
    if settings.refit.head == "linear":
        return head_draft(stage, bank, settings, inputs)
    return head_draft(stage, bank, settings, inputs | {"revision": REVISION}, version=2)
