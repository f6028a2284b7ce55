"""CVAT's XML, for images and for video: boxes with attributes, or tags on whole images."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import iterparse

from attrbank.core.messages import AttrbankError, log
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.tables.classes import is_person
from attrbank.data.tables.codings import cell_label
from attrbank.data.tables.formats.registry import (
    BOX_ROLES,
    LabelFile,
    Record,
    corners,
    picture_size,
    register,
    sheet_of_records,
    with_attributes,
)
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import check_file_size

ROLES = BOX_ROLES | {"subset": "split", "occluded": "ignored", "tags": "tags"}
UNDEFINED = "__undefined__"
ONE_TASK = "Export each task on its own, and not the project."


@register("CVAT's XML", ".xml", marker="<annotations")
def _read(source: LabelFile) -> Sheet:
    file = source.path
    check_file_size(file)
    outline = _Outline.of(file)
    shapes = outline.shapes
    has_boxes = "box" in shapes or "tag" not in shapes
    if others := sorted(shapes.keys() - {"attribute", "box" if has_boxes else "tag"}):
        log.warning(f"Leaving out these shapes of {file.name}: {', '.join(f'{shapes[n]:,} {n}' for n in others)}.")
    records, unit = (_boxes(file, outline), "box") if has_boxes else (_tagged_images(file, outline), "image")
    try:
        return sheet_of_records(file, records, unit, dict.fromkeys(outline.free_text, "ignored") | ROLES)
    except KeyError as error:
        raise ValueError(f"an element has no {error}") from error


@dataclass
class _Outline:
    """What must be known of the whole file before its first record."""

    shapes: Counter[str]
    free_text: list[str]  # attributes that are declared as text, such as a remark
    switches: dict[str, tuple[str, str]]  # menus of one choice beside none: that choice, and the name to learn it by
    repeats_names: bool  # as a project does whose subsets each number their pictures anew
    video_sizes: dict[str | None, Record]  # by task

    @classmethod
    def of(cls, file: Path) -> "_Outline":
        shapes, declared = Counter[str](), defaultdict[str, set[tuple[str, ...]]](set)
        video_tasks, tasks = set[str | None](), dict[tuple[str | None, str | None], str | None]()
        video_sizes: dict[str | None, Record] = {}
        for element in _elements(file, "meta", "image", "track"):
            task = element.get("task_id")
            if element.tag == "meta":
                for each in element.iter("attribute"):
                    values = map(str.strip, each.findtext("values", "").splitlines())
                    declared[each.findtext("name", "")].add((each.findtext("input_type", ""), *sorted(values)))
                for owner in element.iterfind(".//original_size/.."):
                    sides = (owner.findtext(f"original_size/{side}") for side in ("width", "height"))
                    video_sizes[owner.findtext("id")] = picture_size(*sides)
                continue
            shapes.update(shape.tag for shape in element)
            if element.tag == "track":
                video_tasks.add(task)
            elif tasks.setdefault((element.get("subset"), element.get("name")), task) != task:
                raise AttrbankError(f"In {file}, two tasks have a picture {element.get('name')}. {ONE_TASK}")
        if len(video_tasks) > 1:
            raise AttrbankError(f"{file} has tracks of {len(video_tasks)} tasks, each another video. {ONE_TASK}")
        kinds = {name: next(iter(ways)) for name, ways in declared.items() if len(ways) == 1}
        free_text = [name for name, (kind, *_) in kinds.items() if kind == "text"]
        return cls(shapes, free_text, _switches(kinds), len({name for _, name in tasks}) < len(tasks), video_sizes)

    def size_of(self, owner: Element) -> Record:
        """Return the size that an image states, or that the header states for a track's video."""
        if owner.tag == "image":
            return picture_size(owner.get("width"), owner.get("height"))
        if len(self.video_sizes) == 1:
            return next(iter(self.video_sizes.values()))
        return self.video_sizes.get(owner.get("task_id"), {})

    def name_of(self, image: Element) -> str:
        subset = image.get("subset") if self.repeats_names else None
        return f"{subset}/{image.attrib['name']}" if subset else image.attrib["name"]

    def attributes_of(self, element: Element) -> Record:
        found: Record = {}
        for attribute in element.iterfind("attribute"):
            if (name := attribute.attrib["name"]) in self.switches:
                choice, learnt = self.switches[name]
                found[learnt] = (attribute.text or "").strip() == choice
            else:
                found[name] = attribute.text
        return found


def _switches(kinds: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, str]]:
    """Find the menus of `__undefined__` and one choice, which mean no and yes.

    The attribute is named after the choice, unless that is a word such as yes, or another attribute has it too.
    """
    choices = {
        name: next(value for value in values if value != UNDEFINED)
        for name, (kind, *values) in kinds.items()
        if kind in ("select", "radio") and len(set(values)) == 2 and UNDEFINED in values
    }
    uses = Counter([*kinds, *choices.values()])
    return {
        name: (choice, choice if uses[choice] == 1 and cell_label(choice, "0/1") is None else name)
        for name, choice in choices.items()
        if cell_label(choice, "0/1") in (None, 1)
    }


def _elements(file: Path, *tags: str) -> Iterator[Element]:
    """Yield the elements of these kinds, with one in memory at a time."""
    with file.open("rb") as stream:
        events = iterparse(stream, ("start", "end"))
        _, root = next(events)
        if root.tag != "annotations":
            raise AttrbankError(f"{file} starts with <{root.tag}>. CVAT's XML and Pascal VOC's are read.")
        for event, element in events:
            if event == "end" and element.tag in tags:
                yield element
                root.clear()


def _boxes(file: Path, outline: _Outline) -> Iterator[Record]:
    for number, owner in enumerate(_elements(file, "image", "track")):
        shared = outline.size_of(owner) | _subset(owner)
        for box in owner.iterfind("box"):
            if box.get("outside") == "1":
                continue
            if owner.tag == "image":
                record: Record = {"image": outline.name_of(owner), "label": box.get("label")}
            else:
                track = owner.get("id", f"unnumbered {number}")
                record = {"frame": box.attrib["frame"], "track": track, "label": owner.get("label")}
            left, top, right, bottom = (float(box.attrib[edge]) for edge in ("xtl", "ytl", "xbr", "ybr"))
            record |= corners(left, top, right, bottom, float(box.get("rotation", 0)))
            record |= shared | {"occluded": box.get("occluded")}
            yield with_attributes(record, outline.attributes_of(owner) | outline.attributes_of(box))


def _tagged_images(file: Path, outline: _Outline) -> Iterator[Record]:
    for image in _elements(file, "image", "track"):
        tags = image.findall("tag")
        # A tag such as `person` is only there to carry attributes, which CVAT cannot put on a picture itself.
        names = [tag.attrib["label"] for tag in tags if not (len(tag) and is_person(tag.attrib["label"]))]
        record = {"image": outline.name_of(image), "tags": names} | _subset(image)
        attributes = {name: value for tag in tags for name, value in outline.attributes_of(tag).items()}
        yield with_attributes(record, attributes)


def _subset(owner: Element) -> Record:
    """A task that is in no subset is in one called default."""
    subset = owner.get("subset", "")
    return {"subset": subset} if subset.casefold() in SPLIT_NAMES else {}
