"""A table's columns as labels of the attributes that a bank already has."""

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attrbank.bank.meta import BankMeta
from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.labels import UNKNOWN
from attrbank.core.log import log
from attrbank.data.attributes import FoundLabels, LabelColumns
from attrbank.data.codings import UNKNOWN_WORDS, as_number, cell_label, coding_advice
from attrbank.data.columns import GROUP_MARK, category_key
from attrbank.data.sheets import Column, Sheet
from attrbank.settings.data import DataSettings

NOT_GIVEN = -2  # an empty cell, as against one that says unknown
BLANKS = UNKNOWN_WORDS - {"unknown", "?"}  # R and pandas write an empty cell as NA or nan
YES_NO_BLANKS = BLANKS | {"none"}  # among categories and tags, none is an answer
LONG_FORM = ("attribute", "label")  # the columns of a table with a row for each label, as `audit` writes it


@dataclass
class BankColumns:
    meta: BankMeta
    sheet: Sheet
    settings: DataSettings
    is_own: bool  # the data set's own file, in which an empty cell of tags says that there are none

    @cached_property
    def labels(self) -> np.ndarray:
        return np.full((len(self.sheet), len(self.meta.attributes)), NOT_GIVEN, np.int8)

    def gather(self, columns: list[Column]) -> FoundLabels:
        by_name = {column.name.casefold(): column for column in self.sheet.columns}
        if all(name in by_name and self._number(name) is None for name in LONG_FORM):
            self._take_long_form(*(by_name[name] for name in LONG_FORM))
        elif others := [column for column in columns if not self._take(column)]:
            self._take_tags(others)
        reasons = {column.position: "the bank has it" for column in columns}
        return FoundLabels(self.meta.attributes, self.labels, {}, reasons)

    def _number(self, name: str) -> int | None:
        names = self.meta.attributes
        if name in names:
            return names.index(name)
        alike = [number for number, known in enumerate(names) if known.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else None

    def _take(self, column: Column) -> bool:
        """False for a column that is neither an attribute nor an exclusive group."""
        groups = {group.casefold(): group for group in self.meta.exclusive}
        if (number := self._number(column.name)) is not None:
            self._set(column, [number], self._answers(column)[:, None], blanks=set())
        elif group := groups.get(column.name.casefold()):
            self._take_categories(column, self.meta.groups[group])
        else:
            return False
        return True

    def _set(self, column: Column, numbers: list[int], labels: np.ndarray, blanks: Set[str] = BLANKS) -> None:
        is_empty = np.array([value.casefold() in blanks for value in column.values])[column.codes, None]
        is_empty = is_empty | (labels == NOT_GIVEN)
        earlier = self.labels[:, numbers]
        if (~is_empty & (earlier != NOT_GIVEN) & (earlier != labels)).any():
            raise AttrbankError(f"In {self.sheet.file}, {column.title} contradicts another column.")
        self.labels[:, numbers] = np.where(is_empty, earlier, labels)

    def _answers(self, column: Column) -> np.ndarray:
        coding = self.settings.coding
        blanks: dict[str, int | None] = dict.fromkeys(YES_NO_BLANKS, NOT_GIVEN)
        blanks[""] = 0 if self.settings.empty == "no" else NOT_GIVEN
        labels = [blanks.get(value.casefold(), cell_label(value, coding)) for value in column.values]
        wrong = [label is None for label in labels]
        odd = {as_number(value) for value, is_wrong in zip(column.values, wrong, strict=True) if is_wrong}
        self.sheet.refuse(self.sheet.problems(column, wrong, "yes, no, unknown or an empty cell"), coding_advice(odd))
        return np.array(labels, np.int8)[column.codes]

    def _take_categories(self, column: Column, members: list[str]) -> None:
        categories = [category_key(member.rpartition(GROUP_MARK)[2]) for member in members]
        keys = [category_key(value) for value in column.values]
        if self.settings.coding == "0/1/-1":
            keys = ["" if as_number(key) == -1 else key for key in keys]
        wrong = [bool(key) and key not in categories for key in keys]
        self.sheet.refuse(self.sheet.problems(column, wrong, f"one of the bank's categories: {', '.join(categories)}"))
        table = np.array([[key == category if key else UNKNOWN for category in categories] for key in keys], np.int8)
        self._set(column, [self.meta.attributes.index(member) for member in members], table[column.codes])

    def _take_tags(self, columns: list[Column]) -> None:
        for column in columns:
            try:
                found = LabelColumns(self.sheet, self.settings).gather([column])
            except AttrbankError as error:
                raise self._stranger(column.name or column.title) from error
            numbers = []
            for name in found.names:
                number = self._number(name)
                number = self._number(f"{column.name}{GROUP_MARK}{name}") if number is None else number
                if number is None:
                    raise self._stranger(name)
                numbers.append(number)
            self._set(
                column, numbers, found.labels, BLANKS - {""} if self.is_own and found.labels.min() >= 0 else BLANKS
            )
        if unnamed := np.array(self.meta.attributes)[(self.labels == NOT_GIVEN).all(axis=0)].tolist():
            log.info(f"{self.sheet.file.name} never names these, and so gives no label for them: {', '.join(unnamed)}.")

    def _take_long_form(self, attribute: Column, label: Column) -> None:
        numbers = [self._number(name) for name in attribute.values]
        self.sheet.refuse(self.sheet.problems(attribute, [n is None for n in numbers], "an attribute of the bank"))
        self.labels[np.arange(len(self.sheet)), np.array(numbers)[attribute.codes]] = self._answers(label)

    def _stranger(self, name: str) -> AttrbankError:
        return AttrbankError(
            f"{self.sheet.file} has {name}, which is no attribute of the bank.{nearest(name, self.meta.attributes)} "
            "Fit new attributes with `attrbank extend`, or leave a column out with data.ignore_columns."
        )
