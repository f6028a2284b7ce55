"""Animals with Attributes, whose labels are given per class."""

from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN
from attrbank.data.codings import numeric_labels
from attrbank.data.dataset import Dataset
from attrbank.data.locate import MissingData, find_file, search_file
from attrbank.data.readers.numbered import names_by_number, number_table
from attrbank.data.text import read_lines
from attrbank.data.walk import images_under
from attrbank.settings.data import DataSettings


def read(root: Path, settings: DataSettings) -> Dataset:
    matrix_file = find_file(root, settings.file, "predicate-matrix-binary.txt")
    files = [matrix_file, *(find_file(matrix_file.parent, None, name) for name in ("classes.txt", "predicates.txt"))]
    classes, attributes = (list(names_by_number(file).values()) for file in files[1:])
    matrix = number_table(matrix_file)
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
