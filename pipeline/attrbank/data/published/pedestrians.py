"""The pedestrian benchmarks: PETA, RAP, PA-100K, Market-1501 and UPAR."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.labels import SPLITS, TEST, TRAIN
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.dataset import Dataset
from attrbank.data.paths import MissingData, find_file, image_paths, images_under, search_file, walk
from attrbank.data.published import pickles
from attrbank.data.published.common import (
    Fields,
    groups_by_prefix,
    labels_with_uncertain,
    read_matlab,
    split_codes,
    with_partition,
)
from attrbank.data.splits import hold_out
from attrbank.data.tables.codings import numeric_labels
from attrbank.data.tables.reader import read_file
from attrbank.data.text import numbered_lines, read_lines
from attrbank.settings.schema import DataSettings

PETA_SOURCES = ("3DPeS", "CAVIAR4REID", "CUHK", "GRID", "i-LID", "MIT", "PRID", "SARC3D", "TownCentre", "VIPeR")
PETA_GROUP_PREFIX = "personal|carrying|lowerBody|upperBody|accessory|footwear|hair"
NUMBER, IDENTITY, SOURCE, FIRST_LABEL = 0, 1, 2, 4  # columns of `data`

PETA_BENCHMARK = """
    personalLess30 personalLess45 personalLess60 personalLarger60 carryingBackpack carryingOther lowerBodyCasual
    upperBodyCasual lowerBodyFormal upperBodyFormal accessoryHat upperBodyJacket lowerBodyJeans footwearLeatherShoes
    upperBodyLogo hairLong personalMale carryingMessengerBag accessoryMuffler accessoryNothing carryingNothing
    upperBodyPlaid carryingPlasticBags footwearSandals footwearShoes lowerBodyShorts upperBodyShortSleeve
    lowerBodyShortSkirt footwearSneaker upperBodyThinStripes accessorySunglasses lowerBodyTrousers upperBodyTshirt
    upperBodyOther upperBodyVNeck
