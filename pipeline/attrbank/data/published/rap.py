"""RAP_annotation.mat, versions 1 and 2."""

from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS
from attrbank.data.dataset import Dataset
from attrbank.data.paths import find_file, image_paths
from attrbank.data.published.common import (
    Fields,
    groups_by_count,
    groups_by_prefix,
    labels_with_uncertain,
    read_matlab,
    with_partition,
)
from attrbank.settings.schema import DataSettings

V1_GROUP_SIZES = {
    "gender": 1, "age": 3, "build": 3, "role": 2, "head": 6, "upper": 9, "lower": 6, "shoes": 5, "carried": 8,
    "action": 8,
}  # fmt: skip
V2_GROUP_PREFIX = r"Age|Body|[a-z]+(?=-)"


def read_v1(root: Path, settings: DataSettings) -> Dataset:
    rap = _annotation(root, settings, "imagesname", other="rap2")
    images, attributes = rap.names("imagesname"), rap.names("attribute_eng")
    values = rap.matrix("label", len(images), len(attributes))
    benchmark = attributes[: sum(V1_GROUP_SIZES.values())]
    if settings.attributes == "benchmark":  # columns that are not used need not be readable
        attributes, values = benchmark, values[:, : len(benchmark)]
    dataset = Dataset(
        root=root,
        images=image_paths(root, images, rap.file.parent.parent / "RAP_dataset"),
        labels=labels_with_uncertain(values, attributes, rap.file, settings),
        attributes=attributes,
        groups=groups_by_count(attributes, V1_GROUP_SIZES),
        identities=rap.matrix("identity", len(images), 1)[:, 0] if "identity" in rap else None,
        label_files=[rap.file],
    )
    partition = rap.struct("partion", settings.partition)
    suffix = "" if "train" in partition else "_index"  # the published file has it, and some copies do not
    parts = {split: partition.indices(split + suffix, len(images)) for split in ("train", "test")}
    return with_partition(dataset, parts)


def read_v2(root: Path, settings: DataSettings) -> Dataset:
    rap = _annotation(root, settings, "name", other="rap")
    images, names = rap.names("name"), rap.names("attribute")
    values = rap.matrix("data", len(images), len(names))
    columns = rap.indices("selected_attribute", len(names)).tolist()
    if settings.attributes != "benchmark":
        # The 152 columns also hold viewpoints and box coordinates, which are no attributes.
        binary = ((values == 0) | (values == 1)).all(axis=0)
        columns = [column for column in range(len(names)) if binary[column] or column in columns]
    attributes = [names[column] for column in columns]
    dataset = Dataset(
        root=root,
        images=image_paths(root, images, rap.file.parent.parent / "RAP_dataset"),
        labels=labels_with_uncertain(values[:, columns], attributes, rap.file, settings),
        attributes=attributes,
        groups=groups_by_prefix(attributes, V2_GROUP_PREFIX),
        label_files=[rap.file],
    )
    partition = rap.struct("partition_attribute", settings.partition)
    return with_partition(dataset, {split: partition.indices(f"{split}_index", len(images)) for split in SPLITS})


def _annotation(root: Path, settings: DataSettings, image_field: str, other: str) -> Fields:
    rap = read_matlab(find_file(root, settings.file, "RAP_annotation.mat")).struct("RAP_annotation")
    if image_field not in rap and ("imagesname" in rap or "name" in rap):
        raise AttrbankError(f"{rap.file} is the other version of RAP. Use --dataset {other}.")
    return rap
