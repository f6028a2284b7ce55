"""The table that `extend` and `suggest` take, as labels of a bank's images."""

from functools import partial
from pathlib import Path

from attrbank.bank.reader import BankReader
from attrbank.bank.tables.reading import read_new_attributes
from attrbank.bank.tables.rows import labels_by_image
from attrbank.commands.options import PathLike
from attrbank.commands.pictures import known_in
from attrbank.commands.resolver import Choice
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import UNKNOWN
from attrbank.heads.extend import NewLabels
from attrbank.settings.values import Flat


def read_new_labels(bank: BankReader, choice: Choice, table: PathLike, reading: Flat) -> NewLabels:
    if bank.shared("pooled") is None or bank.names is None:
        raise AttrbankError(
            "New attributes need a bank with pooled features and image names. Import N × M features with --images."
        )
    rows = read_new_attributes(bank, Path(table).expanduser(), reading)
    labels = labels_by_image(bank, rows, partial(known_in, choice.data, choice.result), UNKNOWN)
    return NewLabels(rows.attributes, rows.groups, rows.exclusive, labels)


def refuse_known_attributes(bank: BankReader, new: NewLabels) -> None:
    if taken := [name for name in new.attributes if name in bank.meta.attributes]:
        raise AttrbankError(
            f"The bank already has {', '.join(taken)}. Rename those columns, or list them in data.ignore_columns. "
            "To change their labels, use `attrbank relabel`."
        )
