"""JSON formats: MMPreTrain, and plain records in one document or one on each line."""

from attrbank.core.messages import AttrbankError
from attrbank.data.images import is_image_name
from attrbank.data.tables.formats.registry import (
    STRICT_JSON,
    LabelFile,
    Record,
    formats_for,
    has_keys,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import stream_lines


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


@register("MMPreTrain", ".json", fits=lambda file: has_keys(file.json, "data_list"))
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
