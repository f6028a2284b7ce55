"""PETA.mat."""

from pathlib import Path

import numpy as np

from attrbank.core.labels import SPLITS
from attrbank.data.codings import numeric_labels
from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths
from attrbank.data.readers.common import groups_by_prefix, with_partition
from attrbank.data.readers.matlab import read_matlab
from attrbank.data.splits import hold_out
from attrbank.settings.data import DataSettings

SOURCES = ("3DPeS", "CAVIAR4REID", "CUHK", "GRID", "i-LID", "MIT", "PRID", "SARC3D", "TownCentre", "VIPeR")
GROUP_PREFIX = "personal|carrying|lowerBody|upperBody|accessory|footwear|hair"
NUMBER, IDENTITY, SOURCE, FIRST_LABEL = 0, 1, 2, 4  # columns of `data`


def read(root: Path, settings: DataSettings) -> Dataset:
    file = find_file(root, settings.file, "PETA.mat")
    peta = read_matlab(file).struct("peta")
    attributes = peta.names("attribute")
    data = peta.matrix("data", None, FIRST_LABEL + len(attributes))
    selected = peta.indices("selected_attribute", len(attributes), first=FIRST_LABEL + 1)
    dataset = Dataset(
        root=root,
        images=image_paths(root, [f"{int(number):05d}.png" for number in data[:, NUMBER]], file.parent / "images"),
        labels=numeric_labels(data[:, FIRST_LABEL:], attributes, file, coding=None),
        attributes=attributes,
        groups=groups_by_prefix(attributes, GROUP_PREFIX),
        identities=data[:, IDENTITY],
        sources=np.array(SOURCES).take(data[:, SOURCE].astype(int) - 1, mode="clip").tolist(),
        benchmark=[attributes[index] for index in selected],
        label_files=[file],
    )
    partition = peta.struct("partion_attribute", settings.partition)
    parts = {split: partition.indices(split, len(data)) for split in SPLITS}
    dataset = with_partition(dataset, parts)
    return hold_out(dataset, np.array(dataset.sources), settings.unseen) if settings.unseen else dataset
