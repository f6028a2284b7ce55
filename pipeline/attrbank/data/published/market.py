"""Market-1501's attributes, which are given per identity."""

from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.paths import MissingData, find_file, folders_under, images_under
from attrbank.data.published.common import Fields, groups_by_prefix, read_matlab, split_codes
from attrbank.settings.schema import DataSettings

AGES = ("young", "teenager", "adult", "old")
UNLABELLED = ("0000", "-1")  # distractors and junk


def read(root: Path, settings: DataSettings) -> Dataset:
    file = find_file(root, settings.file, "market_attribute.mat")
    market = read_matlab(file).struct("market_attribute")
    # The fields of train and test are in different orders; train's names pick both.
    fields = [name for name in market.struct("train").content if name not in ("age", "image_index")]
    images, labels, identities, counts = [], [], list[str](), {}
    for split in ("train", "test"):
        people = _labels_by_identity(market.struct(split), fields)
        name = f"bounding_box_{split}"
        folder = next((folder for folder in folders_under(root) if folder.name.lower() == name), None)
        if folder is None:
            raise MissingData(f"there is no {name}/ under {root}")
        owners = {path: path.name.partition("_")[0] for path in images_under(folder)}
        owners = {path: owner for path, owner in owners.items() if owner not in UNLABELLED}
        if strangers := [str(path) for path, owner in owners.items() if owner not in people]:
            raise AttrbankError(listing(f"{file} has no {split} identity for these images:", strangers))
        images += [path.relative_to(root).as_posix() for path in owners]
        labels += [people[owner] for owner in owners.values()]
        identities += owners.values()
        counts[split] = len(owners)
    attributes = [f"age::{age}" for age in AGES] + fields
    return Dataset(
        root=root,
        images=images,
        labels=np.array(labels, np.int8).reshape(-1, len(attributes)),
        attributes=attributes,
        split=split_codes(counts),
        groups=groups_by_prefix(attributes, "age|up(?=.)|down(?=.)"),
        exclusive=["age"],
        identities=np.array(identities),
        label_files=[file],
    )


def _labels_by_identity(table: Fields, fields: list[str]) -> dict[str, np.ndarray]:
    people = table.names("image_index")

    def values(name: str, top: int) -> np.ndarray:
        table.matrix(name, len(people), 1)
        return table.indices(name, top)

    columns = [np.eye(len(AGES))[values("age", len(AGES))], *(values(name, 2)[:, None] for name in fields)]
    return dict(zip(people, np.hstack(columns), strict=True))
