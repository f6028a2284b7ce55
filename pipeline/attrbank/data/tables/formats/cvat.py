"""CVAT's XML, for images and for video: boxes with attributes, or tags on whole images."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse

from attrbank.core.messages import AttrbankError, log
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.tables.formats.registry import (
    BOX_ROLES,
    LabelFile,
    Record,
    corners,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import check_file_size

ROLES = BOX_ROLES | {"subset": "split", "occluded": "ignored", "tags": "tags"}


@register("CVAT's XML", ".xml", marker="<annotations")
def _read(source: LabelFile) -> Sheet:
    file = source.path
    check_file_size(file)
    try:
        shapes = Counter(shape.tag for owner in _owners(file) for shape in owner)
    except DefusedXmlException as error:
        raise AttrbankError(f"{file} declares XML entities, which can expand without limit and are refused.") from error
    has_boxes = "box" in shapes or "tag" not in shapes
    if others := sorted(shapes.keys() - {"attribute", "box" if has_boxes else "tag"}):
        log.warning(f"Leaving out these shapes of {file.name}: {', '.join(f'{shapes[n]:,} {n}' for n in others)}.")
    records, unit = (_boxes(file), "box") if has_boxes else (_tagged_images(file), "image")
    try:
        return sheet_of_records(file, records, unit, ROLES)
    except KeyError as error:
        raise ValueError(f"an element has no {error}") from error


def _owners(file: Path) -> Iterator[Element]:
    """Yield the images and tracks, with one in memory at a time."""
    with file.open("rb") as stream:
        events = iterparse(stream, ("start", "end"))
        _, root = next(events)
        if root.tag != "annotations":
            raise AttrbankError(f"{file} starts with <{root.tag}>. The XML that is read is CVAT's, with <annotations>.")
        for event, element in events:
            if event == "end" and element.tag in ("image", "track"):
                yield element
                root.clear()


def _boxes(file: Path) -> Iterator[Record]:
    for owner in _owners(file):
        for box in owner.iterfind("box"):
            if box.get("outside") == "1":
                continue
            if owner.tag == "image":
                record = {"image": owner.attrib["name"], "label": box.get("label")}
            else:
                record = {"frame": box.attrib["frame"], "track": owner.attrib["id"], "label": owner.get("label")}
            left, top, right, bottom = (float(box.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr"))
            record |= corners(left, top, right, bottom, float(box.get("rotation", 0)))
            record |= _subset(owner) | {"occluded": box.get("occluded")}
            yield with_attributes(record, _attributes(owner) | _attributes(box))


def _tagged_images(file: Path) -> Iterator[Record]:
    for image in _owners(file):
        tags = image.findall("tag")
        record = {"image": image.attrib["name"], "tags": [tag.attrib["label"] for tag in tags]} | _subset(image)
        yield with_attributes(record, {name: value for tag in tags for name, value in _attributes(tag).items()})


def _subset(owner: Element) -> Record:
    """A task that is in no subset is in one called default."""
    subset = owner.get("subset", "")
    return {"subset": subset} if subset.casefold() in SPLIT_NAMES else {}


def _attributes(element: Element) -> Record:
    return {attribute.attrib["name"]: attribute.text for attribute in element.iterfind("attribute")}
