"""A user's table as labels of a bank's images and attributes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property
from os.path import isfile  # Path.is_file raises on a URL that is too long for a name
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.bank.format import BankMeta
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.labels import NOT_GIVEN, UNKNOWN, WITHDRAWN
from attrbank.core.messages import AttrbankError, listing, log, nearest
from attrbank.data.dataset import Dataset, people_digests, row_digests
from attrbank.data.load import shaped
from attrbank.data.paths import PathIndex, locate_images, path_steps, without_extension
from attrbank.data.tables.attributes import FoundLabels, LabelColumns
from attrbank.data.tables.codings import UNKNOWN_WORDS, as_number, cell_label, coding_advice
from attrbank.data.tables.columns import GROUP_MARK, ROLE_NAMES, category_key
from attrbank.data.tables.reader import to_dataset
from attrbank.data.tables.reading import read_rows
from attrbank.data.tables.sheets import Column, Sheet
from attrbank.settings.schema import DataSettings
from attrbank.settings.values import Flat, to_settings
from attrbank.store.files import file_digest
from attrbank.store.known_images import KnownImages

BLANKS = UNKNOWN_WORDS - {"unknown", "?"}  # R and pandas write an empty cell as NA or nan
YES_NO_BLANKS = BLANKS | {"none"}  # among categories and tags, none is an answer
LONG_FORM = ("attribute", "label")  # the columns of a table with a row for each label, as `audit` writes it
ID_COLUMN = "attrbank_id"  # in which the pages name each picture by its digest

KEY_COLUMNS = tuple(f"{role}_column" for role in ROLE_NAMES)
COLUMN_LISTS = ("ignore_columns", "categorical", "metadata", "attribute_columns", "tags", "box_columns")

Known = Callable[[], KnownImages | None]  # called only where names do not do, as it may read all images
OUTSIDERS = "Images from outside join a bank with `attrbank bank add`."


@dataclass
class _BankColumns:
    """Reads a table's columns as labels of the attributes that a bank has."""

    meta: BankMeta
    sheet: Sheet
    settings: DataSettings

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
        """Read a column that is an attribute or an exclusive group, and return whether it was one."""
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
        blanks["withdrawn"] = WITHDRAWN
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
                raise self._unknown_attribute(column.name or column.title) from error
            numbers = []
            for name in found.names:
                number = self._number(name)
                number = self._number(f"{column.name}{GROUP_MARK}{name}") if number is None else number
                if number is None:
                    raise self._unknown_attribute(name)
                numbers.append(number)
            self._set(column, numbers, found.labels, BLANKS - {""} if self.settings.empty == "no" else BLANKS)
        if unnamed := np.array(self.meta.attributes)[(self.labels == NOT_GIVEN).all(axis=0)].tolist():
            log.info(f"{self.sheet.file.name} never names these, and so gives no label for them: {', '.join(unnamed)}.")

    def _take_long_form(self, attribute: Column, label: Column) -> None:
        numbers = [self._number(name) for name in attribute.values]
        self.sheet.refuse(self.sheet.problems(attribute, [n is None for n in numbers], "an attribute of the bank"))
        self.labels[np.arange(len(self.sheet)), np.array(numbers)[attribute.codes]] = self._answers(label)

    def _unknown_attribute(self, name: str) -> AttrbankError:
        return AttrbankError(
            f"{self.sheet.file} has {name}, which is no attribute of the bank.{nearest(name, self.meta.attributes)} "
            "Fit new attributes with `attrbank extend`, or leave a column out with data.ignore_columns."
        )


def read_known_attributes(bank: BankReader, file: Path, root: Path, stated: Flat, needs_images: bool) -> Dataset:
    """Read labels of the bank's attributes, which are NOT_GIVEN where a cell is empty or a column is absent."""
    made, own = to_settings(bank.result.manifest.settings).data, to_settings(stated).data
    told = {name.removeprefix("data."): getattr(own, name.removeprefix("data.")) for name in stated}
    sheet = read_rows(file, replace_settings(own, **told))
    settings = DataSettings(**_inherited(made, sheet, KEY_COLUMNS + COLUMN_LISTS) | told)
    learnt = _present(sheet, [*bank.meta.attributes, *bank.meta.exclusive])
    if made.coding != own.coding and "coding" not in told:
        _check_codings_agree(sheet, learnt, made.coding, own.coding)
    metadata = [*settings.metadata, *_present(sheet, [ID_COLUMN])]
    settings = replace_settings(settings, attribute_columns=[*settings.attribute_columns, *learnt], metadata=metadata)
    columns = _BankColumns(bank.meta, sheet, settings)
    return to_dataset(sheet, root, settings, needs_images, columns.gather)


