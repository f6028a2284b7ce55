"""PETA, as PETA.mat and as first published, in ten source sets with a Label.txt each."""

from pathlib import Path, PurePosixPath

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.labels import SPLITS
from attrbank.data.dataset import Dataset
from attrbank.data.paths import MissingData, find_file, folders_under, image_paths, images_under, search_file
from attrbank.data.published.common import groups_by_prefix, read_matlab, with_partition
from attrbank.data.splits import hold_out
from attrbank.data.tables.codings import numeric_labels
from attrbank.data.text import numbered_lines, read_lines
from attrbank.settings.schema import DataSettings

SOURCES = ("3DPeS", "CAVIAR4REID", "CUHK", "GRID", "i-LID", "MIT", "PRID", "SARC3D", "TownCentre", "VIPeR")
GROUP_PREFIX = "personal|carrying|lowerBody|upperBody|accessory|footwear|hair"
NUMBER, IDENTITY, SOURCE, FIRST_LABEL = 0, 1, 2, 4  # columns of `data`

BENCHMARK = """
    personalLess30 personalLess45 personalLess60 personalLarger60 carryingBackpack carryingOther lowerBodyCasual
    upperBodyCasual lowerBodyFormal upperBodyFormal accessoryHat upperBodyJacket lowerBodyJeans footwearLeatherShoes
    upperBodyLogo hairLong personalMale carryingMessengerBag accessoryMuffler accessoryNothing carryingNothing
    upperBodyPlaid carryingPlasticBags footwearSandals footwearShoes lowerBodyShorts upperBodyShortSleeve
    lowerBodyShortSkirt footwearSneaker upperBodyThinStripes accessorySunglasses lowerBodyTrousers upperBodyTshirt
    upperBodyOther upperBodyVNeck
""".split()  # noqa: SIM905
SPELLINGS = {"footwearSneakers": "footwearSneaker"}  # as PETA.mat has it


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


def read_original(root: Path, settings: DataSettings) -> Dataset:
    files = [folder / "Label.txt" for folder in folders_under(root) if (folder / "Label.txt").is_file()]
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
            positives.append({SPELLINGS.get(word, word) for word in people.get(key, ())})
            identities.append(f"{source}/{key}")
    if problems:
        raise AttrbankError(listing("These images have no labels:", problems))
    attributes = BENCHMARK + sorted(set().union(*positives) - set(BENCHMARK))
    return Dataset(
        root=root,
        images=images,
        labels=np.array([[name in held for name in attributes] for held in positives], np.int8),
        attributes=attributes,
        groups=groups_by_prefix(attributes, GROUP_PREFIX),
        identities=np.array(identities),
        sources=[identity.partition("/")[0] for identity in identities],
        benchmark=BENCHMARK,
        label_files=files,
    )


def _renamed_images(root: Path) -> dict[str, dict[str, str]]:
    """Where UPAR's script has moved the images: by source set, each first name and its path now."""
    if not (mapping := search_file(root, "file_mapping.txt", "peta_file_mapping.txt")):
        return {}
    pairs = [[PurePosixPath(path) for path in line.split(",")] for line in read_lines(mapping)]
    if any(len(pair) != 2 for pair in pairs):
        raise AttrbankError(f"{mapping} must have two paths on each line, with a comma between them.")
    renamed: dict[str, dict[str, str]] = {}
    for (old, _), path in zip(pairs, image_paths(root, [new.name for _, new in pairs], root / "images"), strict=True):
        renamed.setdefault(old.parent.parent.name, {})[old.name] = path
    return renamed
