"""The registry of label formats, each of which reads a file as a `Sheet`, and the helpers that formats share."""

import json
import math
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import DefusedXmlException

from attrbank.core.messages import AttrbankError, too_deep
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.sheets import CHECKED_EVERY, Column, Sheet, cleaned
from attrbank.data.text import check_size, read_text

Record = dict[str, Any]
CORNERS = ("x1", "y1", "x2", "y2")
PICTURE_SIZE = "picture size"
BOX_ROLES = dict.fromkeys(CORNERS, "box") | {"image": "image", "frame": "frame", "track": "identity", "label": "class"}
BOX_ROLES |= {PICTURE_SIZE: "size"}
ADDED_BY_TOOLS = ("occluded", "rotation", "keyframe", "score")
START_BYTES = 2**16


@dataclass(frozen=True)
class LabelFile:
    """The file that a format is asked to read."""

    path: Path
    encoding: str

    @cached_property
    def json(self) -> Any:
        """The file's JSON, parsed once for all the formats that look at it."""
        return STRICT_JSON.decode(read_text(self.path, self.encoding, by_line=False))

    @cached_property
    def start(self) -> str:
        """The file's first bytes in lower case, in which ASCII can be sought whatever the encoding."""
        with self.path.open("rb") as stream:
            return stream.read(START_BYTES).replace(b"\0", b"").decode("latin-1").lower()


Reader = Callable[[LabelFile], Sheet]


@dataclass(frozen=True)
class LabelFormat:
    name: str
    suffixes: tuple[str, ...]
    read: Reader
    fits: Callable[[LabelFile], bool] | None
    marker: str


_FORMATS: list[LabelFormat] = []  # the latest first


def register(
    name: str, *suffixes: str, fits: Callable[[LabelFile], bool] | None = None, marker: str = ""
) -> Callable[[Reader], Reader]:
    """Register the decorated function as the reader of files that end in one of `suffixes`.

    `fits` tells the format from others with the same suffix; without it, the format reads the files that no other
    fits. A search of a folder finds the file by `marker`, a text near its start, or else by the images it names.
    """

    def decorate(read: Reader) -> Reader:
        _FORMATS.insert(0, LabelFormat(name, tuple(map(str.lower, suffixes)), read, fits, marker.lower()))
        return read

    return decorate


def formats_for(name: str) -> list[LabelFormat]:
    """Return the formats that may read a file of this name, in the order in which they are tried."""
    return sorted((form for form in _FORMATS if name.lower().endswith(form.suffixes)), key=lambda form: not form.fits)


def find_format(file: LabelFile) -> LabelFormat | None:
    """Return the format of a file, or None if it is a plain table or list."""
    return next((form for form in formats_for(file.path.name) if form.fits is None or form.fits(file)), None)


@contextmanager
def reading_as(path: Path, name: str) -> Iterator[None]:
    """Turn what a parser raises on a damaged file into an error that names the file and its format."""
    try:
        yield
    except DefusedXmlException as error:
        raise AttrbankError(f"{path} declares XML entities, which can expand without limit and are refused.") from error
    except (ValueError, TypeError, LookupError, AttributeError, SyntaxError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise AttrbankError(f"{path} cannot be read as {name}: {cause}.") from error
    except RecursionError as error:
        raise too_deep(path) from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a repeated key, of which `json` would silently keep the last value."""
    content = dict(pairs)
    if len(content) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise ValueError(f"an object has the key {repeated!r} twice")
    return content


STRICT_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def sheet_of_records(
    file: Path,
    records: Iterable[Record],
    unit: str,
    roles: Mapping[str, str] | None = None,
    declared_tags: Mapping[str, Sequence[str]] | None = None,
) -> Sheet:
    """Build a sheet with a row for each record and a column for each key.

    `unit` is what messages call a record. `roles` holds the columns whose role the format fixes: image, box, frame,
    size, identity, class, split, attribute, tags, ignored, or context for a column that may be anything but an
    attribute. The roles of the others are guessed, as in any table.
    """
    found: dict[str, tuple[dict[str, int], array[int], array[int]]] = {}  # texts, and the rows and codes that have them
    count = 0
    for count, record in enumerate(records, 1):
        for name, value in record.items():
            if name not in found:
                found[name] = ({"": 0}, array("i"), array("i"))
                check_size(file, count, len(found) - 8)
            texts, rows, codes = found[name]
            rows.append(count - 1)
            codes.append(texts.setdefault(_text(value), len(texts)))
        if not count % CHECKED_EVERY:
            check_size(file, count, len(found) - 8)
    if not count:
        raise AttrbankError(f"{file} holds no {unit}.")
    columns = []
    for position, (name, (texts, rows, codes)) in enumerate(found.items()):
        every = np.zeros(count, np.min_scalar_type(len(texts)))
        every[np.frombuffer(rows, np.intc)] = np.frombuffer(codes, np.intc)
        role, tags = (roles or {}).get(name, ""), tuple((declared_tags or {}).get(name, ()))
        title = unicodedata.normalize("NFC", cleaned(name))
        column = Column(title, position, list(map(cleaned, texts)), every, role, tags)
        columns.append(column.take(np.arange(count)))
    return Sheet(file, columns, np.arange(1, count + 1), unit)


def with_attributes(record: Record, attributes: Mapping[str, Any]) -> Record:
    """Add a user's attributes to a record, renaming those that clash with the format's own, such as `label`."""
    return record | {
        f"attribute {name}" if name in record or name in BOX_ROLES else name: value
        for name, value in attributes.items()
    }


def corners(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Record:
    """Return the columns of a box, or of the upright box around one that is rotated about its centre."""
    if not all(map(math.isfinite, (left, top, right, bottom, degrees))):
        raise ValueError(f"the box {left, top, right, bottom}, turned by {degrees} degrees, is not finite")
    if degrees:
        cosine, sine = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
        width, height = right - left, bottom - top
        wider, taller = (width * cosine + height * sine - width) / 2, (width * sine + height * cosine - height) / 2
        left, top, right, bottom = (
            round(edge, 2) for edge in (left - wider, top - taller, right + wider, bottom + taller)
        )
    return dict(zip(CORNERS, (left, top, right, bottom), strict=True))


def picture_size(width: Any, height: Any) -> Record:
    """Return the column for the size of the picture that a box was drawn on. Tools write 0 where they do not know."""
    sides = [as_number(str(side).strip()) or 0 for side in (width, height)]
    return {PICTURE_SIZE: f"{sides[0]:g} {sides[1]:g}"} if min(sides) > 1 else {}


def has_keys(content: Any, *keys: str) -> bool:
    return isinstance(content, dict) and content.keys() >= set(keys)


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
