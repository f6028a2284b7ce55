"""aPascal and aYahoo: objects in boxes. aPascal's classes are the seen ones, and aYahoo's the unseen."""

from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.codings import as_number, numeric_labels
from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths
from attrbank.data.readers.common import split_codes
from attrbank.data.text import numbered_lines, read_lines
from attrbank.settings.data import DataSettings

LISTS = {"train": "apascal_train.txt", "val": "apascal_test.txt", "test": "ayahoo_test.txt"}


def read(root: Path, settings: DataSettings) -> Dataset:
    names_file = find_file(root, settings.names_file, "attribute_names.txt")
    attributes = read_lines(names_file)
    files = {split: find_file(names_file.parent, None, name) for split, name in LISTS.items()}
    parsed = {split: _objects(file, attributes) for split, file in files.items()}
    images, classes, boxes, labels = zip(*parsed.values(), strict=True)
    edges = np.concatenate(boxes) - [1, 1, 0, 0]  # from pixels counted from 1, both ends included
    edges[(edges[:, 2:] - edges[:, :2] <= 1).any(axis=1)] = np.nan  # no real box: the whole image stands in
    return Dataset(
        root=root,
        images=[path for names in images for path in image_paths(root, names)],
        labels=np.concatenate(labels),
        attributes=attributes,
        split=split_codes({split: len(objects[0]) for split, objects in parsed.items()}),
        classes=np.concatenate(classes),
        boxes=edges.astype(np.float32),
        label_files=[names_file, *files.values()],
    )


def _objects(file: Path, attributes: list[str]) -> tuple[list[str], list[str], np.ndarray, np.ndarray]:
    """Each line's image, class, box and labels."""
    width, lines = 4 + len(attributes), numbered_lines(file)
    rows = [line.split() for _, line in lines]
    numbers = [list(map(as_number, words[-width:])) for words in rows]
    problems = [
        f"row {number}: found {len(words)} fields, expected an image, a class and {width} numbers"
        for (number, _), words, values in zip(lines, rows, numbers, strict=True)
        if len(words) < 2 + width or None in values or as_number(words[-width - 1]) is not None
    ]
    if problems:
        raise AttrbankError(listing(f"{file} cannot be read:", problems))
    values = np.array(numbers, float).reshape(-1, width)
    labels = numeric_labels(values[:, 4:], attributes, file, None, [number for number, _ in lines])
    return [words[0] for words in rows], [" ".join(words[1:-width]) for words in rows], values[:, :4], labels
