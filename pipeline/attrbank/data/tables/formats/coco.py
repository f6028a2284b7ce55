"""COCO's JSON, with attributes by name as CVAT writes them, by id as in Fashionpedia, or as keys of their own."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrbank.core.messages import log
from attrbank.data.tables.codings import as_number, cell_label
from attrbank.data.tables.formats.registry import (
    ADDED_BY_TOOLS,
    BOX_ROLES,
    LabelFile,
    Record,
    corners,
    has_keys,
    picture_size,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet, plain_name

BBOX = ("bbox_x", "bbox_y", "bbox_width", "bbox_height")
ROLES = BOX_ROLES | dict.fromkeys(BBOX, "box") | dict.fromkeys(ADDED_BY_TOOLS, "ignored") | {"attributes": "tags"}
STANDARD_KEYS = frozenset(
    {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "ignore", "segmentation", "keypoints", "num_keypoints"}
    | {"score", "track_id", "attributes", "attribute_ids"}
)
MOST_CATEGORIES = 20
_OF_THE_ANNOTATION = re.compile(
    r"(is)?(occluded|occlusion|truncated|truncation|difficult|bbox|groupof|depiction|inside|generated|interpolated"
    r"|verified|uncertain|visible|visibility|ignored|crowd|outofview)|(instance|object|obj|uu|dataset|ann|annotation|group)id|visratio|bboxmode|status|creator"
    r"|(super)?category(name)?|label|class(name)?|name"
)


@register("COCO", ".json", fits=lambda file: has_keys(file.json, "images", "annotations"))
def _read(file: LabelFile) -> Sheet:
    names = {attribute["id"]: attribute["name"] for attribute in file.json.get("attributes", [])}
    every = file.json["annotations"]
    kept = [each for each in every if not (float(each.get("iscrowd") or 0) or each.get("ignore") in (1, "1"))]
    if left_out := len(every) - len(kept):
        log.info(f"Leaving out {left_out:,} annotations of {file.path.name}, which are marked as crowds or to ignore.")
    roles = dict.fromkeys(_keys_without_labels(kept), "context") | ROLES
    return sheet_of_records(file.path, _boxes(file.json, kept, names), "box", roles, {"attributes": [*names.values()]})


def _boxes(content: Any, annotations: list[Record], attribute_names: dict[int, str]) -> Iterator[Record]:
    images = {
        image["id"]: {"image": image["file_name"]} | picture_size(image.get("width"), image.get("height"))
        for image in content["images"]
    }
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    labels = {category["id"]: category["name"] for category in content.get("categories", [])}
    for annotation in annotations:
        given = annotation.get("attribute_ids", annotation.get("attributes"))
        by_name = dict(annotation["attributes"]) if isinstance(annotation.get("attributes"), dict) else {}
        record = images[annotation["image_id"]] | {"label": labels.get(annotation.get("category_id"))}
        record |= _bbox(annotation["bbox"], float(by_name.get("rotation", 0)))
        if (track := by_name.pop("track_id", annotation.get("track_id"))) is not None:
            record["track"] = track
        if "score" in annotation:
            record["score"] = annotation["score"]
        if isinstance(given, list):
            record["attributes"] = [attribute_names.get(tag, tag) for tag in given]
        yield with_attributes(record, _own_keys(annotation) | by_name)


def _bbox(numbers: list[Any], degrees: float) -> Record:
    """Keep the numbers as they are written, so that data.box_format can mend a file that has corners there."""
    left, top, width, height = map(float, numbers)
    enclosing = corners(left, top, left + width, top + height, degrees)
    if degrees:
        left, top, right, bottom = enclosing.values()
        width, height = right - left, bottom - top
    return dict(zip(BBOX, (left, top, width, height), strict=True))


def _own_keys(annotation: Record) -> Record:
    """Return the values and lists of words that are no part of the standard, with those of inner objects."""
    found: Record = {}
    for name, value in annotation.items():
        if name not in STANDARD_KEYS:
            found |= value if isinstance(value, dict) else {name: value}
    return {
        name: value
        for name, value in found.items()
        if not isinstance(value, dict | list) or (isinstance(value, list) and all(isinstance(v, str) for v in value))
    }


def _keys_without_labels(annotations: list[Record]) -> list[str]:
    """Tools add keys of every kind. Only yes and no, lists of words and a few repeating words are taken for labels."""
    values = defaultdict[str, set[str]](set)
    for annotation in annotations:
        for name, value in _own_keys(annotation).items():
            values[name].add("" if value is None else str(value))

    def holds_labels(texts: set[str]) -> bool:
        if len(texts) == 1:
            return texts <= {"True", "False"}
        if all(cell_label(text, "0/1/-1") is not None or text.startswith("[") for text in texts):
            return True
        are_words = all(as_number(text) is None and not text.startswith("#") for text in texts)
        return are_words and len(texts) <= min(MOST_CATEGORIES, len(annotations) / 2)

    return [
        name
        for name, texts in values.items()
        if _OF_THE_ANNOTATION.fullmatch(plain_name(name)) or not holds_labels(texts)
    ]
