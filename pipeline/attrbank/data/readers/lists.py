"""List files, as PaddleClas and ALM have them: a path and its labels on each line, with no names."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.codings import UNKNOWN_WORDS, as_number, numeric_labels
from attrbank.data.columns import KEY_NAMES
from attrbank.data.dataset import Dataset
from attrbank.data.images import IMAGE_SUFFIXES, is_image_name
from attrbank.data.limits import check_size
from attrbank.data.locate import find_file, image_paths
from attrbank.data.readers.common import numbered_attributes, split_codes
from attrbank.data.sheets import HEADER_WITHIN, plain_name
from attrbank.data.text import numbered_lines, read_lines
from attrbank.settings.data import DataSettings

USUAL = ("train_list.txt", "train.txt", "PETA_train_list.txt", "train_val.txt")
_TRAIN = re.compile(r"train(_?val)?(?!.*train)", re.IGNORECASE)
_LINE = re.compile(r"(?P<path>.+\.[A-Za-z]\w*|[^\s,;]+)[\s,;]+(?P<labels>[^\s,;].*)")


def read(root: Path, settings: DataSettings) -> Dataset:
    files = _siblings(find_file(root, settings.file, *USUAL))
    parsed = {split: _parse(file, settings) for split, file in files.items()}
    widths = {files[split].name: labels.shape[1] for split, (_, labels) in parsed.items()}
    if len(set(widths.values())) > 1:
        raise AttrbankError(f"The lists in {root} differ in their number of labels: {widths}.")
    labels = np.concatenate([labels for _, labels in parsed.values()])
    label_files, attributes = list(files.values()), numbered_attributes(labels.shape[1])
    if settings.names_file:
        label_files.append(find_file(root, settings.names_file))
        attributes = read_lines(label_files[-1], settings.encoding)
        if len(attributes) != labels.shape[1]:
            raise AttrbankError(
                f"{label_files[-1]} has {len(attributes)} lines, but the lists have {labels.shape[1]} labels."
            )
    images = [path for split, (names, _) in parsed.items() for path in image_paths(root, names, files[split].parent)]
    split = split_codes({split: len(names) for split, (names, _) in parsed.items()}) if len(files) > 1 else None
    return Dataset(root, images, labels, attributes, split, label_files=label_files)


def is_list(lines: Iterable[str]) -> bool:
    """Whether a text file is a list, and not a table: no line above its first image could be a header."""
    widest = 0
    for line in islice(lines, HEADER_WITHIN):
        if (match := _LINE.fullmatch(_unquoted(line))) and is_image_name(match["path"]):
            return widest < max(len(_cells(match["labels"])), 2)
        cells = [cell for cell in re.split("[,;\t|]", line) if cell.strip()]
        if len(cells) > 1 and not KEY_NAMES.isdisjoint(map(plain_name, cells)):
            return False
        widest = max(widest, len(cells))
    return widest < 2


def listed_path(line: str) -> str:
    """The path on a line of a list file, with or without labels after it."""
    line = _unquoted(line)
    match = None if is_image_name(line) else _LINE.fullmatch(line)
    return (match["path"] if match else line).replace("\\", "/")


def _unquoted(line: str) -> str:
    return line.replace('"', "").strip()


def _siblings(train: Path) -> dict[str, Path]:
    """The lists named like this one, with val or test in place of train."""
    files = {"train": train}
    if match := _TRAIN.search(train.name):
        beside = {path.name.lower(): path for path in train.parent.iterdir()}
        words = {"test": "test"} if match[1] else {"val": "val", "valid": "val", "test": "test"}
        for word, split in words.items():
            if sibling := beside.get(_TRAIN.sub(word, train.name).lower()):
                files.setdefault(split, sibling)
    return files


def _cells(text: str) -> list[str]:
    return re.split(r"\s*[,;]\s*|\s+", text.rstrip(",; \t"))


def _parse(file: Path, settings: DataSettings) -> tuple[list[str], np.ndarray]:
    filled = [
        (number, _unquoted(line)) for number, line in numbered_lines(file, settings.encoding) if line.strip(',;" \t')
    ]
    below_title = dropwhile(lambda row: not any(suffix in row[1].lower() for suffix in IMAGE_SUFFIXES), filled)
    lines = [(number, _LINE.fullmatch(line)) for number, line in below_title]
    rows = [_cells(match["labels"]) if match else [] for _, match in lines]
    width = max(Counter(map(len, rows)).most_common(1), default=(0, 0))[0]
    if not width:
        raise AttrbankError(f"{file} is no list file. Expected lines such as: images/1.jpg 0,1,0")
    check_size(file, len(rows), width)
    numbers = {cell: np.nan if cell.casefold() in UNKNOWN_WORDS else as_number(cell) for cell in set().union(*rows)}
    problems = []
    for (number, _), cells in zip(lines, rows, strict=True):
        if len(cells) != width:
            problems.append(
                f"row {number}: found {len(cells)} labels, expected a path and {width} as in the other rows"
            )
        elif wrong := [(index, cell) for index, cell in enumerate(cells, 1) if numbers[cell] is None]:
            problems.append(f"row {number}, label {wrong[0][0]}: found {wrong[0][1][:60]!r}, expected a number")
    if problems:
        raise AttrbankError(listing(f"{file} cannot be read:", problems))
    values = np.array([[numbers[cell] for cell in cells] for cells in rows], np.float32)
    labels = numeric_labels(values, numbered_attributes(width), file, settings.coding, [number for number, _ in lines])
    return [match["path"].replace("\\", "/").removeprefix("./") for _, match in lines if match], labels
