"""What each column of a user's table is: the image, the split, an identity, a class, or labels."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.labels import UNKNOWN
from attrbank.core.log import log
from attrbank.data.codings import UNKNOWN_WORDS, WORDS, as_number, cell_label, coding_advice, expected_values
from attrbank.data.images import is_image_name
from attrbank.data.limits import check_size
from attrbank.data.sheets import Column, Sheet, plain_name
from attrbank.settings.data import DataSettings

# As `plain_name` gives them, the likeliest first.
ROLE_NAMES = {
    "image": (
        "image",
        "imagepath",
        "imagename",
        "imagefile",
        "imagefilename",
        "images",
        "img",
        "imgpath",
        "imgname",
        "imgfile",
        "filename",
        "filepath",
        "file",
        "path",
        "photo",
        "picture",
        "imageid",
    ),
    "split": ("split", "subset", "partition", "set", "phase", "datasplit", "datasetsplit"),
    "identity": (
        "identity",
        "identityid",
        "personid",
        "pid",
        "pedestrianid",
        "subjectid",
        "trackid",
        "track",
        "person",
        "subject",
        "id",
    ),
    "class": ("class", "classname", "classid"),
}
KEY_NAMES = frozenset(ROLE_NAMES["image"] + ROLE_NAMES["identity"])
FRAME_NAMES = frozenset({"frame", "frameid", "frameidx", "frameindex", "frameno", "framenum", "framenumber"})
REMARKS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks", "description"})
GROUP_MARK = "::"
MAX_CATEGORIES = 64
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")
_ROW_INDEX = re.compile(r"|unnamed\d+|index|indexlevel\d+|level0|row|id|imageid")


def named_column(sheet: Sheet, name: str, setting: str) -> Column:
    matches = [column for column in sheet.columns if column.name == name]
    matches = matches or [column for column in sheet.columns if column.name.casefold() == name.casefold()]
    if not matches:
        names = [column.name for column in sheet.columns if column.name]
        raise AttrbankError(f"{setting}: {sheet.file} has no column {name!r}.{nearest(name, names)}")
    return matches[0]


def find_roles(sheet: Sheet, settings: DataSettings, wanted: Iterable[str] = ROLE_NAMES) -> dict[str, Column]:
    """The columns that are not labels, by role."""
    roles = {}
    for role in wanted:
        setting, names = f"data.{role}_column", ROLE_NAMES[role]
        if stated := getattr(settings, f"{role}_column"):
            roles[role] = named_column(sheet, stated, setting)
            continue
        taken = {column.name for column in roles.values()} | {*settings.ignore_columns, *settings.categorical}
        free = [column for column in sheet.columns if not column.name or column.name not in taken]
        if fixed := [column for column in free if column.role == role]:
            roles[role] = fixed[0]
            continue
        free = [column for column in free if not column.role]
        # A column of yes and no is an attribute, even if it is called `person` or `set`.
        matches = [c for c in free if plain_name(c.name) in names and (plain_name(c.name) == role or not _is_binary(c))]
        if role == "image" and (of_files := [column for column in free if _holds_images(column)]):
            matches = [column for column in of_files if column.position in {c.position for c in matches}] or of_files
        if len(matches) > 1 and role == "identity":
            matches = [column for column in matches if plain_name(column.name) != "id"] or matches
        if len(matches) > 1:
            titles = " and ".join(column.title for column in matches)
            raise AttrbankError(f"In {sheet.file}, {titles} could each be the {role}. Name one with {setting}.")
        if matches:
            roles[role] = matches[0]
    return roles


def image_names(sheet: Sheet, column: Column) -> list[str]:
    wrong = [not value or "\n" in value for value in column.values]
    sheet.refuse(sheet.problems(column, wrong, "an image's path"))
    return [name.replace("\\", "/").removeprefix("./") for name in column.texts()]


def frame_column(sheet: Sheet) -> Column | None:
    """The column with the numbers of a video's frames."""
    for column in sheet.columns:
        if column.role.startswith("frame"):
            return column
        if plain_name(column.name) in FRAME_NAMES and all(canonical_key(value).isdigit() for value in column.values):
            return column
    return None


def frame_numbers(sheet: Sheet, column: Column) -> np.ndarray:
    first = int(column.role == "frame from 1")
    numbers = [
        int(key) - first if re.fullmatch("[0-9]{1,15}", key) else -1 for key in map(canonical_key, column.values)
    ]
    sheet.refuse(sheet.problems(column, [number < 0 for number in numbers], f"a frame's number, from {first}"))
    return np.array(numbers, np.int64)[column.codes]


