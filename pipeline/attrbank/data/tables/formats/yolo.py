"""YOLO's boxes: a class, then centre and size as shares of the image, and perhaps a confidence and a track.

A class followed by the points of an outline stands for the box around them.
"""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from attrbank.core.messages import AttrbankError
from attrbank.data.splits import split_in_name
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.formats.per_image import LABEL_FOLDERS, LabelFolder, register_per_image
from attrbank.data.tables.formats.registry import LabelFile, Record, corners, reading_as
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import numbered_lines, read_text

NAME_FILES = re.compile(r"classes\.txt|.*\.names|_darknet\.labels|data(set)?\.ya?ml", re.IGNORECASE)
YAML_SUFFIXES = (".yaml", ".yml")
OVERHANG = 0.5  # of the image, by which a share may lie outside 0 to 1
ROLES = dict.fromkeys(("class_id", "confidence"), "ignored")

Line = list[float]


def _numbers(text: str) -> Line | None:
    """Return a line's numbers if they start with a class and four shares. Between spaces, a comma is a decimal mark."""
    cells = text.split() if len(text.split()) >= 5 else re.split(" *[;\t] *" if ";" in text else " *, *", text)
    numbers = [number for cell in cells if (number := as_number(cell.strip(',;"'))) is not None]
    if not 5 <= len(numbers) == len(cells) or numbers[0] < 0 or numbers[0] % 1:
        return None
    return numbers if _are_shares(numbers[1:5]) else None


def _are_shares(numbers: Line) -> bool:
    return all(-OVERHANG <= share <= 1 + OVERHANG for share in numbers)


def _fits(file: LabelFile) -> bool:
    first = re.search(r"[ -~\t]*\d[ -~\t]*", file.start[:1024])
    numbers = _numbers(first[0].strip().rstrip("-.e")) if first else None  # a long outline is cut in mid-number
    return numbers is not None and any(share % 1 for share in numbers[1:5])


@register_per_image("YOLO's boxes", ".txt", _fits)
def _read(folder: LabelFolder) -> Sheet:
    lines = dict(folder.parsed(_lines))
    if _has_key_points([line for own in lines.values() for line in own if _has_points(line)]):
        raise AttrbankError(
            f"{folder.path} looks like YOLO's key points, or outlines with confidences, which attrbank does not read. "
            "Export upright boxes, as for YOLO's detection task."
        )
    lines = {file: [_enclosed(line) if _has_points(line) else line for line in own] for file, own in lines.items()}
    used = {int(line[0]) for own in lines.values() for line in own}
    further = ("track",) if _sixth_is_track(list(lines.values())) else ("confidence", "track")
    names_in = cache(lambda place: _class_names(place, folder.encoding, used))

    def boxes(file: Path) -> list[Record]:
        image, names = {"image": folder.image_of(file)}, names_in(file.parent)
        with reading_as(file, folder.form.name):
            return [image | _box(line, names, further) for line in lines[file]]

    return replace(folder.sheet(((file, boxes(file)) for file in lines), "box", ROLES), in_shares=True)


def _lines(file: LabelFile) -> list[Line]:
    lines = []
    for number, text in numbered_lines(file.path, file.encoding):
        if (numbers := _numbers(text)) is None:
            raise ValueError(f"line {number} is not a class and four shares, with at most a confidence and a track")
        lines.append(numbers)
    return lines


def _has_points(line: Line) -> bool:
    """A box has at most seven numbers, and the seventh is a track's, which is whole."""
    return len(line) > 7 or (len(line) == 7 and line[6] % 1 != 0)


def _has_key_points(lines: list[Line]) -> bool:
    """Return whether these long lines are anything but outlines, which are pairs of shares."""
    if any(len(line) % 2 == 0 or not _are_shares(line[1:]) for line in lines):
        return True
    return len(set(map(len, lines))) == 1 and 2 * sum(map(_starts_with_its_box, lines)) > len(lines)


