"""The data sets of the decorrelation paper: CUB-200-2011, Animals with Attributes, and aPascal with aYahoo."""

from pathlib import Path

import numpy as np

from attrbank.core.labels import TEST, TRAIN, UNKNOWN, VAL
from attrbank.core.messages import AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.paths import MissingData, find_file, image_paths, images_under, search_file
from attrbank.data.published.common import groups_in_names, split_codes
from attrbank.data.tables.codings import as_number, numeric_labels
from attrbank.data.text import check_file_size, numbered_lines, read_lines
from attrbank.settings.schema import DataSettings

NOT_VISIBLE = 1  # the certainty with which a labeller says that the part cannot be seen
UNSEEN_EVERY = 4

APY_LISTS = {"train": "apascal_train.txt", "val": "apascal_test.txt", "test": "ayahoo_test.txt"}


def read_cub(root: Path, settings: DataSettings) -> Dataset:
    """Read CUB-200-2011, with its boxes and parts."""
    listed = find_file(root, settings.file, "images.txt")
    folder, images = listed.parent, _names_by_number(listed)
    # The archive puts attributes.txt beside its folder, not in it.
    beside = folder.resolve().parent / "attributes.txt"
    names_file = search_file(root, "attributes.txt") or (
        beside if beside.is_file() else find_file(root, None, "attributes.txt")
    )
    names, files = _names_by_number(names_file), [listed, names_file]

    def table(name: str, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The image of each row, and the row's other fields."""
        files.append(find_file(folder, None, name))
        rows = _number_table(files[-1], columns)
        return _positions(rows[:, 0], images, files[-1]), rows[:, 1:]

    def per_image(name: str, columns: int) -> np.ndarray:
        owners, rows = table(name, columns)
        if len(owners) != len(images) or len(np.unique(owners)) != len(images):
            raise AttrbankError(
                f"{files[-1]} must have one line for each of the {len(images):,} images of {listed.name}."
            )
        return rows[np.argsort(owners)]

    owners, rows = table("image_attribute_labels.txt", 4)
    present = numeric_labels(rows[:, 1:2], ["present"], files[-1], coding=None)[:, 0]
    if settings.uncertain == "unknown":
        present[rows[:, 2] == NOT_VISIBLE] = UNKNOWN
    labels = np.full((len(images), len(names)), UNKNOWN, np.int8)
    labels[owners, _positions(rows[:, 0], names, files[-1])] = present

    corner, size = np.split(per_image("bounding_boxes.txt", 5), 2, axis=1)
    owners, rows = table("part_locs.txt", 5)
    named = search_file(folder, "parts.txt")
    part_names = _names_by_number(named) if named else {int(n): f"part {n:g}" for n in np.unique(rows[:, 0])}
    parts = np.full((len(images), len(part_names), 2), np.nan, np.float32)
    within_box = (rows[:, 1:3] - corner[owners]) / np.maximum(size[owners], 1)
    parts[owners, _positions(rows[:, 0], part_names, files[-1])] = np.where(rows[:, 3:] == 1, within_box, np.nan)

    classes = per_image("image_class_labels.txt", 2)[:, 0].astype(int)
    split = np.full(len(images), TRAIN, np.int8)
    if search_file(folder, "train_test_split.txt"):
        split[per_image("train_test_split.txt", 2)[:, 0] == 0] = VAL
    if not settings.unseen:
        split[classes % UNSEEN_EVERY == 0] = TEST
    return Dataset(
        root=root,
        images=image_paths(root, list(images.values()), folder / "images"),
        labels=labels,
        attributes=list(names.values()),
        split=split,
        groups=groups_in_names(list(names.values())),
        classes=classes,
        boxes=np.hstack([corner, corner + size]).astype(np.float32),
        parts=parts,
        part_names=list(part_names.values()),
        label_files=files,
    )


def read_awa(root: Path, settings: DataSettings) -> Dataset:
    """Read Animals with Attributes, in which each image has its class's labels."""
    matrix_file = find_file(root, settings.file, "predicate-matrix-binary.txt")
    files = [matrix_file, *(find_file(matrix_file.parent, None, name) for name in ("classes.txt", "predicates.txt"))]
    classes, attributes = (list(_names_by_number(file).values()) for file in files[1:])
    matrix = _number_table(matrix_file)
    if matrix.shape != (len(classes), len(attributes)):
        raise AttrbankError(
            f"{matrix_file} has shape {matrix.shape}, expected {len(classes)} classes by {len(attributes)} predicates."
        )
    images = [path.relative_to(root).as_posix() for path in images_under(root) if path.parent.name in classes]
    if not images and (listed := search_file(root, "AwA2-filenames.txt")):  # those who take only the supplied features
        images = [f"JPEGImages/{name.rpartition('_')[0]}/{name}" for name in read_lines(listed)]
    owners = [image.split("/")[-2] for image in images]
    if not images or not set(owners) <= set(classes):
        raise MissingData(f"there are no images in folders named after the classes of {files[1]}")
    labels = numeric_labels(matrix, attributes, matrix_file, coding=None)[[classes.index(owner) for owner in owners]]
    split = np.full(len(images), TRAIN, np.int8)  # the preset's data.unseen then makes the test split
    return Dataset(root, images, labels, attributes, split, classes=np.array(owners), label_files=files)


def read_apy(root: Path, settings: DataSettings) -> Dataset:
    """Read aPascal as train and validation, and aYahoo as test."""
    names_file = find_file(root, settings.names_file, "attribute_names.txt")
    attributes = read_lines(names_file)
    files = {split: find_file(names_file.parent, None, name) for split, name in APY_LISTS.items()}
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
    """Read each line's image, class, box and labels."""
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


def _names_by_number(file: Path) -> dict[int, str]:
    """Read lines of a number and then a name."""
    lines = [(number, line.split(maxsplit=1)) for number, line in numbered_lines(file)]
    wrong = [
        f"row {number}: found {' '.join(words)[:60]!r}"
        for number, words in lines
        if len(words) < 2 or not words[0].isdecimal()
    ]
    if wrong or not lines:
        raise AttrbankError(listing(f"{file} must have a number and then a name on each line.", wrong))
    return {int(words[0]): words[1] for _, words in lines}


def _number_table(file: Path, columns: int | None = None) -> np.ndarray:
    """Rows of numbers. With `columns`, any further fields are ignored: a few of CUB's lines have one too many."""
    check_file_size(file)
    try:
        return np.loadtxt(file, usecols=range(columns) if columns else None, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise AttrbankError(f"{file} must hold rows of numbers: {error}") from error


def _positions(numbers: np.ndarray, known: dict[int, str], file: Path) -> np.ndarray:
    """Return the index of each of `numbers` among the keys of `known`."""
    distinct, places = np.unique(numbers, return_inverse=True)
    position = {number: index for index, number in enumerate(known)}
    if strangers := [f"{number:g}" for number in distinct.tolist() if number not in position]:
        raise AttrbankError(listing(f"{file} uses numbers that are not defined:", strangers))
    return np.array([position[number] for number in distinct.tolist()], np.intp)[places]