def _check_codings_agree(sheet: Sheet, learnt: list[str], of_the_bank: str, usual: str) -> None:
    """Refuse a table that both codings can read, but not alike."""
    names = {name.casefold() for name in learnt} | {"label"}
    values = [value for column in sheet.columns if column.name.casefold() in names for value in column.values]
    numbers = [value for value in values if as_number(value) is not None]
    readings = [[cell_label(value, coding) for value in numbers] for coding in (of_the_bank, usual)]
    if readings[0] != readings[1] and None not in readings[0]:
        raise AttrbankError(
            f"{sheet.file} may have the bank's data.coding={of_the_bank}, or the usual {usual}. Say which with "
            "--set data.coding=..., or write yes and no."
        )


def read_new_attributes(bank: BankReader, file: Path, stated: Flat) -> Dataset:
    """Read labels of attributes that the bank lacks, for its images or identities."""
    settings = to_settings(stated).data
    sheet = read_rows(file, settings)
    named = _inherited(to_settings(bank.result.manifest.settings).data, sheet, ("identity_column",))
    settings = replace_settings(settings, identity_column=named.get("identity_column"))
    return shaped(to_dataset(sheet, file.parent, settings, needs_images=False), settings)


def with_empty_cells_marked(table: Dataset, stated: Flat) -> Dataset:
    """Make a table's unknown labels NOT_GIVEN, but for the word unknown, which says that somebody looked."""
    columns = {column.name: column for column in read_rows(table.label_files[0], to_settings(stated).data).columns}
    labels = np.where(table.labels == UNKNOWN, NOT_GIVEN, table.labels)
    for number, name in enumerate(table.attributes):
        column = columns.get(name) or columns.get(name.partition(GROUP_MARK)[0])
        if column and len(column.codes) == len(table):
            is_word = np.array([value.casefold() == "unknown" for value in column.values])[column.codes]
            labels[is_word & (labels[:, number] == NOT_GIVEN), number] = UNKNOWN
    return replace(table, labels=labels)


def ids_by_name(bank: BankReader, rows: Iterable[int]) -> dict[str, str] | None:
    """Return the id of each of these images, by which `relabel` knows it though its name has changed.

    An id is the picture's digest with a letter in front, so that no spreadsheet takes it for a number.
    """
    known, names = KnownImages.read(bank.result), distinct_names(bank)
    return {names[row]: f"p{int(known.digests[row]):016x}" for row in rows} if known else None


def picture_ids(table: Dataset, by_name: dict[str, str]) -> np.ndarray:
    """Return the digest of each row's picture, from its own column or `by_name`, and 0 for a row that has none."""
    by_name = {name.strip(): each for name, each in by_name.items()}
    own = next((cells for name, cells in table.metadata.items() if name.casefold() == ID_COLUMN), None)
    ids = [by_name.get(name, "") for name in table.images] if own is None else own
    rows = zip(table.images, ids, strict=True)
    if odd := [f"{name}: {each!r}" for name, each in rows if not re.fullmatch("(p[0-9a-f]{16})?", each.lower())]:
        problem = f"{table.label_files[0]} has cells of {ID_COLUMN} that were changed. Restore or empty them:"
        raise AttrbankError(listing(problem, odd))
    return np.array([int(each[1:] or "0", 16) for each in ids], np.uint64)


def _inherited(made: DataSettings, sheet: Sheet, names: tuple[str, ...]) -> dict[str, Any]:
    """Return those of the bank's settings `names` that name columns which this table has."""
    found = {}
    for name in names:
        value = getattr(made, name)
        if value and (present := _present(sheet, value if isinstance(value, list) else [value])):
            found[name] = present if isinstance(value, list) else value
    return found


def _present(sheet: Sheet, names: list[str]) -> list[str]:
    columns = {column.name.casefold() for column in sheet.columns}
    return [name for name in names if name.casefold() in columns]


def labels_by_image(bank: BankReader, table: Dataset, known: Known, absent: int) -> np.ndarray:
    """Return the table's labels with a row for each image of the bank, and `absent` where it has none."""
    return labels_at(bank, table, images_meant(bank, table, known), absent)


def images_meant(bank: BankReader, table: Dataset, known: Known) -> list[list[int]]:
    """Return the bank's images that each row of the table speaks of, by its identity, box or name."""
    if not len(table):
        raise AttrbankError(f"{table.label_files[0]} has no rows.")
    if not table.images[0]:
        return _by_identity(table, known())
    if table.boxes is not None:
        return _by_digest(table, known())
    matches = _by_name(bank, table)
    _check_same_files(bank, table, matches, known)
    return matches


def labels_at(bank: BankReader, table: Dataset, matches: list[list[int]], absent: int) -> np.ndarray:
    """As `labels_by_image`, given the bank's images that each row of the table speaks of."""
    images = np.concatenate(matches).astype(np.intp)
    given = np.repeat(np.where(table.labels == absent, NOT_GIVEN, table.labels), list(map(len, matches)), axis=0)
    labels = np.full((len(bank.split), given.shape[1]), NOT_GIVEN, np.int8)
    np.maximum.at(labels, images, given)
    clashes = np.argwhere((given != NOT_GIVEN) & (given != labels[images]))
    if len(clashes):
        names = distinct_names(bank)
        problems = [f"{names[images[row]]}: {table.attributes[column]}" for row, column in clashes.tolist()]
        raise AttrbankError(listing(f"{table.label_files[0]} lists these twice, with different labels:", problems))
    return np.where(labels == NOT_GIVEN, absent, labels).astype(np.int8)


