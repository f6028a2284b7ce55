"""The labels in a table's columns: yes and no, categories, or tags such as `hat bag`."""

import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from attrbank.core.labels import UNKNOWN
from attrbank.core.messages import AttrbankError, log
from attrbank.data.tables.codings import DASHES, UNKNOWN_WORDS, as_number, cell_label, coding_advice, expected_values
from attrbank.data.tables.columns import GROUP_MARK, canonical_key, category_key, holds_answers, is_binary, named_column
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.data.text import check_size
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import set_options

SURE_SEPARATORS = ("|", ";", "\n")
USUAL_SEPARATORS = (",", " ")  # which a category's name may hold too
RARE_SEPARATORS = ("+", "/", "&")  # never guessed
MAX_CATEGORIES = 64
MOST_GUESSED_TAGS = 256  # past this, a column with no telling name is more likely prose
_TAGS_NAME = re.compile(r".*(tags?|labels?|attributes?|attrs|attributeids|choices?)|classes|categories|targets?")
_LIST = re.compile(r"\[.*\]|\{.*\}|\(\s*(['\"].*|[\d\s,]*)\)", re.DOTALL)
_QUOTED = r"'([^']*)'|\"([^\"]*)\""
_ITEM = re.compile(rf"(?:np\.str_\()?(?:{_QUOTED})\)?|([^,'\"\s][^,]*)")

Cells = list[tuple[str, ...] | None]  # the tags in each distinct cell; None where they are unknown


@dataclass(frozen=True)
class _Tags:
    column: Column
    cells: Cells
    reason: str

    def attributes(self, sheet: Sheet, alone: bool) -> tuple[list[str], np.ndarray]:
        """Return the attributes' names and their labels (rows, tags).

        A name is COLUMN::TAG, or the bare tag if this is the only column of tags and has a name such as `tags`.
        """
        known = [cell for cell in self.cells if cell is not None]
        spellings = Counter(chain.from_iterable(known))
        if not self.column.declared_tags and _is_multi_hot(known):
            unknown = (str(UNKNOWN),) * len(known[0])
            table = np.array([cell or unknown for cell in self.cells], float).astype(np.int8)
            return [f"{self.column.name}_{index}" for index in range(table.shape[1])], table[self.column.codes]
        if "-1" in spellings:
            raise AttrbankError(f"{self.column.title} of {sheet.file} has -1 among its tags. Give each its own column.")
        names, number = self._numbered(sheet, spellings)
        check_size(sheet.file, len(sheet), len(names))
        table = np.zeros((len(self.cells), len(names)), np.int8)
        holders = np.repeat(np.arange(len(self.cells)), [len(cell or ()) for cell in self.cells])
        table[holders, np.fromiter(map(number.__getitem__, chain.from_iterable(known)), np.intp)] = 1
        table[[cell is None for cell in self.cells]] = UNKNOWN
        is_bare = alone and _is_named_as_tags(self.column) and not all(name.isdigit() for name in names)
        return names if is_bare else [f"{self.column.name}{GROUP_MARK}{n}" for n in names], table[self.column.codes]

    def _numbered(self, sheet: Sheet, spellings: Counter[str]) -> tuple[list[str], dict[str, int]]:
        """The tags' names in order, and the place among them of each spelling."""
        if declared := self.column.declared_tags:
            places = {name.strip(): place for place, name in enumerate(declared)}
            if undeclared := [tag for tag in spellings if tag not in places]:
                raise AttrbankError(f"{sheet.file} uses the attribute {undeclared[0]!r}, and does not declare it.")
            return list(declared), places
        by_key = {_key(tag): tag for tag, _ in reversed(spellings.most_common())}  # the commonest spelling stands
        for key, tag in by_key.items():
            if (bare := key.strip(".,;:'\"[]")) != key and (bare in by_key or tag.startswith("[")):
                raise AttrbankError(
                    f"In {sheet.file}, {self.column.title} has the tag {tag!r}, which looks like a typo."
                )
        keys = sorted(by_key, key=lambda key: (as_number(key) or 0, key))
        places = {key: place for place, key in enumerate(keys)}
        return [unicodedata.normalize("NFC", by_key[key]) for key in keys], {t: places[_key(t)] for t in spellings}