def _starts_with_its_box(line: Line) -> bool:
    """Key points lie in the box that comes before them, whose width and height are no point near them."""
    centre, size, *points = np.reshape(line[1:], (-1, 2))
    visible = np.array([centre, *(point for point in points if point.any())])
    reach = np.ptp(visible, axis=0) / 2
    is_far = (size < visible.min(axis=0) - reach) | (size > visible.max(axis=0) + reach)
    return len(points) > 2 and bool(is_far.any() and (abs(visible - centre) <= 0.55 * size).all())


def _enclosed(outline: Line) -> Line:
    points = np.reshape(outline[1:], (-1, 2))
    start, end = points.min(axis=0), points.max(axis=0)
    return [outline[0], *((start + end) / 2).tolist(), *(end - start).tolist()]


def _sixth_is_track(files: list[list[Line]]) -> bool:
    """Ultralytics writes the confidence only on request, and the track after it."""
    sixths = [[line[5] for line in lines if len(line) > 5] for lines in files]
    if any(len(line) > 6 for lines in files for line in lines) or any(n % 1 for own in sixths for n in own):
        return False
    return any(number > 1 for own in sixths for number in own) or all(len(set(own)) == len(own) for own in sixths)


def _box(line: Line, names: dict[int, str], further: tuple[str, ...]) -> Record:
    number, across, down, width, height, *rest = line
    if names and number not in names:
        raise ValueError(f"it has the class {number:g}, and only {len(names)} classes are named")
    record: Record = {"label": names[int(number)], "class_id": int(number)} if names else {"label": f"{number:g}"}
    record |= corners(across - width / 2, down - height / 2, across + width / 2, down + height / 2)
    return record | {name: f"{value:.10g}" for name, value in zip(further, rest, strict=False)}


def _class_names(labels: Path, encoding: str, used: set[int]) -> dict[int, str]:
    """Look beside the label files, and above folders such as labels/ and train/."""
    for folder in (labels.absolute(), *labels.absolute().parents[:2]):
        entries = [file for file in sorted(folder.iterdir()) if file.is_file()]
        usual = [file for file in entries if NAME_FILES.fullmatch(file.name)]
        others = (file for file in entries if file.suffix.lower() in YAML_SUFFIXES and _has_names(file, encoding))
        found = {file: _names_in(file, encoding, used) for file in usual or others}
        if files := [file for file, names in found.items() if names]:
            if other := next((file for file in files if found[file] != found[files[0]]), None):
                raise AttrbankError(f"{files[0]} and {other} name the classes differently. Move one.")
            return found[files[0]]
        if not LABEL_FOLDERS.fullmatch(folder.name) and split_in_name(folder.name) is None:
            break
    return {}


def _has_names(file: Path, encoding: str) -> bool:
    return bool(re.search(r"(?<![\w-])names\W?\s*:", LabelFile(file, encoding).start))


def _listed_names(file: Path, encoding: str, used: set[int]) -> dict[int, str]:
    """Some tools count a blank line as a class, and others skip it. The numbers that are `used` must tell which."""
    counted = {number - 1: name for number, name in numbered_lines(file, encoding)}
    skipped = dict(enumerate(counted.values()))
    if all(counted.get(number) == skipped.get(number) for number in used):
        return skipped
    fitting = [names for names in (counted, skipped) if used <= names.keys()]
    if len(fitting) != 1:
        raise AttrbankError(
            f"{file} has a blank line among its names, which may stand for a class or for nothing. "
            "Write a name there, or remove the line."
        )
    return fitting[0]


def _names_in(file: Path, encoding: str, used: set[int]) -> dict[int, str]:
    import yaml  # slow to import

    if file.suffix.lower() not in YAML_SUFFIXES:
        return _listed_names(file, encoding, used)
    with reading_as(file, "YOLO's names of classes"):
        try:
            names = (yaml.load(read_text(file, encoding), yaml.BaseLoader) or {}).get("names", [])  # all stays text
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        numbered = names.items() if isinstance(names, dict) else enumerate([names] if isinstance(names, str) else names)
        return {int(number): name.strip() for number, name in numbered}