def keys_of(column: Column) -> list[str]:
    """Each row's identity or class, spelt alike whether a spreadsheet wrote 7, 007 or 7.0. Empty if there is none."""
    keys = [canonical_key(value) for value in column.values]
    return [keys[code] for code in column.codes.tolist()]


def canonical_key(text: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key in UNKNOWN_WORDS or _SPREADSHEET_ERROR.fullmatch(key):
        return ""
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)([.,]0{1,2})?", key)) else key


@dataclass
class LabelColumns:
    """The attributes of a table, gathered column by column."""

    sheet: Sheet
    settings: DataSettings
    names: list[str] = field(default_factory=list)
    labels: list[np.ndarray] = field(default_factory=list)
    exclusive: dict[str, list[str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    advice: dict[str, None] = field(default_factory=dict)

    def gather(self, roles: dict[str, Column]) -> "LabelColumns":
        sheet, settings = self.sheet, self.settings
        skipped = [
            *roles.values(),
            *(named_column(sheet, name, "data.ignore_columns") for name in settings.ignore_columns),
        ]
        categorical = {named_column(sheet, name, "data.categorical").position for name in settings.categorical}
        for column in sheet.columns:
            if column.position in {other.position for other in skipped} or not self._is_wanted(column):
                continue
            if column.position in categorical or _is_categorical(column):
                self._add_group(column, stated=column.position in categorical)
            else:
                self._add_attribute(column)
        sheet.refuse(self.problems, "\n".join(filter(None, self.advice)))
        if not self.names:
            raise AttrbankError(f"{sheet.file} has no column of labels. Columns are separated by , ; | or a tab.")
        return self

    def _is_wanted(self, column: Column) -> bool:
        plain = plain_name(column.name)
        counts_rows = len(column.values) == len(self.sheet) and all(value.isdigit() for value in column.values)
        if (_ROW_INDEX.fullmatch(plain) and counts_rows) or not (column.name or any(column.values)):
            return False
        if plain in REMARKS and not (any(column.values) and _is_binary(column)):
            log.info(f"Leaving out {column.title} of {self.sheet.file.name}, which holds remarks.")
            return False
        if not column.name:
            self.problems.append(f"{column.title} has values, but no name in the header")
            return False
        if isinstance(kept := self.settings.attributes, list):  # columns that are not used need not be readable
            wanted = [*kept, *(name for members in self.settings.groups.values() for name in members)]
            return any(name == column.name or name.startswith(column.name + GROUP_MARK) for name in wanted)
        return True

    def _add_attribute(self, column: Column) -> None:
        coding = self.settings.coding
        labels = [cell_label(value, coding) for value in column.values]
        if None in labels:
            expected = f"{expected_values(coding)}, yes or no, true or false, or an empty cell"
            self.problems += self.sheet.problems(column, [label is None for label in labels], expected)[:3]
            odd = {as_number(value) for value, label in zip(column.values, labels, strict=True) if label is None}
            self.advice[coding_advice(odd) if odd <= {-1, 2} else ""] = None
            self.advice[
                "A column of categories goes in data.categorical, and one to leave out in data.ignore_columns."
            ] = None
            return
        self.names.append(column.name)
        self.labels.append(np.array(labels, np.int8)[column.codes])

    def _add_group(self, column: Column, stated: bool) -> None:
        keys = [canonical_key(value) for value in column.values]
        categories = sorted(set(keys) - {""})
        if not stated and not 2 <= len(categories) <= min(MAX_CATEGORIES, max(8, len(self.sheet) // 2)):
            self.problems.append(
                f"{column.title}: found {len(categories):,} different texts, such as {categories[0][:60]!r}, "
                f"expected 0 and 1, or 2 to {MAX_CATEGORIES} categories that repeat"
            )
            self.advice["Leave a column out with data.ignore_columns, or confirm it with data.categorical."] = None
            return
        check_size(self.sheet.file, len(self.sheet), len(self.names) + len(categories))
        members = self.exclusive[column.name] = [f"{column.name}{GROUP_MARK}{category}" for category in categories]
        self.names += members
        for category in categories:
            self.labels.append(np.array([key == category if key else UNKNOWN for key in keys], np.int8)[column.codes])


def _is_binary(column: Column) -> bool:
    return all(cell_label(value, "0/1") is not None for value in column.values)


def _is_categorical(column: Column) -> bool:
    """All text. A column that mixes text with numbers, or with yes and no, is more likely to hold a slip."""
    return not _is_binary(column) and not any(
        as_number(value) is not None or value.casefold() in WORDS for value in column.values
    )


def _holds_images(column: Column) -> bool:
    sample = column.values[:100]
    return 2 * sum(map(is_image_name, sample)) >= len(sample)