def _find_tags(sheet: Sheet, column: Column, stated: bool, separator: str | None) -> _Tags | None:
    """Parse a column of tags, or return None. Refuse one that may as well hold categories of several words."""
    if any(map(_LIST.fullmatch, column.values)) or column.role == "tags":
        # Label Studio writes a single choice as plain text, and no choice as an empty cell.
        empty = () if sheet.is_ticked or any('"choices"' in value for value in column.values) else None
        cells = [
            _parse_list(value) if _LIST.fullmatch(value) else _split(value, None, empty) for value in column.values
        ]
        return _Tags(column, cells, "tags, written as lists")
    if (sheet.is_ticked or column.role == "class") and not stated:  # a choice or a class may have several words
        return None
    if not (separator and (stated or any(separator in value for value in column.values))):
        separator = _separator(sheet, column, stated)
    if separator is None and not stated:
        return None
    reason = f"tags, split at {separator!r}" if separator else "tags, one in each cell"
    reason += "; an empty cell has none" if "" in column.values else ""
    return _Tags(column, [_split(value, separator, ()) for value in column.values], reason)


def _separator(sheet: Sheet, column: Column, stated: bool) -> str | None:
    values = [value for value in column.values if value.casefold() not in UNKNOWN_WORDS]
    if not stated and all(as_number(value) is not None for value in values):
        return None  # 1,5 is a number
    for separator in (*SURE_SEPARATORS, ",", *RARE_SEPARATORS, " "):
        if not any(separator in value for value in values):
            continue
        if separator in SURE_SEPARATORS or (stated and separator in USUAL_SEPARATORS):
            _refuse_mixed(sheet, column, separator)
            return separator
        cells = {_split(value.casefold(), separator, ()) or () for value in values}
        verdict = _look_like_tags(cells, column, separator)
        if verdict and separator in USUAL_SEPARATORS:
            _refuse_mixed(sheet, column, separator)
            return separator
        if verdict is not False:
            example = next(value for value in values if separator in value)
            raise AttrbankError(
                f"In {sheet.file}, {column.title} may hold tags or categories, such as {example[:60]!r}. Say which: "
                f"{set_options({'data.tags': [column.name], 'data.tag_separator': separator})}, "
                f"or {set_options({'data.categorical': [column.name]})}."
            )
    return None


def _look_like_tags(cells: set[tuple[str, ...]], column: Column, separator: str) -> bool | None:
    """Return None if unsure. Tags occur alone and in any place, while `dark` in `dark blue` does neither."""
    named, plural = _is_named_as_tags(column), plain_name(column.name).endswith("s")
    several = [cell for cell in cells if len(cell) > 1]
    words, alone = set(chain.from_iterable(several)), {cell[0] for cell in cells if len(cell) == 1}
    # A word is movable if it comes first in one cell and later in another.
    movable = {cell[0] for cell in several} & {word for cell in several for word in cell[1:]}
    if not several or (not named and len(words) > MOST_GUESSED_TAGS):
        return False
    movable_share = len(movable) / len(words)
    if named:
        is_sure = separator == "," or all(map(str.isdigit, words)) or words <= alone or movable_share >= 1 / 5
        is_possible = bool(movable) or 2 * len(words & alone) > len(words) or (plural and bool(words & alone))
    else:
        combine_freely = len(cells) > len(words | alone) and movable_share >= 1 / 4
        is_sure = combine_freely or words == alone or (words <= alone and len(several) > 1)
        is_possible = words <= alone or movable_share >= 1 / 4 or (separator == "," and bool(words & alone))
    return True if is_sure else None if is_possible else False


def _refuse_mixed(sheet: Sheet, column: Column, separator: str) -> None:
    """A tag that is made of other tags shows a second separator."""
    tags = {tag for value in column.values for tag in _split(value.casefold(), separator, ()) or ()}
    for tag in sorted(tags):
        parts = re.split(r"\s*[|;,]\s*|\s+", tag)
        if len(parts) > 1 and tags.issuperset(parts):
            raise AttrbankError(
                f"In {sheet.file}, {column.title} parts its tags with {separator!r}, but {tag!r} looks like several. "
                "Use one separator, or confirm this one with data.tag_separator."
            )


