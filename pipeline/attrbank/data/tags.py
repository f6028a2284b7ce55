"""Columns whose cells name the attributes that hold: `hat bag`, `hat|bag` or `['hat', 'bag']`."""

import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import UNKNOWN
from attrbank.data.codings import DASHES, UNKNOWN_WORDS, as_number
from attrbank.data.columns import GROUP_MARK
from attrbank.data.limits import check_size
from attrbank.data.sheets import Column, Sheet, plain_name
from attrbank.settings.values import set_options

SURE_SEPARATORS = ("|", ";", "\n")
USUAL_SEPARATORS = (",", " ")  # which a category's name may hold too
RARE_SEPARATORS = ("+", "/", "&")  # never guessed
MOST_GUESSED_TAGS = 256  # past this, a column with no telling name is more likely prose
_TAGS_NAME = re.compile(r".*(tags?|labels?|attributes?|attrs|attributeids|choices?)|classes|categories|targets?")
_LIST = re.compile(r"\[.*\]|\{.*\}|\(\s*(['\"].*|[\d\s,]*)\)", re.DOTALL)
_QUOTED = r"'([^']*)'|\"([^\"]*)\""
_ITEM = re.compile(rf"(?:np\.str_\()?(?:{_QUOTED})\)?|([^,'\"\s][^,]*)")

Cells = list[tuple[str, ...] | None]  # the tags in each distinct cell; None where they are unknown


@dataclass(frozen=True)
class Tags:
    column: Column
    cells: Cells
    reason: str

    def attributes(self, sheet: Sheet, alone: bool) -> tuple[list[str], np.ndarray]:
        """The names, and labels (rows, tags). Names carry the column's, unless it is `alone` and just says tags."""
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
            if strangers := [tag for tag in spellings if tag not in places]:
                raise AttrbankError(f"{sheet.file} uses the attribute {strangers[0]!r}, and does not declare it.")
            return list(declared), places
        by_key = {_key(tag): tag for tag, _ in reversed(spellings.most_common())}  # the commonest spelling stands
        for key, tag in by_key.items():
            if (bare := key.strip(".,;:'\"[]")) != key and (bare in by_key or tag.startswith("[")):
                raise AttrbankError(
                    f"In {sheet.file}, {self.column.title} has the tag {tag!r}, which looks like a slip."
                )
        keys = sorted(by_key, key=lambda key: (as_number(key) or 0, key))
        places = {key: place for place, key in enumerate(keys)}
        return [unicodedata.normalize("NFC", by_key[key]) for key in keys], {t: places[_key(t)] for t in spellings}


def find_tags(sheet: Sheet, column: Column, stated: bool, separator: str | None) -> Tags | None:
    """None if the column holds something else. Refuses one that may as well hold categories of several words."""
    if any(map(_LIST.fullmatch, column.values)) or column.role == "tags":
        # Label Studio writes no list for one choice or none.
        empty = () if any('"choices"' in value for value in column.values) else None
        cells = [_listed(value) if _LIST.fullmatch(value) else _split(value, None, empty) for value in column.values]
        return Tags(column, cells, "tags, written as lists")
    if not (separator and (stated or any(separator in value for value in column.values))):
        separator = _separator(sheet, column, stated)
    if separator is None and not stated:
        return None
    reason = f"tags, split at {separator!r}" if separator else "tags, one in each cell"
    reason += "; an empty cell has none" if "" in column.values else ""
    return Tags(column, [_split(value, separator, ()) for value in column.values], reason)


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
    """None where it cannot be told. Tags stand alone and in any place, while `dark` in `dark blue` does neither."""
    named, plural = _is_named_as_tags(column), plain_name(column.name).endswith("s")
    several = [cell for cell in cells if len(cell) > 1]
    words, alone = set(chain.from_iterable(several)), {cell[0] for cell in cells if len(cell) == 1}
    mobile = {cell[0] for cell in several} & {word for cell in several for word in cell[1:]}
    if not several or (not named and len(words) > MOST_GUESSED_TAGS):
        return False
    mobile_share = len(mobile) / len(words)
    if named:
        is_sure = separator == "," or all(map(str.isdigit, words)) or words <= alone or mobile_share >= 1 / 5
        is_possible = bool(mobile) or 2 * len(words & alone) > len(words) or (plural and bool(words & alone))
    else:
        combine_freely = len(cells) > len(words | alone) and mobile_share >= 1 / 4
        is_sure = combine_freely or words == alone or (words <= alone and len(several) > 1)
        is_possible = words <= alone or mobile_share >= 1 / 4 or (separator == "," and bool(words & alone))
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


def _listed(cell: str) -> tuple[str, ...]:
    """The items of a list as JSON, Python or NumPy writes it."""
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
