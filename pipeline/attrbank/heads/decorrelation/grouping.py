"""The groups that compete: the bank's own, those in the attributes' names, or those in a file."""

from pathlib import Path

import msgspec
import numpy as np

from attrbank.bank.meta import BankMeta
from attrbank.core.errors import AttrbankError
from attrbank.core.groups import check_groups
from attrbank.data.columns import GROUP_MARK
from attrbank.data.readers.common import groups_in_names
from attrbank.data.sheets import TABLE_SUFFIXES, plain_name, read_sheet
from attrbank.settings.presets import read_toml
from attrbank.store.files import json_digest


def choose_groups(source: str, bank: BankMeta) -> dict[str, list[str]]:
    if source == "preset":
        return bank.groups
    if source == "names":
        if not (groups := groups_in_names(bank.attributes)):
            raise AttrbankError(
                f"decorrelate.groups=names needs names such as colour{GROUP_MARK}blue, and this bank has none. "
                "Its data set's own groups are the default, and a file may give others."
            )
        return groups
    file = Path(source).expanduser()
    if not file.is_file():
        raise AttrbankError(
            f"decorrelate.groups is {source}: expected preset, names, or a TOML file or table that exists."
        )
    groups = _from_table(file) if file.suffix.lower() in TABLE_SUFFIXES else _from_toml(file)
    check_groups(groups, bank.attributes, str(file))
    return groups


def group_numbers(attributes: list[str], groups: dict[str, list[str]]) -> np.ndarray:
    """Each attribute's group, numbered without gaps. One in no group is its own."""
    owner = {name: number for number, members in enumerate(groups.values()) for name in members}
    return np.unique(
        [owner.get(name, len(groups) + index) for index, name in enumerate(attributes)], return_inverse=True
    )[1]


def _from_toml(file: Path) -> dict[str, list[str]]:
    content = read_toml(file)
    for table in ("data", "groups"):  # as in a data set's own file
        content = content[table] if isinstance(content.get(table), dict) else content
    try:
        return msgspec.convert(content, dict[str, list[str]])
    except msgspec.ValidationError as error:
        raise AttrbankError(f'{file} must hold lines such as head = ["hat", "glasses"]: {error}') from error


def _from_table(file: Path) -> dict[str, list[str]]:
    columns = {plain_name(column.name): column for column in read_sheet(file, ("attribute", "group")).columns}
    if not columns.keys() >= {"attribute", "group"}:
        raise AttrbankError(f"{file} must have the columns attribute and group.")
    groups: dict[str, list[str]] = {}
    for attribute, group in zip(columns["attribute"].texts(), columns["group"].texts(), strict=True):
        if group:
            groups.setdefault(group.casefold(), []).append(attribute)
    return groups


def groups_digest(groups: dict[str, list[str]]) -> str:
    return json_digest(sorted(map(sorted, groups.values())))
