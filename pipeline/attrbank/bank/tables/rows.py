"""Which images of a bank each row of a table speaks of."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from attrbank.bank.names import distinct_names
from attrbank.bank.reader import BankReader
from attrbank.bank.tables.columns import NOT_GIVEN
from attrbank.bank.tables.reading import is_own_file
from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.dataset import Dataset, row_digests
from attrbank.data.known import people_digests
from attrbank.data.matching import PathIndex, path_steps, without_extension
from attrbank.data.relocate import located
from attrbank.store.files import file_digest
from attrbank.store.known_images import KnownImages

Known = Callable[[], KnownImages | None]  # called only where names do not do, as it may read all images
OUTSIDERS = "Images from outside join a bank with `attrbank bank add`."


def labels_by_image(bank: BankReader, table: Dataset, known: Known, absent: int) -> np.ndarray:
    """The table's labels with a row for each image of the bank, and `absent` where it gives none."""
    if not len(table):
        raise AttrbankError(f"{table.label_files[0]} has no rows.")
    if not table.images[0]:
        matches = _by_identity(table, known())
    elif table.boxes is not None:
        matches = _by_digest(table, known())
    else:
        matches = _by_name(bank, table)
        _check_same_files(bank, table, matches, known)
    images = np.concatenate(matches).astype(np.intp)
    given = np.repeat(np.where(table.labels == absent, NOT_GIVEN, table.labels), list(map(len, matches)), axis=0)
    labels = np.full((len(bank.split), given.shape[1]), NOT_GIVEN, np.int8)
    np.maximum.at(labels, images, given)
    clashes = np.argwhere((given != NOT_GIVEN) & (given != labels[images]))
    if len(clashes):
        names = distinct_names(bank)
        problems = [f"{names[images[row]]}: {table.attributes[column]}" for row, column in clashes.tolist()]
        raise AttrbankError(listing(f"{table.label_files[0]} lists these twice, with different labels:", problems))
    return np.where(labels == NOT_GIVEN, absent, labels).astype(np.int8)


def _by_name(bank: BankReader, table: Dataset) -> list[list[int]]:
    names = distinct_names(bank)
    plain = names if bank.names is None else bank.names.tolist()
    indices: list[PathIndex] = [PathIndex(names)]
    matches, problems = [], []
    for name in table.images:
        found = indices[0].find(name)
        if not found:  # a name that the bank has several times, or one without its extension
            indices[1:] = indices[1:] or [PathIndex(plain), PathIndex(list(map(without_extension, plain)))]
            found = indices[1].find(name) or indices[2].find(name)
        if not found:
            problems.append(f"{name} is not there")
        elif len(found) > 1:
            problems.append(f"{name} fits {len(found)} of them; name one in full, such as {names[found[0]]}")
        matches.append(found)
    if problems:
        message = listing("These images cannot be matched with those of the bank:", problems)
        raise AttrbankError(message if all(matches) else f"{message}\n{OUTSIDERS}")
    return matches


def _check_same_files(bank: BankReader, table: Dataset, matches: list[list[int]], known: Known) -> None:
    """A name that only ends like one of the bank's, or that leads to a file beside the table, may be another image."""
    if bank.names is None:
        return
    file, home = table.label_files[0], bank.result.manifest.locations.get("data")
    folders = dict.fromkeys([file.parent, table.root, Path(), *([Path(home)] if home else [])])
    images, problems = cache(known), []
    for name, (row,) in zip(table.images, matches, strict=True):
        own, written = bank.names[row], re.sub(r"#\d+$", "", name)
        extra = path_steps(written)[: -len(path_steps(own))]
        path = next(
            (folder / written for folder in (folders if extra else [file.parent]) if _is_file(folder / written)), None
        )
        if path is None:
            is_same = not extra or is_own_file(bank, file) or extra[-1:] == path_steps(home or "")[-1:]
        else:
            is_same = bool(home and _is_file(Path(home, own)) and path.samefile(Path(home, own)))
            is_same = is_same or _has_digest(path, row, images(), otherwise=not extra)
        if not is_same:
            problems.append(f"{name} is not the bank's {own}" if path else f"{name} only ends like the bank's {own}")
    if problems:
        raise AttrbankError(f"{listing('These rows may speak of other images:', problems)}\n{OUTSIDERS}")


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a URL that is too long for a name)


def _has_digest(path: Path, row: int, known: KnownImages | None, otherwise: bool) -> bool:
    if known is None:
        return otherwise
    box = None if known.boxes is None else known.boxes[[row]]
    return row_digests([bytes.fromhex(file_digest(path))], box)[0] == known.digests[row]


def _by_digest(table: Dataset, known: KnownImages | None) -> list[list[int]]:
    file = table.label_files[0]
    table = replace(table, images=located(table.root, table.images, file.parent))
    if known is None or not table.has_any_image():
        raise AttrbankError(
            f"The boxes of {file} are known by their frames, which are not at hand. Name their folder with --data, "
            "or name each box as `audit` does, such as frame.jpg#2, in a table without box columns."
        )
    matches = _places(known.digests, table.row_digests())
    if strays := [name for name, found in zip(table.images, matches, strict=True) if not found]:
        raise AttrbankError(f"{listing('The bank lacks boxes that these frames have:', strays)}\n{OUTSIDERS}")
    return matches


def _by_identity(table: Dataset, known: KnownImages | None) -> list[list[int]]:
    file = table.label_files[0]
    if not table.people:
        raise AttrbankError(f"{file} has no image column. Call it image, or name it with data.image_column.")
    if known is None or known.people is None:
        raise AttrbankError(
            f"{file} has a row for each identity, but the names of the bank's identities are not known. "
            "If its data set has them, name its folder with --data. Or give an image column."
        )
    if "" in table.people:
        raise AttrbankError(f"{file} has no image column, and a row with no identity.")
    matches = _places(known.people, people_digests(table.people))
    strays = [person for person, found in zip(table.people, matches, strict=True) if not found]
    if strays:
        raise AttrbankError(f"{listing('The bank has no image of these identities:', strays)}\n{OUTSIDERS}")
    log.info(f"Giving the labels of {len(table):,} identities to their {sum(map(len, matches)):,} images.")
    return matches


def _places(known: np.ndarray, sought: np.ndarray) -> list[list[int]]:
    places = defaultdict(list)
    for place, digest in enumerate(known.tolist()):
        places[digest].append(place)
    return [places[digest] for digest in sought.tolist()]