""".split()  # noqa: SIM905
PETA_SPELLINGS = {"footwearSneakers": "footwearSneaker"}  # as PETA.mat has it

RAP1_GROUP_SIZES = {
    "gender": 1, "age": 3, "build": 3, "role": 2, "head": 6, "upper": 9, "lower": 6, "shoes": 5, "carried": 8,
    "action": 8,
}  # fmt: skip
RAP2_GROUP_PREFIX = r"Age|Body|[a-z]+(?=-)"

PA100K_GROUP_SIZES = {"gender": 1, "age": 3, "view": 3, "head": 2, "carried": 4, "upper": 6, "lower": 6, "shoes": 1}

AGES = ("young", "teenager", "adult", "old")  # Market-1501's
MARKET_UNLABELLED = ("0000", "-1")  # distractors and junk

UPAR_PICKLE = "dataset_all.pkl"
UPAR_GROUP_PREFIX = r"Accessory|.+(?=-)"
UPAR_RAP_FOLDERS = {"rap", "rap2", "rapv2"}


def read_peta(root: Path, settings: DataSettings) -> Dataset:
    """Read PETA.mat."""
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
        groups=groups_by_prefix(attributes, PETA_GROUP_PREFIX),
        identities=data[:, IDENTITY],
        sources=np.array(PETA_SOURCES).take(data[:, SOURCE].astype(int) - 1, mode="clip").tolist(),
        benchmark=[attributes[index] for index in selected],
        label_files=[file],
    )
    partition = peta.struct("partion_attribute", settings.partition)
    dataset = with_partition(dataset, {split: partition.indices(split, len(data)) for split in SPLITS})
    return hold_out(dataset, np.array(dataset.sources), settings.unseen) if settings.unseen else dataset


def read_peta_original(root: Path, settings: DataSettings) -> Dataset:
    """Read PETA as first published, in ten source sets with a Label.txt each."""
    files = [folder / "Label.txt" for folder, _ in walk(root) if (folder / "Label.txt").is_file()]
    if not files:
        raise MissingData(f"there is no Label.txt under {root}" if root.is_dir() else "")
    files.sort(key=lambda file: file.parent.parent.name.lower())
    renamed = _renamed_images(root)
    images, positives, identities, problems = [], [], [], []
    for file in files:
        source = file.parent.parent.name
        people = {words[0]: words[1:] for _, line in numbered_lines(file, settings.encoding) if (words := line.split())}
        present = {path.name: path.relative_to(root).as_posix() for path in images_under(file.parent)}
        named = present or renamed.get(source, {})
        if not named:
            raise MissingData(f"there are no images beside {file}")
        for name, path in named.items():
            key = name if name in people else PurePosixPath(name).stem.partition("_")[0]
            if key not in people:
                problems.append(f"{path}: {file} has no line for {key}")
            images.append(path)
            positives.append({PETA_SPELLINGS.get(word, word) for word in people.get(key, ())})
            identities.append(f"{source}/{key}")
    if problems:
        raise AttrbankError(listing("These images have no labels:", problems))
    attributes = PETA_BENCHMARK + sorted(set().union(*positives) - set(PETA_BENCHMARK))
    return Dataset(
        root=root,
        images=images,
        labels=np.array([[name in held for name in attributes] for held in positives], np.int8),
        attributes=attributes,
        groups=groups_by_prefix(attributes, PETA_GROUP_PREFIX),
        identities=np.array(identities),
        sources=[identity.partition("/")[0] for identity in identities],
        benchmark=PETA_BENCHMARK,
        label_files=files,
    )


def _renamed_images(root: Path) -> dict[str, dict[str, str]]:
    """Return, by source set, each image's original name and the path to which UPAR's script moved it."""
    if not (mapping := search_file(root, "file_mapping.txt", "peta_file_mapping.txt")):
        return {}
    pairs = [[PurePosixPath(path) for path in line.split(",")] for line in read_lines(mapping)]
    if any(len(pair) != 2 for pair in pairs):
        raise AttrbankError(f"{mapping} must have two paths on each line, with a comma between them.")
    renamed: dict[str, dict[str, str]] = {}
    for (old, _), path in zip(pairs, image_paths(root, [new.name for _, new in pairs], root / "images"), strict=True):
        renamed.setdefault(old.parent.parent.name, {})[old.name] = path
    return renamed


def read_rap1(root: Path, settings: DataSettings) -> Dataset:
    """Read RAP_annotation.mat of version 1."""
    rap = _rap_annotation(root, settings, "imagesname", other="rap2")
    images, attributes = rap.names("imagesname"), rap.names("attribute_eng")
    values = rap.matrix("label", len(images), len(attributes))
    benchmark = attributes[: sum(RAP1_GROUP_SIZES.values())]
    if settings.attributes == "benchmark":  # columns that are not used need not be readable
        attributes, values = benchmark, values[:, : len(benchmark)]
    dataset = Dataset(
        root=root,
        images=image_paths(root, images, rap.file.parent.parent / "RAP_dataset"),
        labels=labels_with_uncertain(values, attributes, rap.file, settings),
        attributes=attributes,
        groups=_groups_by_count(attributes, RAP1_GROUP_SIZES),
        identities=rap.matrix("identity", len(images), 1)[:, 0] if "identity" in rap else None,
        label_files=[rap.file],
    )
    partition = rap.struct("partion", settings.partition)
    suffix = "" if "train" in partition else "_index"  # the published file has it, and some copies do not
    parts = {split: partition.indices(split + suffix, len(images)) for split in ("train", "test")}
    return with_partition(dataset, parts)


def read_rap2(root: Path, settings: DataSettings) -> Dataset:
    """Read RAP_annotation.mat of version 2."""
    rap = _rap_annotation(root, settings, "name", other="rap")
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
        groups=groups_by_prefix(attributes, RAP2_GROUP_PREFIX),
        label_files=[rap.file],
    )
    partition = rap.struct("partition_attribute", settings.partition)
    return with_partition(dataset, {split: partition.indices(f"{split}_index", len(images)) for split in SPLITS})


def _rap_annotation(root: Path, settings: DataSettings, image_field: str, other: str) -> Fields:
    rap = read_matlab(find_file(root, settings.file, "RAP_annotation.mat")).struct("RAP_annotation")
    if image_field not in rap and ("imagesname" in rap or "name" in rap):
        raise AttrbankError(f"{rap.file} is the other version of RAP. Use --dataset {other}.")
    return rap


def read_pa100k(root: Path, settings: DataSettings) -> Dataset:
    """Read PA-100K's annotation.mat."""
    file = find_file(root, settings.file, "annotation.mat")
    annotation = read_matlab(file)
    attributes = annotation.names("attributes")
    names = {split: annotation.names(f"{split}_images_name") for split in SPLITS}
    values = [annotation.matrix(f"{split}_label", len(names[split]), len(attributes)) for split in SPLITS]
    is_published = len(attributes) == sum(PA100K_GROUP_SIZES.values()) and attributes[0] == "Female"
    return Dataset(
        root=root,
        images=image_paths(root, [name for split in SPLITS for name in names[split]], file.parent / "data"),
        labels=numeric_labels(np.concatenate(values), attributes, file, coding=None),
        attributes=attributes,
        split=split_codes({split: len(names[split]) for split in SPLITS}),
        groups=_groups_by_count(attributes, PA100K_GROUP_SIZES) if is_published else {},
        label_files=[file],
    )


