"""A table with a row for each identity, whose labels go to each of that person's images."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.paths import find_file, images_under, locate_images
from attrbank.data.splits import split_in_name
from attrbank.data.tables.columns import canonical_key, find_roles, image_names, keys_of
from attrbank.data.tables.discovery import split_of_column
from attrbank.data.tables.formats.registry import read_rows
from attrbank.data.tables.sheets import Column, Sheet
from attrbank.settings.schema import DataSettings


def spread_over_images(people: Dataset, sheet: Sheet, identity: Column, settings: DataSettings) -> Dataset:
    keys, row_of = keys_of(identity), dict[str, int]()
    problems = sheet.problems(identity, [not canonical_key(value) for value in identity.values], "an identity")
    for row, key in enumerate(keys):
        if row_of.setdefault(key, row) != row and key:
            problems.append(f"{sheet.place(row)}, {identity.title}: {key!r} repeats {sheet.place(row_of[key])}")
    sheet.refuse(problems, "With no image column, each row must be one identity's labels. Or set data.image_column.")
    if settings.image_list:
        return _from_image_list(people, row_of, find_file(people.root, settings.image_list), settings)
    names = [Path(os.path.relpath(path, people.root)).as_posix() for path in images_under(people.root)]
    rows = _owners(names, row_of, split_in_name(sheet.file.stem))
    if not rows:
        raise AttrbankError(
            f"{sheet.file} has no image column, so its rows were taken as identities, but no image under {people.root} "
            f"is in a folder named {keys[0]} or is named {keys[0]}_*.jpg. Set data.image_column or data.image_list."
        )
    if strays := [name for name in names if name not in rows]:
        log.warning(listing("These images belong to no identity of the table:", strays))
    if unseen := [keys[row] for row in sorted(set(row_of.values()) - set(rows.values()))]:
        log.warning(listing("These identities of the table have no image:", unseen))
    return replace(people.take_images(np.array(list(rows.values()))), images=list(rows))


def _from_image_list(people: Dataset, row_of: dict[str, int], file: Path, settings: DataSettings) -> Dataset:
    reading = replace_settings(settings, sheet=None, ignore_columns=[], categorical=[])
    listed = read_rows(file, reading)
    roles = find_roles(listed, reading)
    if not {"image", "identity"} <= roles.keys():
        raise AttrbankError(f"data.image_list: {file} must have an image column and an identity column.")
    wrong = [canonical_key(value) not in row_of for value in roles["identity"].values]
    listed.refuse(listed.problems(roles["identity"], wrong, f"an identity of {people.label_files[0].name}"))
    dataset = people.take_images(np.array([row_of[key] for key in keys_of(roles["identity"])]))
    images = locate_images(people.root, image_names(listed, roles["image"]), file.parent)
    split = split_of_column(listed, roles["split"], bool(settings.split_column)) if "split" in roles else dataset.split
    return replace(dataset, images=images, split=split, label_files=[*people.label_files, file])


def _owners(names: list[str], row_of: dict[str, int], split: int | None) -> dict[str, int]:
    """The row of each image that has one, by its folder or the start of its name.

    A whole name such as 17.jpg is as likely a running number. It counts where no image is known otherwise, and for a
    person with no other image if it lies among the others.
    """
    sure, by_stem = {}, {}
    for name in names:
        path = PurePosixPath(name)
        folder, stem = canonical_key(path.parent.name), canonical_key(path.stem)
        starts = [canonical_key(start) for start in (path.stem.rpartition("_")[0], path.stem.partition("_")[0])]
        if folder not in row_of and stem in row_of:
            by_stem[name] = row_of[stem]
        elif key := next((key for key in (folder, *starts) if key in row_of), None):
            sure[name] = row_of[key]
    folders, shown = {name.rpartition("/")[0] for name in sure}, set(sure.values())
    if sure:
        by_stem = {n: row for n, row in by_stem.items() if row not in shown and n.rpartition("/")[0] in folders}
    elif len(set(by_stem.values())) < len(by_stem):
        by_stem = _of_one_split(by_stem, split)
    owners = sure | by_stem
    return {name: owners[name] for name in names if name in owners}


def _of_one_split(owners: dict[str, int], split: int | None) -> dict[str, int]:
    """cam_a/7.jpg and cam_b/7.jpg may be one person, but train/7.jpg and test/7.jpg only share a number."""
    named = {name: split_in_name(name.rpartition("/")[0]) for name in owners}
    if len(set(named.values())) == 1:
        log.warning("Images in several folders have the same name, and each is taken to show that identity.")
        return owners
    if split is None or split not in named.values():
        raise AttrbankError(
            "Images in the folders of several splits have the same names, and the table does not say which it labels. "
            "Name their folder with --data."
        )
    return {name: row for name, row in owners.items() if named[name] == split}
