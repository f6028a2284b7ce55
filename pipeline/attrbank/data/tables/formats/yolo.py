"""YOLO's boxes: a class, then centre and size as shares of the image, and perhaps a confidence and a track."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from attrbank.core.messages import AttrbankError
from attrbank.data.splits import split_in_name
from attrbank.data.tables.codings import as_number
from attrbank.data.tables.formats.per_image import LABEL_FOLDERS, LabelFolder, register_per_image
from attrbank.data.tables.formats.registry import LabelFile, Record, corners, reading_as
from attrbank.data.tables.sheets import Sheet
from attrbank.data.text import numbered_lines, read_lines, read_text

NAME_FILES = re.compile(r"classes\.txt|.*\.names|_darknet\.labels|data(set)?\.ya?ml", re.IGNORECASE)
OVERHANG = 0.5  # of the image, by which a share may lie outside 0 to 1
ROLES = dict.fromkeys(("class_id", "confidence"), "ignored")

Line = list[float]


def _numbers(text: str) -> Line | None:
    """Return a line's numbers if it is a box. Between spaces, a comma is a decimal mark."""
    cells = text.split() if len(text.split()) >= 5 else re.split(" *[;\t] *" if ";" in text else " *, *", text)
    numbers = [number for cell in cells if (number := as_number(cell.strip(',;"'))) is not None]
    if not 5 <= len(numbers) == len(cells) <= 7 or numbers[0] < 0 or any(n % 1 for n in (numbers[0], *numbers[6:])):
        return None
    return numbers if all(-OVERHANG <= share <= 1 + OVERHANG for share in numbers[1:5]) else None


def _fits(file: LabelFile) -> bool:
    first = re.search(r"[ -~\t]*\d[ -~\t]*", file.start[:1024])
    numbers = _numbers(first[0].strip()) if first else None
    return numbers is not None and any(share % 1 for share in numbers[1:5])


@register_per_image("YOLO's boxes", ".txt", _fits)
def _read(folder: LabelFolder) -> Sheet:
    lines = dict(folder.parsed(_lines))
    further = ("track",) if _sixth_is_track(list(lines.values())) else ("confidence", "track")
    names_in = cache(lambda place: _class_names(place, folder.encoding))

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


def _class_names(labels: Path, encoding: str) -> dict[int, str]:
    """Look beside the label files, and above folders such as labels/ and train/."""
    for folder in (labels.absolute(), *labels.absolute().parents[:2]):
        found = {
            file: _names_in(file, encoding) for file in sorted(folder.iterdir()) if NAME_FILES.fullmatch(file.name)
        }
        if files := [file for file, names in found.items() if names]:
            if other := next((file for file in files if found[file] != found[files[0]]), None):
                raise AttrbankError(f"{files[0]} and {other} name the classes differently. Move one.")
            return found[files[0]]
        if not LABEL_FOLDERS.fullmatch(folder.name) and split_in_name(folder.name) is None:
            break
    return {}


def _names_in(file: Path, encoding: str) -> dict[int, str]:
    import yaml  # slow to import

    if file.suffix.lower() not in (".yaml", ".yml"):
        return dict(enumerate(read_lines(file, encoding)))
    with reading_as(file, "YOLO's names of classes"):
        try:
            names = (yaml.load(read_text(file, encoding), yaml.BaseLoader) or {}).get("names", [])  # all stays text
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        numbered = names.items() if isinstance(names, dict) else enumerate([names] if isinstance(names, str) else names)
        return {int(number): name.strip() for number, name in numbered}
