"""PETA.mat."""

from pathlib import Path

from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths
from attrbank.data.readers.common import binary_labels, groups_by_prefix, with_partition
from attrbank.data.readers.matlab import read_matlab
from attrbank.labels import SPLITS
from attrbank.settings.schema import DataSettings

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
        labels=binary_labels(data[:, FIRST_LABEL:], attributes, file),
        attributes=attributes,
        groups=groups_by_prefix(attributes, GROUP_PREFIX),
        identities=data[:, IDENTITY],
        benchmark=[attributes[index] for index in selected],
        label_files=[file],
    )
    partition = peta.struct("partion_attribute", settings.partition)
    return with_partition(dataset, {split: partition.indices(split, len(data)) for split in SPLITS})
