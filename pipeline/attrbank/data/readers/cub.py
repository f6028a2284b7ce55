"""CUB-200-2011, with its boxes and parts."""

from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TEST, TRAIN, UNKNOWN, VAL
from attrbank.data.codings import numeric_labels
from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths, search_file
from attrbank.data.readers.common import groups_in_names
from attrbank.data.readers.numbered import names_by_number, number_table, positions
from attrbank.settings.data import DataSettings

NOT_VISIBLE = 1  # the certainty with which a labeller says that the part cannot be seen
UNSEEN_EVERY = 4


def read(root: Path, settings: DataSettings) -> Dataset:
    listed = find_file(root, settings.file, "images.txt")
    folder, images = listed.parent, names_by_number(listed)
    # The archive puts attributes.txt beside its folder, not in it.
    beside = folder.resolve().parent / "attributes.txt"
    names_file = search_file(root, "attributes.txt") or (
        beside if beside.is_file() else find_file(root, None, "attributes.txt")
    )
    names, files = names_by_number(names_file), [listed, names_file]

    def table(name: str, columns: int) -> tuple[np.ndarray, np.ndarray]:
        """The image of each row, and the row's other fields."""
        files.append(find_file(folder, None, name))
        rows = number_table(files[-1], columns)
        return positions(rows[:, 0], images, files[-1]), rows[:, 1:]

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
    labels[owners, positions(rows[:, 0], names, files[-1])] = present

    corner, size = np.split(per_image("bounding_boxes.txt", 5), 2, axis=1)
    owners, rows = table("part_locs.txt", 5)
    named = search_file(folder, "parts.txt")
    part_names = names_by_number(named) if named else {int(n): f"part {n:g}" for n in np.unique(rows[:, 0])}
    parts = np.full((len(images), len(part_names), 2), np.nan, np.float32)
    within_box = (rows[:, 1:3] - corner[owners]) / np.maximum(size[owners], 1)
    parts[owners, positions(rows[:, 0], part_names, files[-1])] = np.where(rows[:, 3:] == 1, within_box, np.nan)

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
