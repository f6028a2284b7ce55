"""The JSON of LabelMe and X-AnyLabeling: flags on whole images, or shapes with flags and attributes."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from attrbank.core.messages import listing, log
from attrbank.data.tables.formats.per_image import LabelFolder, register_per_image
from attrbank.data.tables.formats.registry import LabelFile, Record, corners, picture_size, with_attributes
from attrbank.data.tables.sheets import Sheet, cleaned, plain_name

ENCLOSED = ("rectangle", "rotation", "orientedrectangle", "quadrilateral", "polygon", "mask")
IGNORE = "__ignore__"  # as a label or a flag
# A group may be a track, or only count within its image.
ROLES = dict.fromkeys(("group_id", "score", "difficult"), "ignored")


@dataclass(frozen=True)
class _Picture:
    image: Record
    flags: Record
    boxes: list[Record]
    other_shapes: list[str]


def _fits(file: LabelFile) -> bool:
    return bool(re.search(r'"shapes"\s*:\s*\[', file.start) and re.search('"(points|imagepath)"', file.start)) or (
        '"imagedata"' in file.start
    )


@register_per_image("LabelMe's JSON", ".json", _fits)
def _read(folder: LabelFolder) -> Sheet:
    pictures = {file: each for file, each in folder.parsed(partial(_picture, folder)) if not each.flags.pop(IGNORE, 0)}
    if others := Counter(kind for each in pictures.values() for kind in each.other_shapes):
        log.warning(f"Leaving out these shapes: {', '.join(f'{count:,} {kind}' for kind, count in others.items())}.")
    if not any(each.boxes for each in pictures.values()):
        rows = ((file, [with_attributes(each.image, each.flags)]) for file, each in pictures.items())
        return folder.sheet(rows, "image", {})
    if bare := [str(file) for file, each in pictures.items() if any(each.flags.values()) and not each.boxes]:
        log.warning(listing("Leaving out these images, which have flags but no box:", bare))
    boxes = ((file, [with_attributes(box, each.flags) for box in each.boxes]) for file, each in pictures.items())
    return folder.sheet(boxes, "box", ROLES)


def _picture(folder: LabelFolder, file: LabelFile) -> _Picture:
    image = {"image": folder.image_of(file.path, file.json.get("imagePath"))}
    people: dict[object, list[Record]] = {}
    others = []
    for number, shape in enumerate(file.json.get("shapes") or []):
        kind = plain_name(cleaned(shape.get("shape_type") or "polygon"))
        if kind not in ENCLOSED:
            others.append(kind)
        elif shape["label"] != IGNORE:
            # Polygons of one label and group are the visible parts of one person.
            is_part = kind == "polygon" and shape.get("group_id") is not None
            people.setdefault((shape["label"], shape["group_id"]) if is_part else number, []).append(shape)
    size = picture_size(file.json.get("imageWidth"), file.json.get("imageHeight"))
    boxes = [_box(image, shapes) | size for shapes in people.values()]
    return _Picture(image, dict(file.json.get("flags") or {}), boxes, others)


def _box(image: Record, shapes: list[Record]) -> Record:
    """A rectangle has two corners or four, in the order in which they were drawn."""
    points = np.array([point for shape in shapes for point in shape["points"]], float)
    (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    record = image | {"label": shapes[0]["label"]} | corners(left, top, right, bottom)
    record |= {name: shapes[0][name] for name in ROLES if shapes[0].get(name) is not None}
    attributes: Record = {}
    for shape in shapes:
        for name, value in ((shape.get("flags") or {}) | (shape.get("attributes") or {})).items():
            attributes[name] = attributes.get(name) or value
    return with_attributes(record, attributes)
