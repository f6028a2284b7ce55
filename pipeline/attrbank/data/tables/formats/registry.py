"""Which format a file is in."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrbank.core.errors import AttrbankError
from attrbank.data.tables.columns import FRAME_NAMES, KEY_NAMES
from attrbank.data.tables.formats import coco, cvat, label_studio, mmpretrain, mot, plain_json
from attrbank.data.tables.sheets import Sheet, plain_name, read_sheet
from attrbank.data.text import read_text, stream_lines
from attrbank.settings.schema import DataSettings

JSON_FORMATS = {"COCO": coco, "MMPreTrain": mmpretrain, "Label Studio": label_studio, "records": plain_json}
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def read_rows(file: Path, settings: DataSettings) -> Sheet:
    """The rows of a table, or of a JSON, XML or MOTChallenge file, with every cell as text."""
    suffix = file.suffix.lower()
    if suffix == ".xml":
        return cvat.read(file)
    if suffix == ".json" or suffix in JSON_LINES_SUFFIXES:
        return _read_json(file, settings.encoding)
    if suffix in (".txt", ".csv") and mot.fits(next(stream_lines(file, settings.encoding), "")):
        return mot.read(file, settings.encoding)
    stated = {plain_name(name) for name in (settings.image_column, settings.identity_column) if name}
    return read_sheet(file, KEY_NAMES | FRAME_NAMES | stated, settings.encoding, settings.sheet)


def _read_json(file: Path, encoding: str) -> Sheet:
    name = "JSON"
    try:
        if file.suffix.lower() in JSON_LINES_SUFFIXES:
            return plain_json.read(file, _json_lines(file, encoding))
        content = json.loads(read_text(file, encoding), object_pairs_hook=_without_repeats)
        for name, form in JSON_FORMATS.items():  # noqa: B007
            if form.fits(content):
                return form.read(file, content)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else error
        raise AttrbankError(f"{file} cannot be read as {name}: {cause}.") from error
    raise AttrbankError(f"{file} is in none of the forms of JSON that are read: {', '.join(JSON_FORMATS)}.")


def _json_lines(file: Path, encoding: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for number, line in enumerate(stream_lines(file, encoding), 1):
        try:
            record = decoder.decode(line)
        except ValueError as error:
            raise ValueError(f"record {number}: {getattr(error, 'msg', error)}") from error
        if not isinstance(record, dict):
            raise ValueError(f"record {number} is no object")
        yield record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """json alone would keep the last of two equal keys in silence."""
    content = dict(pairs)
    if len(content) < len(pairs):
        repeated = next(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)
        raise ValueError(f"an object has the key {repeated!r} twice")
    return content
