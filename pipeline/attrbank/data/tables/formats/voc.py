"""Pascal VOC's XML, as LabelImg, Roboflow and CVAT write it."""

import re
from functools import partial
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring

from attrbank.data.tables.codings import as_number
from attrbank.data.tables.formats.per_image import LabelFolder, register_per_image
from attrbank.data.tables.formats.registry import (
    ADDED_BY_TOOLS,
    LabelFile,
    Record,
    corners,
    picture_size,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import read_text

ROLES = dict.fromkeys((*ADDED_BY_TOOLS, "pose", "truncated", "difficult", "generated"), "ignored")
EDGES = ("xmin", "ymin", "xmax", "ymax")


@register_per_image("Pascal VOC's XML", ".xml", lambda file: bool(re.search(r"<annotation[\s>]", file.start)))
def _read(folder: LabelFolder) -> Sheet:
    return folder.sheet(folder.parsed(partial(_boxes, folder)), "box", ROLES)


def _boxes(folder: LabelFolder, file: LabelFile) -> list[Record]:
    root = fromstring(read_text(file.path, file.encoding).strip())
    image = folder.image_of(file.path, root.findtext("filename", "").strip())
    size = picture_size(root.findtext("size/width"), root.findtext("size/height"))
    return [_box(image, element) | size for element in root.iterfind("object")]


def _box(image: str, element: Element) -> Record:
    """An object's parts, such as its head, have names and boxes of their own, which are not read."""
    given = {each.tag: each.text for each in element if not len(each) and (each.text or "").strip()}
    given |= {each.tag: each.text for each in element.iterfind("actions/*")}
    record: Record = {"image": image, "label": given.pop("name", None)}
    given |= {each.findtext("name", ""): each.findtext("value") for each in element.iterfind("attributes/attribute")}
    edges = [edge for name in EDGES if (edge := as_number(element.findtext(f"bndbox/{name}", "").strip())) is not None]
    if len(edges) < len(EDGES):
        raise ValueError(f"an object has no bndbox with the numbers {', '.join(EDGES)}")
    left, top, right, bottom = edges
    record |= corners(left, top, right, bottom, float(given.get("rotation") or 0))
    if (track := given.pop("track_id", given.pop("trackid", None))) is not None:
        record["track"] = track
    return with_attributes(record, given)