def _split(cell: str, separator: str | None, empty: tuple[()] | None) -> tuple[str, ...] | None:
    if not cell or cell in DASHES or cell.casefold() == "none":
        return empty
    if cell.casefold() in UNKNOWN_WORDS:
        return None
    if separator is None:
        return (cell,)
    return tuple(filter(None, map(str.strip, cell.split(None if separator == " " else separator))))


def _parse_list(cell: str) -> tuple[str, ...]:
    """Parse a list as JSON, Python or NumPy writes it."""
    inner = cell[1:-1]
    if re.fullmatch(r"[-\d.\s,]*", inner):
        return tuple(inner.replace(",", " ").split())
    with suppress(ValueError, RecursionError):
        items = json.loads(cell)
        items = items.get("choices") if isinstance(items, dict) else items
        if isinstance(items, list) and not any(isinstance(item, list | dict) for item in items):
            return tuple(filter(None, (str(int(item) if isinstance(item, bool) else item).strip() for item in items)))
    if re.search(r"[\[{:]", re.sub(_QUOTED, "", inner).replace(GROUP_MARK, "")):
        raise AttrbankError(f"{cell[:60]!r} is no plain list of tags. Leave its column out with data.ignore_columns.")
    return tuple(filter(None, ("".join(item).strip() for item in _ITEM.findall(inner))))


def _is_multi_hot(cells: list[tuple[str, ...]]) -> bool:
    """Whether each cell is a row of zeros and ones, and not the numbers of tags."""
    items = set(chain.from_iterable(cells))
    return len(set(map(len, cells))) == 1 and len(cells[0]) > 1 and set(map(as_number, items)) <= {0, 1}


def _is_named_as_tags(column: Column) -> bool:
    return bool(_TAGS_NAME.fullmatch(plain_name(column.name)))


