"""Label Studio's full JSON, for choices on whole images. Its CSV and JSON-MIN are plain tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrbank.data.tables.formats.records import Record, sheet_of_records
from attrbank.data.tables.sheets import Sheet


def fits(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and {"data", "annotations"} <= first.keys()


def read(file: Path, content: Any) -> Sheet:
    return sheet_of_records(file, _annotations(content), "annotation")


def _annotations(tasks: Any) -> Iterator[Record]:
    for task in tasks:
        for annotation in task["annotations"]:
            if not annotation.get("was_cancelled"):
                yield task["data"] | {result["from_name"]: _cell(result) for result in annotation["result"]}


def _cell(result: Record) -> Any:
    """As Label Studio's own CSV has it."""
    if result["type"] != "choices":
        raise ValueError(f"it holds {result['type']}, and only choices are read. Export boxes as COCO")
    choices = result["value"]["choices"]
    return choices[0] if len(choices) == 1 else {"choices": choices}
