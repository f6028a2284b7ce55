"""JSON formats: COCO, MMPreTrain, Label Studio, and plain records in one document or one on each line."""

from collections.abc import Iterator
from typing import Any

from attrbank.core.messages import AttrbankError, log
from attrbank.data.images import is_image_name
from attrbank.data.tables.formats.registry import (
    ADDED_BY_TOOLS,
    BOX_ROLES,
    CORNERS,
    STRICT_JSON,
    LabelFile,
    Record,
    corners,
    formats_for,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import stream_lines

RECTANGLES, REMARKS = ("rectanglelabels", "rectangle"), ("textarea", "relation")  # of Label Studio
COCO_ROLES = BOX_ROLES | dict.fromkeys(ADDED_BY_TOOLS, "ignored") | {"attributes": "tags"}


def _has_keys(content: Any, *keys: str) -> bool:
    return isinstance(content, dict) and content.keys() >= set(keys)


@register("records", ".json")
def _read_records(file: LabelFile) -> Sheet:
    """Read a list of records, or an object whose keys are the images."""
    if isinstance(file.json, dict) and any(map(is_image_name, file.json)):
        records = [{"image": image, "labels": labels} for image, labels in file.json.items()]
    elif isinstance(file.json, list) and all(isinstance(record, dict) for record in file.json):
        records = file.json
    else:
        names = ", ".join(form.name for form in formats_for(file.path.name))
        raise AttrbankError(f"{file.path} is in none of the forms of JSON that are read: {names}.")
    return sheet_of_records(file.path, map(_flattened, records), "record")


@register("JSON", ".jsonl", ".ndjson")
def _read_lines(file: LabelFile) -> Sheet:
    lines = enumerate(stream_lines(file.path, file.encoding), 1)
    return sheet_of_records(file.path, (_line_record(number, line) for number, line in lines), "record")


def _line_record(number: int, line: str) -> Record:
    try:
        record = STRICT_JSON.decode(line)
    except ValueError as error:
        raise ValueError(f"record {number}: {getattr(error, 'msg', error)}") from error
    if not isinstance(record, dict):
        raise ValueError(f"record {number} is no object")
    return _flattened(record)


def _flattened(record: Record) -> Record:
    """The keys of an inner object, such as `attributes`, become columns."""
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict) and "choices" not in value:
            flat |= {f"{name}.{key}" if key in record or key in flat else key: inner for key, inner in value.items()}
        else:
            flat[name] = value
    return flat


def _is_label_studio(file: LabelFile) -> bool:
    return isinstance(file.json, list) and bool(file.json) and _has_keys(file.json[0], "data", "annotations")


@register("Label Studio", ".json", fits=_is_label_studio)
def _read_label_studio(file: LabelFile) -> Sheet:
    """Read choices, on whole images or on boxes, from the full export. Its CSV and JSON-MIN are plain tables."""
    annotations = [
        (task["data"], [result for result in annotation["result"] if result["type"] not in REMARKS])
        for task in file.json
        for annotation in task["annotations"]
        if not annotation.get("was_cancelled")
    ]
    if any(result["type"] in RECTANGLES for _, results in annotations for result in results):
        boxes = (box for data, results in annotations for box in _regions(data, results))
        return sheet_of_records(file.path, boxes, "box", dict.fromkeys(CORNERS, "box") | {"label": "class"})
    records = (data | {result["from_name"]: _choices(result) for result in results} for data, results in annotations)
    return sheet_of_records(file.path, records, "annotation")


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
        own = [each for each in choices if each.get("id") == region or each.get("id") not in boxes]
        yield with_attributes(record, {result["from_name"]: _choices(result) for result in own})


def _choices(result: Record) -> Any:
    """Return the cell that Label Studio's own CSV would have."""
    if result["type"] != "choices":
        raise ValueError(f"it holds {result['type']}, and only choices and rectangles are read")
    choices = result["value"]["choices"]
    return choices[0] if len(choices) == 1 else {"choices": choices}


@register("MMPreTrain", ".json", fits=lambda file: _has_keys(file.json, "data_list"))
def _read_mmpretrain(file: LabelFile) -> Sheet:
    """Read a `data_list` whose `gt_label` numbers the classes or categories of `metainfo`, or gives each task's."""
    meta, items = file.json["metainfo"], file.json["data_list"]
    if "tasks" in meta:
        tasks = (with_attributes({"image": item["img_path"]}, item.get("gt_label") or {}) for item in items)
        return sheet_of_records(file.path, tasks, "item", {"image": "image"})
    if "categories" in meta and "classes" not in meta:
        classes = dict(sorted((category["id"], category["category_name"]) for category in meta["categories"]))
    else:
        classes = dict(enumerate(meta["classes"]))

    def record(item: Record) -> Record:
        numbers = item.get("gt_label")
        if isinstance(numbers, list) and len(set(numbers)) < len(numbers):
            raise ValueError(f"gt_label is {numbers}, expected the numbers of the classes that hold, each once")
        numbers = [numbers] if isinstance(numbers, int) else numbers
        return {"image": item["img_path"], "labels": None if numbers is None else [classes[n] for n in numbers]}

    roles, declared = {"image": "image", "labels": "tags"}, {"labels": list(classes.values())}
    return sheet_of_records(file.path, map(record, items), "item", roles, declared)


@register("COCO", ".json", fits=lambda file: _has_keys(file.json, "images", "annotations"))
def _read_coco(file: LabelFile) -> Sheet:
    """Read boxes whose attributes are given by name, as CVAT writes them, or by id, as in Fashionpedia."""
    names = {attribute["id"]: attribute["name"] for attribute in file.json.get("attributes", [])}
    kept = [annotation for annotation in file.json["annotations"] if not float(annotation.get("iscrowd") or 0)]
    if crowds := len(file.json["annotations"]) - len(kept):
        log.info(f"Leaving out {crowds:,} annotations of {file.path.name}, which are marked as crowds.")
    boxes = _coco_boxes(file.json, kept, names)
    return sheet_of_records(file.path, boxes, "box", COCO_ROLES, {"attributes": list(names.values())})


def _coco_boxes(content: Any, annotations: list[Record], attribute_names: dict[int, str]) -> Iterator[Record]:
    images = {image["id"]: image["file_name"] for image in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    labels = {category["id"]: category["name"] for category in content.get("categories", [])}
    for annotation in annotations:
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
