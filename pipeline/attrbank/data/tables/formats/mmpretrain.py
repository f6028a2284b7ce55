"""MMPreTrain's JSON: `metainfo.classes`, and a `data_list` whose `gt_label` counts them from 0."""

from pathlib import Path
from typing import Any

from attrbank.data.tables.formats.records import Record, sheet_of_records
from attrbank.data.tables.sheets import Sheet


def fits(content: Any) -> bool:
    return isinstance(content, dict) and "data_list" in content


def read(file: Path, content: Any) -> Sheet:
    classes = dict(enumerate(content["metainfo"]["classes"]))

    def record(item: Record) -> Record:
        numbers = item.get("gt_label")
        if isinstance(numbers, list) and len(set(numbers)) < len(numbers):
            raise ValueError(f"gt_label is {numbers}, expected the numbers of the classes that hold, each once")
        numbers = [numbers] if isinstance(numbers, int) else numbers
        return {"image": item["img_path"], "labels": None if numbers is None else [classes[n] for n in numbers]}

    roles = {"image": "image", "labels": "tags"}
    return sheet_of_records(file, map(record, content["data_list"]), "item", roles, {"labels": list(classes.values())})