def read_market(root: Path, settings: DataSettings) -> Dataset:
    """Read Market-1501's attributes, which are given per identity."""
    file = find_file(root, settings.file, "market_attribute.mat")
    market = read_matlab(file).struct("market_attribute")
    # The fields of train and test are in different orders; train's names pick both.
    fields = [name for name in market.struct("train").content if name not in ("age", "image_index")]
    images, labels, identities, counts = [], [], list[str](), {}
    for split in ("train", "test"):
        people = _market_labels(market.struct(split), fields)
        name = f"bounding_box_{split}"
        folder = next((folder for folder, _ in walk(root) if folder.name.lower() == name), None)
        if folder is None:
            raise MissingData(f"there is no {name}/ under {root}")
        owners = {path: path.name.partition("_")[0] for path in images_under(folder)}
        owners = {path: owner for path, owner in owners.items() if owner not in MARKET_UNLABELLED}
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


def _market_labels(table: Fields, fields: list[str]) -> dict[str, np.ndarray]:
    people = table.names("image_index")

    def values(name: str, top: int) -> np.ndarray:
        table.matrix(name, len(people), 1)
        return table.indices(name, top)

    columns = [np.eye(len(AGES))[values("age", len(AGES))], *(values(name, 2)[:, None] for name in fields)]
    return dict(zip(people, np.hstack(columns), strict=True))


def read_upar(root: Path, settings: DataSettings, partitioned: bool = True) -> Dataset:
    """Read UPAR from one CSV for each split, or from its full pickle."""
    file = _upar_file(root, settings)
    if file.suffix.lower() == ".pkl":
        dataset = pickles.read(root, replace_settings(settings, file=str(file.absolute())), partitioned)
    else:
        dataset = _read_upar_tables(file, root, settings)
    return replace(dataset, groups=groups_by_prefix(dataset.attributes, UPAR_GROUP_PREFIX))


def _upar_file(root: Path, settings: DataSettings) -> Path:
    if settings.file:
        return find_file(root, settings.file)
    tables, pickle = search_file(root, "train.csv"), search_file(root, UPAR_PICKLE)
    if tables and pickle:
        log.info(f"Reading {tables}. For the full set in {pickle}, add --set data.file={UPAR_PICKLE}.")
    return tables or pickle or find_file(root, None, "train.csv", UPAR_PICKLE)


def _read_upar_tables(train: Path, root: Path, settings: DataSettings) -> Dataset:
    if settings.partition:
        raise AttrbankError(f"data.partition is {settings.partition}, but only {UPAR_PICKLE} has more than one.")
    files = {"train": train}
    for split in ("val", "test"):
        if file := search_file(train.parent, f"{split}.csv") or search_file(root, f"{split}.csv"):
            files[split] = file
    parts = {split: read_file(file, root, settings, needs_images=False) for split, file in files.items()}
    attributes = parts["train"].attributes
    for split, part in parts.items():
        if not part.images[0]:
            raise AttrbankError(f"{files[split]} has no column of images.")
        if different := sorted(set(part.attributes) ^ set(attributes)):
            raise AttrbankError(f"{files[split]} and {train} differ in these columns: {', '.join(different)}.")
    return Dataset(
        root=root,
        images=image_paths(root, [name for part in parts.values() for name in part.images]),
        labels=np.concatenate([part.take_attributes(attributes).labels for part in parts.values()]),
        attributes=attributes,
        split=split_codes({split: len(part) for split, part in parts.items()}),
        label_files=list(files.values()),
    )


def read_upar_star(root: Path, settings: DataSettings) -> Dataset:
    """Read UPAR with the paper's UPAR* split: train on Market-1501, PA-100K and PETA, and test on RAP."""
    dataset = read_upar(root, settings, partitioned=False)
    held_out = np.array([not UPAR_RAP_FOLDERS.isdisjoint(name.lower().split("/")) for name in dataset.images])
    if not held_out.any():
        raise AttrbankError(f"UPAR* tests on RAP, and no path in {dataset.label_files[0].parent} starts with RAP2/.")
    return replace(dataset, split=np.where(held_out, TEST, TRAIN).astype(np.int8))


def _groups_by_count(attributes: Sequence[str], sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """Consecutive attributes as groups of these sizes; none if there are too few attributes."""
    if len(attributes) < sum(sizes.values()):
        return {}
    names = iter(attributes)
    return {group: [next(names) for _ in range(size)] for group, size in sizes.items()}
