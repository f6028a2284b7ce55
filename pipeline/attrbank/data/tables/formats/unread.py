"""Formats that are recognised only to be refused by name, with the export to choose instead."""

import re
from pathlib import Path
from typing import NamedTuple

from attrbank.core.messages import AttrbankError
from attrbank.data.paths import walk
from attrbank.data.tables.formats.registry import LabelFile


class UnreadFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    sign: str  # a pattern that its start has, in lower case
    instead: str


_JSON, _LINES = (".json",), (".json", ".jsonl", ".ndjson")
_CVAT, _TABLE = "Export CVAT for images, or COCO", "Convert it to a table with a row for each box"
UNREAD = (
    UnreadFormat("Datumaro's JSON", _JSON, r'"categories"\s*:\s*\{\s*"(label|mask|points)"', _CVAT),
    UnreadFormat("LabelMe 3's XML", (".xml",), r"<imagesize\b|<polygon>\s*<(pt|username)>", _CVAT),
    UnreadFormat(
        "VIA's export", (".json", ".csv"), r'"_via_\w+"|"shape_attributes"|region_shape_attributes', "Export COCO"
    ),
    UnreadFormat("Supervisely's JSON", _JSON, r'"classtitle"\s*:', "Export COCO or Pascal VOC"),
    UnreadFormat("V7 Darwin's JSON", _JSON, r"darwin-json|darwin\.v7labs", "Export CVAT or COCO"),
    UnreadFormat("SuperAnnotate's JSON", _JSON, r'"instances"\s*:[\s\S]*"classid"\s*:', "Export COCO"),
    UnreadFormat("Labelbox's export", _LINES, r'"data_row"\s*:\s*\{|"labeled data"\s*:', _TABLE),
    UnreadFormat("VoTT's JSON", _JSON, r'"asset"\s*:\s*\{[\s\S]*"regions"\s*:', "Export Pascal VOC or CSV"),
    UnreadFormat("Create ML's JSON", _JSON, r'"coordinates"\s*:\s*\{\s*"(x|y|width|height)"', "Export Pascal VOC"),
    UnreadFormat("Scalabel's JSON", _JSON, r'"box2d"\s*:', "Convert it to COCO"),
    UnreadFormat("CrowdHuman's boxes", (".odgt",), "", _TABLE),
    UnreadFormat("a TFRecord", (".tfrecord", ".tfrecords", ".record"), "", "Export COCO or Pascal VOC"),
    UnreadFormat(
        "KITTI's labels",
        (".txt",),
        r"\A(\d+ -?\d+ )?(pedestrian|person\w*|car|van|truck|cyclist|dontcare)( -?\d+(\.\d+)?){3}( \d+\.\d+){4} ",
        _CVAT,
    ),
)


def unread_format(file: LabelFile) -> UnreadFormat | None:
    """Return the file's format if it is one of those that are not read."""
    fitting = (form for form in UNREAD if file.path.name.lower().endswith(form.suffixes) and file.path.is_file())
    return next((form for form in fitting if re.search(form.sign, file.start)), None)


def refuse_unread(file: LabelFile) -> None:
    if form := unread_format(file):
        raise AttrbankError(f"{file.path} looks like {form.name}, which attrbank does not read. {form.instead}.")


def refuse_unread_under(folder: Path) -> None:
    for parent, names in walk(folder):
        for name in names:
            refuse_unread(LabelFile(parent / name, "utf-8"))
