"""PETA as first published: ten source sets, each with a Label.txt."""

from pathlib import Path, PurePosixPath

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.locate import MissingData, folders_under, image_paths, search_file
from attrbank.data.readers.common import groups_by_prefix
from attrbank.data.readers.peta import GROUP_PREFIX
from attrbank.data.text import numbered_lines, read_lines
from attrbank.data.walk import images_under
from attrbank.settings.data import DataSettings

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