def _key(tag: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", tag).casefold().split())


@dataclass(frozen=True)
class FoundLabels:
    """The attributes that some columns hold, with the reason why each column was read so."""

    names: list[str]
    labels: np.ndarray  # (rows, attributes)
    exclusive: dict[str, list[str]]
    reasons: dict[int, str]  # by the column's position
    tags: frozenset[str] = frozenset()  # the names that were values in cells, and not columns of their own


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
    advice: list[str] = field(default_factory=list)

    def gather(self, columns: list[Column]) -> FoundLabels:
        """Read these columns as labels, or refuse with the problems of all of them."""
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
        sheet.refuse(self.problems, "\n".join(filter(None, dict.fromkeys(self.advice))))
        if not (self.names or self.settings.phrases):
            raise AttrbankError(
                f"{sheet.file} has no column of labels. Columns are separated by , ; | or a tab. "
                "To learn one that was given another role, such as class, list it in data.attribute_columns."
            )
        labels = np.hstack([np.empty((len(sheet), 0), np.int8), *self.labels])
        tag_names = frozenset(self.names) - {column.name for column in columns}
        return FoundLabels(self.names, labels, self.exclusive, self.reasons, tag_names)

    def _empty(self, has_other_no: bool) -> int:
        """Return the label of an empty cell. No tick means no, unless the column has a no that could be ticked."""
        is_unticked = self.sheet.is_ticked and not has_other_no and self.settings.empty == "auto"
        return 0 if self.settings.empty == "no" or is_unticked else UNKNOWN

    def _tags_in(self, column: Column, stated: bool) -> _Tags | None:
        if not stated and column.role != "tags" and holds_answers(column, self.settings.coding):
            return None
        separator = self.settings.tag_separator if stated or not self.settings.tags else None
        return _find_tags(self.sheet, column, stated, separator)

    def _is_categorical(self, column: Column) -> bool:
        """Accept only text: a mix with numbers, or with yes and no, more likely holds a typo."""
        if column.role == "class":
            return not is_binary(column, self.settings.coding)
        allowed = (None, -1) if self.settings.coding == "0/1/-1" else (None,)
        return not holds_answers(column, self.settings.coding) and all(as_number(v) in allowed for v in column.values)

    def _add(self, column: Column, names: list[str], labels: np.ndarray, reason: str) -> None:
        self.names += names
        self.labels.append(labels)
        self.reasons[column.position] = reason

    def _add_tags(self, tags: _Tags, alone: bool) -> None:
        names, labels = tags.attributes(self.sheet, alone)
        self._add(tags.column, names, labels, f"{len(names):,} {tags.reason}")
        if tags.column.role != "tags":
            log.info(f"Reading {tags.column.title} of {self.sheet.file.name} as {len(names):,} {tags.reason}.")

    def _add_attribute(self, column: Column) -> None:
        coding = self.settings.coding
        empty = self._empty(has_other_no=any(cell_label(value, coding) == 0 for value in column.values))
        labels = [cell_label(value, coding) if value else empty for value in column.values]
        dashes = [value in DASHES for value in column.values]
        if None in labels:
            expected = f"{expected_values(coding)}, yes or no, true or false, or an empty cell"
            self.problems += self.sheet.problems(column, [label is None for label in labels], expected)[:3]
            odd = {as_number(value) for value, label in zip(column.values, labels, strict=True) if label is None}
            self.advice.append(coding_advice(odd) if odd <= {-1, 2} else "")
            self.advice.append(
                "A column of categories goes in data.categorical, one of tags in data.tags, one to keep unlearnt in "
                "data.metadata, and one to leave out in data.ignore_columns."
            )
        elif any(dashes) and 1 in labels and 0 not in labels:
            expected = "no or unknown: it is the column's only other answer"
            self.problems += self.sheet.problems(column, dashes, expected)[:1]
            self.advice.append("Write 0 for no, and leave a cell empty for unknown.")
        else:
            unknown = [repr(v) for v, label in zip(column.values, labels, strict=True) if label == UNKNOWN and v]
            reason = "yes and no" + (f"; {', '.join(unknown)} taken as unknown" if unknown else "")
            self._add(column, [column.name], np.array(labels, np.int8)[column.codes, None], reason)

    def _add_group(self, column: Column, stated: bool) -> None:
        keys = _unify_spellings([canonical_key(value) for value in column.values])
        is_minus_one = [as_number(key) == -1 for key in keys]
        if any(is_minus_one) and self.settings.coding == "0/1":
            self.problems += self.sheet.problems(column, is_minus_one, "a category")[:1]
            self.advice.append("If -1 means unknown, say so with --set data.coding=0/1/-1.")
            return
        if self.settings.coding == "0/1/-1":
            keys = ["" if unknown else key for key, unknown in zip(keys, is_minus_one, strict=True)]
        categories = sorted(set(keys) - {""})
        if not stated and not self._has_categories(column, categories or [column.values[0]]):
            return
        check_size(self.sheet.file, len(self.sheet), len(self.names) + len(categories))
        members = [f"{column.name}{GROUP_MARK}{category}" for category in categories]
        table = np.array([[key == category if key else UNKNOWN for category in categories] for key in keys], np.int8)
        is_empty = [not value for value in column.values]
        may_have_none = len(members) == 1 or (self.sheet.is_ticked and not stated)
        if may_have_none:
            table[is_empty] = self._empty(has_other_no=False)
        if stated or (len(members) > 1 and (table[is_empty] == UNKNOWN).all()):
            self.exclusive[column.name] = members
        shown = ", ".join(categories[:4]) + (", ..." if len(categories) > 4 else "")
        self._add(column, members, table[column.codes], f"one of {len(categories):,} categories: {shown}")

    def _has_categories(self, column: Column, categories: list[str]) -> bool:
        # In a plain table, a lone text such as x more likely stands for yes than names a category.
        fewest = 2 if self.sheet.unit == "row" and not self.sheet.is_ticked else 1
        if fewest <= len(categories) <= min(MAX_CATEGORIES, max(8, len(self.sheet) // 2)):
            return True
        self.problems.append(
            f"{column.title}: found {len(categories):,} different texts, such as {categories[0][:60]!r}, "
            f"expected 0 and 1, or 2 to {MAX_CATEGORIES} categories that repeat"
        )
        self.advice.append(
            "Leave a column out with data.ignore_columns, keep it unlearnt with data.metadata, "
            "or confirm it with data.categorical or data.tags."
        )
        return False


def _unify_spellings(keys: list[str]) -> list[str]:
    """Replace each key with the plainest of the spellings that differ from it only in stray punctuation."""
    plainest = {category_key(key): key for key in sorted(set(keys), key=lambda key: (len(key), key), reverse=True)}
    return [plainest[category_key(key)] for key in keys]
