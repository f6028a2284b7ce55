"""Labels with a table's corrections, and with exclusive groups that still hold."""

import numpy as np

from attrbank.bank.meta import BankMeta
from attrbank.bank.tables.columns import NOT_GIVEN
from attrbank.core.errors import AttrbankError, listing
from attrbank.core.labels import UNKNOWN
from attrbank.core.log import log


def corrected(labels: np.ndarray, given: np.ndarray, meta: BankMeta, names: list[str]) -> np.ndarray:
    stated = np.where(given == NOT_GIVEN, labels, given)
    new = stated.copy()
    for group in meta.exclusive:
        members = np.array([meta.attributes.index(name) for name in meta.groups[group]])
        rows = np.flatnonzero((stated != labels)[:, members].any(axis=1))
        cells = np.ix_(rows, members)
        if len(twice := rows[(given[cells] == 1).sum(axis=1) > 1]):
            problem = f"The table gives these images more than one {group}, which is exclusive:"
            raise AttrbankError(listing(problem, [names[row] for row in twice]))
        new[cells] = _with_one_positive(labels[cells], stated[cells], given[cells] != NOT_GIVEN, given[cells] == 1)
    if implied := np.count_nonzero(new != stated):
        log.info(f"{implied:,} more labels follow from the table's, as exactly one of an exclusive group holds.")
    return new


def _with_one_positive(old: np.ndarray, new: np.ndarray, is_given: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """A yes makes the others no. Taking the yes away opens the others, and a lone other is then the one."""
    new = np.where(is_chosen.any(axis=1, keepdims=True) & ~is_given, 0, new)
    has_lost = ((old == 1).any(axis=1) & ~(new == 1).any(axis=1))[:, None]
    new = np.where(has_lost & ~is_given, UNKNOWN, new)
    is_last = has_lost & ~is_given & ((new == UNKNOWN).sum(axis=1, keepdims=True) == 1)
    return np.where(is_last, 1, new)
