"""PA-100K's annotation.mat."""

from pathlib import Path

import numpy as np

from attrbank.core.labels import SPLITS
from attrbank.data.dataset import Dataset
from attrbank.data.paths import find_file, image_paths
from attrbank.data.published.common import groups_by_count, read_matlab, split_codes
from attrbank.data.tables.codings import numeric_labels
from attrbank.settings.schema import DataSettings

GROUP_SIZES = {"gender": 1, "age": 3, "view": 3, "head": 2, "carried": 4, "upper": 6, "lower": 6, "shoes": 1}


def read(root: Path, settings: DataSettings) -> Dataset:
    file = find_file(root, settings.file, "annotation.mat")
    annotation = read_matlab(file)
    attributes = annotation.names("attributes")
    names = {split: annotation.names(f"{split}_images_name") for split in SPLITS}
    values = [annotation.matrix(f"{split}_label", len(names[split]), len(attributes)) for split in SPLITS]
    is_published = len(attributes) == sum(GROUP_SIZES.values()) and attributes[0] == "Female"
    return Dataset(
        root=root,
        images=image_paths(root, [name for split in SPLITS for name in names[split]], file.parent / "data"),
        labels=numeric_labels(np.concatenate(values), attributes, file, coding=None),
        attributes=attributes,
        split=split_codes({split: len(names[split]) for split in SPLITS}),
        groups=groups_by_count(attributes, GROUP_SIZES) if is_published else {},
        label_files=[file],
    )
