"""The tables of several splits as one, so that their columns are read alike."""

from collections import Counter
from dataclasses import replace

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.data.sheets import Column, Sheet


def has_labels(part: Sheet, learnt: list[Column]) -> bool:
    """Whether a further split's file labels its images."""
    own = {column.name.casefold(): column for column in part.columns}
    shared = [own[column.name.casefold()] for column in learnt if column.name.casefold() in own]
    return any(any(column.values) for column in shared)


def joined(parts: list[Sheet]) -> Sheet:
    """Columns are matched by name, in any order and letter case. Where a file lacks one, its cells are empty."""
    if len(parts) == 1:
        return parts[0]
    keyed = list(map(_by_key, parts))
    columns = []
    for position, key in enumerate(dict.fromkeys(key for columns in keyed for key in columns)):
        texts: dict[str, int] = {}
        codes = []
        for part, own in zip(parts, keyed, strict=True):
            values, old = (own[key].values, own[key].codes) if key in own else ([""], np.zeros(len(part), np.intp))
            codes.append(np.array([texts.setdefault(value, len(texts)) for value in values], np.int32)[old])
        found = [own[key] for own in keyed if key in own]
        tags = tuple(dict.fromkeys(tag for column in found for tag in column.declared_tags))
        columns.append(Column(found[0].name, position, list(texts), np.concatenate(codes), found[0].role, tags))
    return replace(
        parts[0],
        columns=columns,
        row_numbers=np.concatenate([part.row_numbers for part in parts]),
        parts=tuple(part.file for part in parts),
        origins=np.repeat(np.arange(len(parts)), list(map(len, parts))),
    )


def check_same_labels(parts: list[Sheet], learnt: list[Column]) -> None:
    """A column that one table lacks may mean no or unknown. A tool's export names only the attributes in use."""
    for part in parts if parts[0].unit == "row" else ():
        own = {column.name.casefold() for column in part.columns}
        if lacking := [column.name for column in learnt if column.name.casefold() not in own]:
            raise AttrbankError(
                f"{part.file} lacks these columns of the other splits: {', '.join(lacking)}. Add them, with 0 for no "
                "or empty for unknown, or list them in data.ignore_columns."
            )


def _by_key(sheet: Sheet) -> dict[tuple[str, int], Column]:
    seen: Counter[str] = Counter()
    keyed = {}
    for column in sheet.columns:
        name = column.name.casefold()
        keyed[name, seen[name]] = column
        seen[name] += 1
    return keyed
