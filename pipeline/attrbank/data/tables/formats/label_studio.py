"""Label Studio's exports: the full JSON, with choices on images or on boxes, and the flat CSV and JSON-MIN."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from attrbank.core.messages import log
from attrbank.data.tables.columns import category_key
from attrbank.data.tables.formats.registry import (
    BOX_ROLES,
    CORNERS,
    PICTURE_SIZE,
    LabelFile,
    Record,
    corners,
    has_keys,
    picture_size,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet

RECTANGLES, REMARKS = ("rectanglelabels", "rectangle"), ("textarea", "relation")
BOOKKEEPING = frozenset({"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"})
REGION_ROLES = {name: BOX_ROLES[name] for name in (*CORNERS, PICTURE_SIZE, "label")}


def _fits(file: LabelFile) -> bool:
    return isinstance(file.json, list) and bool(file.json) and has_keys(file.json[0], "data", "annotations")


@register("Label Studio", ".json", fits=_fits)
def _read(file: LabelFile) -> Sheet:
    every = [(task["data"], annotation) for task in file.json for annotation in task["annotations"]]
    answered = [
        (data, [result for result in annotation["result"] if result["type"] not in REMARKS])
        for data, annotation in every
        if not (annotation.get("was_cancelled") or _is_rejected(annotation))
    ]
    if len(answered) < len(every):
        log.info(f"Leaving out {len(every) - len(answered):,} skipped or rejected annotations of {file.path.name}.")
    _unify_questions([result for _, results in answered for result in results if result["type"] == "choices"])
    has_boxes = any(result["type"] in RECTANGLES for _, results in answered for result in results)
    roles = REGION_ROLES if has_boxes else {}
    taken = {result.get("from_name") for _, results in answered for result in results} | roles.keys()
    answered = [({f"task {k}" if k in taken else k: v for k, v in data.items()}, results) for data, results in answered]
    roles = {name: "context" for data, _ in answered for name in data} | roles
    if has_boxes:
        records = (box for data, results in answered for box in _regions(data, results))
    else:
        records = (data | _choices(results) for data, results in answered)
    return replace(sheet_of_records(file.path, records, "box" if has_boxes else "annotation", roles), is_ticked=True)


def _unify_questions(results: list[Record]) -> None:
    """Spell each question in its commonest way, or another spelling would count as unticked in most tasks."""
    spellings = Counter(result["from_name"] for result in results)
    commonest = {category_key(name): name for name, _ in reversed(spellings.most_common())}
    for result in results:
        result["from_name"] = commonest[category_key(result["from_name"])]


def _is_rejected(annotation: Record) -> bool:
    """The latest review decides, unless the annotation was corrected after it."""
    action = annotation.get("last_action")
    if action in ("rejected", "skipped", "accepted", "fixed_and_accepted", "updated"):
        return action in ("rejected", "skipped")
    reviews = sorted(annotation.get("reviews") or [], key=lambda each: (each.get("created_at", ""), each.get("id", 0)))
    return bool(reviews) and reviews[-1].get("accepted") is False


def _regions(data: Record, results: list[Record]) -> Iterator[Record]:
    """A box is in percent of its picture, and shares its id with its choices. Other choices are of the picture."""
    boxes = {result["id"]: result for result in results if result["type"] in RECTANGLES}
    choices = [result for result in results if result["type"] not in RECTANGLES]
    for region, box in boxes.items():
        value, width, height = box["value"], box["original_width"] / 100, box["original_height"] / 100
        if value.get("rotation") or box.get("image_rotation"):
            raise ValueError(f"the box {region} or its picture is rotated")
        left, top = value["x"] * width, value["y"] * height
        edges = (left, top, left + value["width"] * width, top + value["height"] * height)
        record = data | {"label": " ".join(value.get("rectanglelabels", []))} | corners(*(round(e, 2) for e in edges))
        record |= picture_size(box["original_width"], box["original_height"])
        own = [each for each in choices if each.get("id") == region or each.get("id") not in boxes]
        yield with_attributes(record, _choices(own))


def _choices(results: list[Record]) -> Record:
    """Return for each question the cell that Label Studio's own CSV would have."""
    cells: dict[str, Any] = {}
    for result in results:
        if result["type"] != "choices":
            raise ValueError(f"it holds {result['type']}, and only choices and rectangles are read")
        choices = result["value"]["choices"]
        cells[result["from_name"]] = {"choices": choices} if len(choices) > 1 else next(iter(choices), "")
    return cells


def as_flat_export(sheet: Sheet) -> Sheet:
    """Give a table that Label Studio exported the meaning of its full export. Any other is returned as it is."""
    names = [column.name.casefold() for column in sheet.columns]
    if not {"id", "annotator", "annotation_id"} <= set(names):
        return sheet
    # Unless the columns were sorted, a task's own data comes before its id, and the answers after it.
    has_later_answers = not BOOKKEEPING.issuperset(names[names.index("id") :])
    if has_later_answers and names.index("id") < names.index("annotator") < names.index("annotation_id"):
        shown = [replace(column, role="context") for column in sheet.columns[: names.index("id")]]
        sheet = replace(sheet, columns=shown + sheet.columns[len(shown) :])
    annotation = sheet.columns[names.index("annotation_id")]
    answered = np.flatnonzero(np.array(list(map(bool, annotation.values)))[annotation.codes])
    if 0 < len(answered) < len(sheet):
        log.info(f"Leaving out {len(sheet) - len(answered):,} tasks of {sheet.file.name} that nobody has answered.")
        sheet = sheet.take(answered)
    return replace(sheet, is_ticked=bool(len(answered)))