def _by_name(bank: BankReader, table: Dataset) -> list[list[int]]:
    names = distinct_names(bank)
    plain = names if bank.names is None else bank.names.tolist()
    exact, indices = {name.strip(): [row] for row, name in enumerate(names)}, list[PathIndex]()
    matches, problems = [], []
    for name in table.images:
        found = exact.get(name, [])
        if not found:  # another spelling, a name that the bank has several times, or one without its extension
            indices = indices or list(map(PathIndex, [names, plain, list(map(without_extension, plain))]))
            found = next(filter(None, (index.find(name) for index in indices)), [])
        if not found:
            problems.append(f"{name} is not there")
        elif len(found) > 1:
            problems.append(f"{name} fits {len(found)} of them; name one in full, such as {names[found[0]]}")
        matches.append(found)
    if problems:
        message = listing("These images cannot be matched with those of the bank:", problems)
        raise AttrbankError(message if all(matches) else f"{message}\n{OUTSIDERS}")
    return matches


def _check_same_files(bank: BankReader, table: Dataset, matches: list[list[int]], known: Known) -> None:
    """A name that only ends like one of the bank's, or that leads to a file beside the table, may be another image."""
    if bank.names is None:
        return
    file, home = table.label_files[0], bank.result.manifest.locations.get("data")
    folders = dict.fromkeys([file.parent, table.root, Path(), *([Path(home)] if home else [])])
    images, problems = cache(known), []
    for name, (row,) in zip(table.images, matches, strict=True):
        own, written = bank.names[row], re.sub(r"#\d+$", "", name)
        written = own if written == own.strip() else written  # a table's cells lose their outer spaces
        extra = path_steps(written)[: -len(path_steps(own))]
        path = next(filter(isfile, (folder / written for folder in (folders if extra else [file.parent]))), None)
        if path is None:
            is_same = not extra or extra[-1:] == path_steps(home or "")[-1:]
        else:
            is_same = bool(home and isfile(Path(home, own)) and path.samefile(Path(home, own)))  # noqa: PTH113
            is_same = is_same or _has_digest(path, row, images(), otherwise=not extra)
        if not is_same:
            problems.append(f"{name} is not the bank's {own}" if path else f"{name} only ends like the bank's {own}")
    if problems:
        raise AttrbankError(f"{listing('These rows may speak of other images:', problems)}\n{OUTSIDERS}")


def _has_digest(path: Path, row: int, known: KnownImages | None, otherwise: bool) -> bool:
    if known is None:
        return otherwise
    box = None if known.boxes is None else known.boxes[[row]]
    return row_digests([bytes.fromhex(file_digest(path))], box)[0] == known.digests[row]


def _by_digest(table: Dataset, known: KnownImages | None) -> list[list[int]]:
    file = table.label_files[0]
    table = replace(table, images=locate_images(table.root, table.images, file.parent))
    if known is None or not table.has_any_image():
        raise AttrbankError(
            f"The boxes of {file} are known by their frames, which are not available. Name their folder with --data, "
            "or name each box as `audit` does, such as frame.jpg#2, in a table without box columns."
        )
    matches = _places(known.digests, table.row_digests())
    if strays := [name for name, found in zip(table.images, matches, strict=True) if not found]:
        raise AttrbankError(f"{listing('The bank lacks boxes that these frames have:', strays)}\n{OUTSIDERS}")
    return matches


def _by_identity(table: Dataset, known: KnownImages | None) -> list[list[int]]:
    file = table.label_files[0]
    if not table.people:
        raise AttrbankError(f"{file} has no image column. Call it image, or name it with data.image_column.")
    if known is None or known.people is None:
        raise AttrbankError(
            f"{file} has a row for each identity, but the names of the bank's identities are not known. "
            "If its data set has them, name its folder with --data. Or give an image column."
        )
    if "" in table.people:
        raise AttrbankError(f"{file} has no image column, and a row with no identity.")
    matches = _places(known.people, people_digests(table.people))
    if strays := [person for person, found in zip(table.people, matches, strict=True) if not found]:
        raise AttrbankError(f"{listing('The bank has no image of these identities:', strays)}\n{OUTSIDERS}")
    log.info(f"Giving the labels of {len(table):,} identities to their {sum(map(len, matches)):,} images.")
    return matches


def _places(known: np.ndarray, sought: np.ndarray) -> list[list[int]]:
    places = defaultdict(list)
    for place, digest in enumerate(known.tolist()):
        places[digest].append(place)
    return [places[digest] for digest in sought.tolist()]
