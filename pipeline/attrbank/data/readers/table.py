"""A user's own table of labels, with a row for each image or for each identity."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.columns import KEY_NAMES, ROLE_NAMES, LabelColumns, canonical_key, find_roles, keys_of
from attrbank.data.columns import image_names as image_names
from attrbank.data.dataset import Dataset
from attrbank.data.locate import find_file, image_paths
from attrbank.data.readers.common import groups_in_names
from attrbank.data.sheets import Column, Sheet, plain_name, read_sheet
from attrbank.data.splits import SPLIT_NAMES
from attrbank.data.walk import images_under
from attrbank.settings.data import DataSettings


def read(root: Path, settings: DataSettings) -> Dataset:
    usual = ("labels.csv", "labels.tsv", "labels.xlsx", "labels.parquet")
    return read_file(find_file(root, settings.file, *usual), root, settings)


def read_file(file: Path, root: Path, settings: DataSettings, needs_images: bool = True) -> Dataset:
    """Without `needs_images`, names of images stay as written, and are empty if the table has none."""
    sheet, roles = _open(file, settings)
    if needs_images and not roles.keys() & {"image", "identity"}:
        raise AttrbankError(
            f"{file} has no image column among: {', '.join(column.name for column in sheet.columns[:12])}. "
            f"Call it {', '.join(ROLE_NAMES['image'][:3])} or filename, or name it with data.image_column."
        )
    found = LabelColumns(sheet, settings).gather(roles)
    dataset = Dataset(
        root=root,
        images=image_names(sheet, roles["image"]) if "image" in roles else [""] * len(sheet),
        labels=np.stack(found.labels, axis=1),
        attributes=found.names,
        split=_split(sheet, roles["split"]) if "split" in roles else None,
        groups=groups_in_names(found.names) | found.exclusive,
        exclusive=list(found.exclusive),
        identities=_identities(keys_of(roles["identity"])) if "identity" in roles else None,
        classes=np.array(keys_of(roles["class"]), object) if "class" in roles else None,
        label_files=[file],
    )
    if not needs_images:
        return dataset
    if "image" not in roles:
        return _spread_over_images(dataset, sheet, roles["identity"], settings)
    return replace(dataset, images=image_paths(root, dataset.images, file.parent))


def _open(file: Path, settings: DataSettings) -> tuple[Sheet, dict[str, Column]]:
    stated = {plain_name(name) for name in (settings.image_column, settings.identity_column) if name}
    sheet = read_sheet(file, KEY_NAMES | stated, settings.encoding, settings.sheet)
    return sheet, find_roles(sheet, settings)


def _split(sheet: Sheet, column: Column) -> np.ndarray:
    codes = [SPLIT_NAMES.get(canonical_key(value)) for value in column.values]
    problems = sheet.problems(column, [code is None for code in codes], "train, val or test")
    sheet.refuse(problems, f"To split by seed instead, add {column.name!r} to data.ignore_columns.")
    return np.array(codes, np.int8)[column.codes]


def _identities(keys: list[str]) -> np.ndarray:
    """Numbered in order of appearance. An image with no identity is a person of its own."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(key or row, len(numbers)) for row, key in enumerate(keys)], np.int32)


def _spread_over_images(people: Dataset, sheet: Sheet, identity: Column, settings: DataSettings) -> Dataset:
    """Give each image the labels of its identity."""
    keys, row_of = keys_of(identity), dict[str, int]()
    problems = sheet.problems(identity, [not canonical_key(value) for value in identity.values], "an identity")
    for row, key in enumerate(keys):
        if row_of.setdefault(key, row) != row and key:
            problems.append(
                f"row {sheet.row_numbers[row]}, {identity.title}: {key!r} repeats row {sheet.row_numbers[row_of[key]]}"
            )
    sheet.refuse(problems, "With no image column, each row must be one identity's labels. Or set data.image_column.")
    if settings.image_list:
        file = find_file(people.root, settings.image_list)
        listed, roles = _open(file, replace_settings(settings, sheet=None, ignore_columns=[], categorical=[]))
        if not {"image", "identity"} <= roles.keys():
            raise AttrbankError(f"data.image_list: {file} must have an image column and an identity column.")
        wrong = [canonical_key(value) not in row_of for value in roles["identity"].values]
        listed.refuse(listed.problems(roles["identity"], wrong, f"an identity of {sheet.file.name}"))
        dataset = people.take_images(np.array([row_of[key] for key in keys_of(roles["identity"])]))
        images = image_paths(people.root, image_names(listed, roles["image"]), file.parent)
        split = _split(listed, roles["split"]) if "split" in roles else dataset.split
        return replace(dataset, images=images, split=split, label_files=[sheet.file, file])
    names = [Path(os.path.relpath(path, people.root)).as_posix() for path in images_under(people.root)]
    rows = {name: owner for name in names if (owner := _owner(PurePosixPath(name), row_of)) is not None}
    if not rows:
        raise AttrbankError(
            f"{sheet.file} has no image column, so its rows were taken as identities, but no image under {people.root} "
            f"is in a folder named {keys[0]} or is named {keys[0]}_*.jpg. Set data.image_column or data.image_list."
        )
    if len(rows) < len(names):
        log.warning(
            listing("These images belong to no identity of the table:", [name for name in names if name not in rows])
        )
    return replace(people.take_images(np.array(list(rows.values()))), images=list(rows))


def _owner(image: PurePosixPath, row_of: dict[str, int]) -> int | None:
    """The identity that an image's folder, or else the start of its name, gives."""
    keys = map(
        canonical_key, (image.parent.name, image.stem, image.stem.rpartition("_")[0], image.stem.partition("_")[0])
    )
    return next((row_of[key] for key in keys if key in row_of), None)
