"""JSON with a record for each image: a list of them, one on each line, or an object whose keys are the images."""

from pathlib import Path
from typing import Any

from attrbank.data.images import is_image_name
from attrbank.data.tables.formats.records import Record, sheet_of_records
from attrbank.data.tables.sheets import Sheet


def fits(content: Any) -> bool:
    if isinstance(content, dict):
        return any(map(is_image_name, content))
    return isinstance(content, list) and all(isinstance(record, dict) for record in content)


def read(file: Path, content: Any) -> Sheet:
    """`content` may also be an iterator of records."""
    if isinstance(content, dict):
        content = ({"image": image, "labels": labels} for image, labels in content.items())
    return sheet_of_records(file, map(_flattened, content), "record")


def _flattened(record: Record) -> Record:
    """The keys of an inner object, such as `attributes`, become columns."""
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict) and "choices" not in value:
            flat |= {f"{name}.{key}" if key in record or key in flat else key: inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat
