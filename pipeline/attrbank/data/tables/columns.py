"""The columns that say whose labels a row holds: the image, the split, an identity or a class."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError, nearest
from attrbank.data.images import is_image_name
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.tables.codings import UNKNOWN_WORDS, WORDS, cell_label
from attrbank.data.tables.sheets import Column, Sheet, plain_name
from attrbank.settings.schema import DataSettings

# As `plain_name` returns them, the likeliest first.
ROLE_NAMES = {
    "image": (
        *("image", "imagepath", "imagename", "imagefile", "imagefilename", "images"),
        *("img", "imgpath", "imgname", "imgfile"),
        *("filename", "filepath", "file", "path", "photo", "picture"),
        *("imageid", "imgid", "imageindex", "imageurl", "fname"),
    ),
    "split": ("split", "subset", "partition", "set", "phase", "datasplit", "datasetsplit"),
    "identity": (
        *("identity", "identityid", "personid", "pid", "pedestrianid", "subjectid"),
        *("trackid", "track", "person", "subject", "id"),
    ),
    "class": ("class", "classname", "classid"),
}
KEY_NAMES = frozenset(ROLE_NAMES["image"] + ROLE_NAMES["identity"])
FRAME_NAMES = frozenset({"frame", "frameid", "frameidx", "frameindex", "frameno", "framenum", "framenumber"})
EVERYDAY_WORDS = frozenset(
    {"person", "subject", "id", "track", "set", "subset", "phase", "photo", "picture", "path", "file", "images"}
)
GROUP_MARK = "::"
STRAY_MARKS = " .,;:!*'\"`´‘’“”"
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]")


def key_names(settings: DataSettings) -> frozenset[str]:
    """Return the plain names of image and identity columns, by which a header is recognised."""
    return KEY_NAMES | {plain_name(name) for name in (settings.image_column, settings.identity_column) if name}


def named_column(sheet: Sheet, name: str, setting: str) -> Column:
    """Return the column that a setting names, in any letter case."""
    matches = [column for column in sheet.columns if column.name == name]
    matches = matches or [column for column in sheet.columns if column.name.casefold() == name.casefold()]
    if not matches:
        names = [column.name for column in sheet.columns if column.name]
        raise AttrbankError(f"{setting}: {sheet.file} has no column {name!r}.{nearest(name, names)}")
    return matches[0]


def find_roles(sheet: Sheet, settings: DataSettings, wanted: Iterable[str] = ROLE_NAMES) -> dict[str, Column]:
    """Find the image, split, identity and class columns, where there are any."""
    roles: dict[str, Column] = {}
    for role in wanted:
        setting = f"data.{role}_column"
        if stated := getattr(settings, f"{role}_column"):
            roles[role] = named_column(sheet, stated, setting)
            continue
        others = [*settings.ignore_columns, *settings.categorical, *settings.attribute_columns, *settings.tags]
        others += [getattr(settings, f"{other}_column") or "" for other in ROLE_NAMES]
        others += [column.name for column in roles.values()]
        others += settings.metadata if role == "split" else []  # an identity keeps its role, or splits would leak
        taken = {name.casefold() for name in others if name}
        free = [column for column in sheet.columns if column.name.casefold() not in taken]
        matches = [column for column in free if column.role == role] or _candidates(role, free, settings.coding)
        if len(matches) > 1:
            titles = " and ".join(column.title for column in matches)
            raise AttrbankError(f"In {sheet.file}, {titles} could each be the {role}. Name one with {setting}.")
        if matches:
            roles[role] = matches[0]
    return roles


def _candidates(role: str, columns: list[Column], coding: str) -> list[Column]:
    free = [column for column in columns if column.role in ("", "context")]
    named = [column for column in free if plain_name(column.name) in ROLE_NAMES[role]]
    named = [column for column in named if not _is_an_attribute(column, coding)]
    if role == "image" and (of_files := [column for column in free if holds_images(column)]):
        return [column for column in of_files if column.position in {other.position for other in named}] or of_files
    if role == "split" and not named:
        return [column for column in free if _holds_splits(column)]
    if role == "identity":
        return [column for column in named if plain_name(column.name) != "id"] or named
    return named


def _is_an_attribute(column: Column, coding: str) -> bool:
    """A column of yes and no is one, even if it is called `person` or `set`."""
    return plain_name(column.name) in EVERYDAY_WORDS and holds_answers(column, coding)


def image_names(sheet: Sheet, column: Column) -> list[str]:
    """Return each row's image path, with forward slashes."""
    wrong = [not value or "\n" in value for value in column.values]
    sheet.refuse(sheet.problems(column, wrong, "an image's path"))
    return [name.replace("\\", "/").removeprefix("./") for name in column.texts()]


def frame_column(sheet: Sheet) -> Column | None:
    """Find the column with the numbers of a video's frames."""
    for column in sheet.columns:
        if column.role.startswith("frame"):
            return column
        if plain_name(column.name) in FRAME_NAMES and all(canonical_key(value).isdigit() for value in column.values):
            return column
    return None


def frame_numbers(sheet: Sheet, column: Column) -> np.ndarray:
    """Return each row's frame number, less one where the format counts from 1."""
    first = int(column.role == "frame from 1")
    numbers = [
        int(key) - first if re.fullmatch("[0-9]{1,15}", key) else -1 for key in map(canonical_key, column.values)
    ]
    sheet.refuse(sheet.problems(column, [number < 0 for number in numbers], f"a frame's number, from {first}"))
    return np.array(numbers, np.int64)[column.codes]


def keys_of(column: Column) -> list[str]:
    """Return the `canonical_key` of each row's cell."""
    keys = [canonical_key(value) for value in column.values]
    return [keys[code] for code in column.codes.tolist()]


def canonical_key(text: str) -> str:
    """Normalise an identity or class, so that 7, 007 and 7.0 are equal. Return "" for an unknown one."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    if key in UNKNOWN_WORDS or _SPREADSHEET_ERROR.fullmatch(key):
        return ""
    return whole[1] if (whole := re.fullmatch(r"0*(\d+)([.,]0{1,2})?", key)) else key


def category_key(text: str) -> str:
    """Normalise a category, so that `dark blue.` equals `dark-blue`. Signs that mean something stay, as in `B+`."""
    key = canonical_key(text)
    if not any(map(str.isalpha, key)):
        return key
    return canonical_key(re.sub(r"(?<=\w)[-_](?=[^\W\d])", " ", key.strip(STRAY_MARKS)))


def is_binary(column: Column, coding: str = "0/1") -> bool:
    """Return whether every cell is a yes, a no or unknown."""
    return all(cell_label(value, coding) is not None for value in column.values)


def holds_answers(column: Column, coding: str) -> bool:
    """Return whether a column is meant as yes and no, even with a typo or in a coding yet to be stated."""
    words = {value.casefold() for value in column.values}
    has_words = not words.isdisjoint(WORDS) or ({"y", "n"} <= words and len(words) <= 5)
    return has_words or is_binary(column, coding) or is_binary(column, "0/1/-1")


def _holds_splits(column: Column) -> bool:
    splits = {SPLIT_NAMES.get(value.casefold()) for value in column.values if value}
    return None not in splits and TRAIN in splits and len(splits) > 1


def holds_images(column: Column) -> bool:
    """Return whether most of a column's values are the names of images."""
    sample = column.values[:100]
    return 2 * sum(is_image_name(value.partition("?")[0]) or is_image_name(value) for value in sample) >= len(sample)
