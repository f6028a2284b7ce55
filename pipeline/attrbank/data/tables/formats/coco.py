"""COCO's JSON: boxes whose attributes are given by name, as CVAT writes them, or by id, as in Fashionpedia."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrbank.core.log import log
from attrbank.data.tables.formats.records import BOX_ROLES, Record, corners, sheet_of_records, with_attributes
from attrbank.data.tables.sheets import Sheet

ADDED_BY_TOOLS = ("occluded", "rotation", "keyframe", "score")
ROLES = BOX_ROLES | dict.fromkeys(ADDED_BY_TOOLS, "ignored") | {"attributes": "tags"}


def fits(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations"} <= content.keys()


def read(file: Path, content: Any) -> Sheet:
    names = {attribute["id"]: attribute["name"] for attribute in content.get("attributes", [])}
    if crowds := sum(map(_is_crowd, content["annotations"])):
        log.info(f"Leaving out {crowds:,} annotations of {file.name}, which are marked as crowds.")
    return sheet_of_records(file, _boxes(content, names), "box", ROLES, {"attributes": list(names.values())})


def _boxes(content: Any, attribute_names: dict[int, str]) -> Iterator[Record]:
    images = {image["id"]: image["file_name"] for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    labels = {category["id"]: category["name"] for category in content.get("categories", [])}
    for annotation in content["annotations"]:
        if _is_crowd(annotation):
            continue
        given = annotation.get("attribute_ids", annotation.get("attributes"))
        by_name = dict(annotation["attributes"]) if isinstance(annotation.get("attributes"), dict) else {}
        left, top, width, height = map(float, annotation["bbox"])
        record = {"image": images[annotation["image_id"]], "label": labels.get(annotation.get("category_id"))}
        record |= corners(left, top, left + width, top + height, float(by_name.get("rotation", 0)))
        if (track := by_name.pop("track_id", annotation.get("track_id"))) is not None:
            record["track"] = track
        if "score" in annotation:
            record["score"] = annotation["score"]
        if isinstance(given, list):
            record["attributes"] = [attribute_names.get(tag, tag) for tag in given]
        yield with_attributes(record, by_name)


def _is_crowd(annotation: Record) -> bool:
    return bool(float(annotation.get("iscrowd") or 0))
