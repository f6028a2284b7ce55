"""The labels in a table's columns: yes and no, categories, or tags."""

from dataclasses import dataclass, field

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import UNKNOWN
from attrbank.core.log import log
from attrbank.data.codings import DASHES, as_number, cell_label, coding_advice, expected_values
from attrbank.data.columns import GROUP_MARK, canonical_key, category_key, holds_answers, named_column
from attrbank.data.limits import check_size
from attrbank.data.sheets import Column, Sheet
from attrbank.data.tags import Tags, find_tags
from attrbank.settings.data import DataSettings

MAX_CATEGORIES = 64


@dataclass(frozen=True)
class FoundLabels:
    names: list[str]
    labels: np.ndarray  # (rows, attributes)
    exclusive: dict[str, list[str]]
    reasons: dict[int, str]  # by the column's position


@dataclass
class LabelColumns:
    """The attributes of a table, gathered column by column."""

    sheet: Sheet
    settings: DataSettings
    names: list[str] = field(default_factory=list)
    labels: list[np.ndarray] = field(default_factory=list)  # blocks of shape (rows, some attributes)
    exclusive: dict[str, list[str]] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)  # by the column's position
    problems: list[str] = field(default_factory=list)
    advice: dict[str, None] = field(default_factory=dict)

    def gather(self, columns: list[Column]) -> FoundLabels:
        sheet, settings = self.sheet, self.settings
        categorical = {named_column(sheet, name, "data.categorical").position for name in settings.categorical}
        tagged = {named_column(sheet, name, "data.tags").position for name in settings.tags}
        tags = {
            column.position: self._tags_in(column, stated=column.position in tagged)
            for column in columns
            if column.position not in categorical
        }
        for column in columns:
            if not column.name:
                self.problems.append(f"{column.title} has values, but no name in the header")
            elif found := tags.get(column.position):
                self._add_tags(found, alone=sum(map(bool, tags.values())) == 1)
            elif column.position in categorical or self._is_categorical(column):
                self._add_group(column, stated=column.position in categorical)
            else:
                self._add_attribute(column)
        sheet.refuse(self.problems, "\n".join(filter(None, self.advice)))
        if not self.names:
            raise AttrbankError(
                f"{sheet.file} has no column of labels. Columns are separated by , ; | or a tab. "
                "To learn one that was given another role, such as class, list it in data.attribute_columns."
            )
        return FoundLabels(self.names, np.concatenate(self.labels, axis=1), self.exclusive, self.reasons)

    @property
    def _empty(self) -> int:
        """The label of an empty cell."""
        return 0 if self.settings.empty == "no" else UNKNOWN

    def _tags_in(self, column: Column, stated: bool) -> Tags | None:
        if not stated and column.role != "tags" and holds_answers(column, self.settings.coding):
            return None
        separator = self.settings.tag_separator if stated or not self.settings.tags else None
        return find_tags(self.sheet, column, stated, separator)

    def _is_categorical(self, column: Column) -> bool:
        """All text. A column that mixes text with numbers, or with yes and no, is more likely to hold a slip."""
        allowed = (None, -1) if self.settings.coding == "0/1/-1" else (None,)
        return not holds_answers(column, self.settings.coding) and all(as_number(v) in allowed for v in column.values)

    def _add(self, column: Column, names: list[str], labels: np.ndarray, reason: str) -> None:
        self.names += names
        self.labels.append(labels)
        self.reasons[column.position] = reason

    def _add_tags(self, tags: Tags, alone: bool) -> None:
        names, labels = tags.attributes(self.sheet, alone)
        self._add(tags.column, names, labels, f"{len(names):,} {tags.reason}")
        if tags.column.role != "tags":
            log.info(f"Reading {tags.column.title} of {self.sheet.file.name} as {len(names):,} {tags.reason}.")

    def _add_attribute(self, column: Column) -> None:
        coding = self.settings.coding
        labels = [cell_label(value, coding) if value else self._empty for value in column.values]
        dashes = [value in DASHES for value in column.values]
        if None in labels:
            expected = f"{expected_values(coding)}, yes or no, true or false, or an empty cell"
            self.problems += self.sheet.problems(column, [label is None for label in labels], expected)[:3]
            odd = {as_number(value) for value, label in zip(column.values, labels, strict=True) if label is None}
            self.advice[coding_advice(odd) if odd <= {-1, 2} else ""] = None
            self.advice[
                "A column of categories goes in data.categorical, one of tags in data.tags, one to keep unlearnt in "
                "data.metadata, and one to leave out in data.ignore_columns."
            ] = None
        elif any(dashes) and 1 in labels and 0 not in labels:
            self.problems += self.sheet.problems(column, dashes, "no or unknown: it is the column's only other answer")[
                :1
            ]
            self.advice["Write 0 for no, and leave a cell empty for unknown."] = None
        else:
            unknown = [repr(v) for v, label in zip(column.values, labels, strict=True) if label == UNKNOWN and v]
            reason = "yes and no" + (f"; {', '.join(unknown)} taken as unknown" if unknown else "")
            self._add(column, [column.name], np.array(labels, np.int8)[column.codes, None], reason)

    def _add_group(self, column: Column, stated: bool) -> None:
        keys = _categories([canonical_key(value) for value in column.values])
        is_minus_one = [as_number(key) == -1 for key in keys]
        if any(is_minus_one) and self.settings.coding == "0/1":
            self.problems += self.sheet.problems(column, is_minus_one, "a category")[:1]
            self.advice["If -1 means unknown, say so with --set data.coding=0/1/-1."] = None
            return
        if self.settings.coding == "0/1/-1":
            keys = ["" if unknown else key for key, unknown in zip(keys, is_minus_one, strict=True)]
        categories = sorted(set(keys) - {""})
        if not stated and not self._has_categories(column, categories or [column.values[0]]):
            return
        check_size(self.sheet.file, len(self.sheet), len(self.names) + len(categories))
        members = [f"{column.name}{GROUP_MARK}{category}" for category in categories]
        if len(members) > 1 or stated:
            self.exclusive[column.name] = members
        table = np.array([[key == category if key else UNKNOWN for category in categories] for key in keys], np.int8)
        if len(members) == 1:  # a lone choice, which is ticked or left empty
            table[[not value for value in column.values]] = self._empty
        shown = ", ".join(categories[:4]) + (", ..." if len(categories) > 4 else "")
        self._add(column, members, table[column.codes], f"one of {len(categories):,} categories: {shown}")

    def _has_categories(self, column: Column, categories: list[str]) -> bool:
        fewest = 2 if self.sheet.unit == "row" else 1  # in a tool's export, a lone choice is no tick for yes
        if fewest <= len(categories) <= min(MAX_CATEGORIES, max(8, len(self.sheet) // 2)):
            return True
        self.problems.append(
            f"{column.title}: found {len(categories):,} different texts, such as {categories[0][:60]!r}, "
            f"expected 0 and 1, or 2 to {MAX_CATEGORIES} categories that repeat"
        )
        self.advice[
            "Leave a column out with data.ignore_columns, keep it unlearnt with data.metadata, "
            "or confirm it with data.categorical or data.tags."
        ] = None
        return False


def _categories(keys: list[str]) -> list[str]:
    """Each in the plainest of the spellings that differ from it in stray punctuation alone."""
    plainest = {category_key(key): key for key in sorted(set(keys), key=lambda key: (len(key), key), reverse=True)}
    return [plainest[category_key(key)] for key in keys]
