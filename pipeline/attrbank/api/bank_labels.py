"""`bank labels`: a bank's labels as a table."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from attrbank.api.options import BankOptions, PathLike, takes_options
from attrbank.api.outputs import Output, check_output_beside
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.labels import SPLIT_LABELS, UNKNOWN
from attrbank.core.messages import log
from attrbank.data.dataset import Dataset
from attrbank.data.tables.codings import cell_label
from attrbank.data.tables.columns import GROUP_MARK, ROLE_NAMES
from attrbank.data.tables.sheets import plain_name
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.resolver import Resolved, parse_request
from attrbank.store.known_images import KnownImages
from attrbank.workflow.banks import choose_snapshot
from attrbank.workflow.images import locate_rows

Place = tuple[Dataset, int] | None
Columns = dict[str, list[Any]]

BOX_NAMES = (("left", "top", "right", "bottom"), ("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"))


class LabelsJson(TypedDict):
    bank: str
    path: str
    images: int
    corrected: int
    resolved: Resolved


@takes_options
def bank_labels(out: PathLike, *, overwrite: bool = False, **options: Unpack[BankOptions]) -> LabelsJson:
    """Write the bank's labels, with all answers and added images, to the .csv file `out`.

    It has each image's path from that file, its box, split and identity, and "unknown" where
    an answer was "cannot tell" or took a label away. A label that nobody has given has an empty cell.
    Returns the number of `images`, and of labels that were `corrected`.
    """
    request = parse_request(options)
    choice = choose_snapshot(request, to_correct=True)[0]
    check_output_beside(out, request, [choice.result])
    output = Output.claim(out, "bank labels", (".csv",), overwrite)
    bank = BankReader(choice.result)
    columns = label_columns(bank, choice.data, output.path.absolute().parent)
    output.write_csv(list(columns), zip(*columns.values(), strict=True))
    return {
        "bank": choice.result.key,
        "path": str(out),
        "images": len(bank.split),
        "corrected": 0 if bank.changes is None else len(bank.changes),
        "resolved": choice.resolved,
    }


def label_columns(bank: BankReader, data: DataMatcher, folder: Path) -> Columns:
    """Return the columns of a bank's table, with the images' paths from `folder`."""
    places = locate_rows(data, bank.result)
    places += [None] * (len(bank.split) - len(places))
    labels = _labels(bank)
    taken = {plain_name(name) for name in labels}
    columns = _images(bank, places, folder, taken) | _splits(bank, places) | _context(bank, places)
    return {_free_name(name, taken): cells for name, cells in columns.items()} | labels


def _free_name(name: str, taken: set[str]) -> str:
    """Where an attribute has a column's usual name, return another by which the table's reader knows that column."""
    if plain_name(name) not in taken:
        return name
    others = [*ROLE_NAMES.get(name, ()), *(f"{name} {number}" for number in range(2, len(taken) + 3))]
    other = next(each for each in others if plain_name(each) not in taken)
    advice = f" To train on this table, add --set data.attribute_columns={name}." if name in ROLE_NAMES else ""
    log.info(f"An attribute is called {name}, so the column of that name is called {other}.{advice}")
    return other


def _images(bank: BankReader, places: list[Place], folder: Path, taken: set[str]) -> Columns:
    known = KnownImages.read(bank.result)
    boxes = known.boxes if known else None
    if boxes is None and any(place and place[0].boxes is not None for place in places):
        boxes = np.array(
            [each[0].boxes[each[1]] if each and each[0].boxes is not None else [np.nan] * 4 for each in places]
        )
    names = distinct_names(bank) if bank.names is None or boxes is None else bank.names.tolist()
    paths = [
        Path(os.path.relpath(place[0].path(place[1]), folder)).as_posix() if place else name
        for place, name in zip(places, names, strict=True)
    ]
    if boxes is None:
        return {"image": paths}
    free: Sequence[str] = next((each for each in BOX_NAMES if taken.isdisjoint(each)), BOX_NAMES[0])
    edges = {name: ["" if np.isnan(edge) else edge for edge in each] for name, each in zip(free, boxes.T, strict=True)}
    return {"image": paths, **edges}


def _splits(bank: BankReader, places: list[Place]) -> Columns:
    """None for splits that were drawn row by row, which may leak and must be drawn again."""
    was_drawn = any(place and place[0].split_is_drawn for place in places)
    if was_drawn and bank.result.manifest.settings["data.protocol"] == "published":
        return {}
    return {"split": [SPLIT_LABELS[code] for code in bank.split]}


def _context(bank: BankReader, places: list[Place]) -> Columns:
    """Identities, by their own names where those are available, and the metadata that needs no setting to be read."""
    columns: Columns = {}
    if bank.identities is not None:
        numbers = bank.identities.tolist()
        names = {n: each[0].people[each[1]] for n, each in zip(numbers, places, strict=True) if each and each[0].people}
        columns["identity"] = [-1 if number < 0 else names.get(number) or f"person {number}" for number in numbers]
    if bank.classes is not None:
        columns["class"] = [f"class {number}" for number in bank.classes.tolist()]
    stated = {name.casefold() for name in bank.result.manifest.settings["data.metadata"]}
    for name, texts in zip(bank.metadata_names(), () if bank.metadata is None else bank.metadata.T, strict=True):
        if name.casefold() not in stated:
            columns[name] = texts.tolist()
    return columns


def _labels(bank: BankReader) -> Columns:
    """A column for each attribute. An exclusive group of categories has one column, as it had when it was read."""
    meta, columns = bank.meta, dict[str, list[Any]]()
    group_of = {name: group for group in meta.exclusive if _is_categorical(bank, group) for name in meta.groups[group]}
    is_answered = (bank.labels == UNKNOWN) & (bank.cannot_tell() | (bank.first_labels != UNKNOWN))
    for name, labels, is_unknown in zip(meta.attributes, bank.labels.T, is_answered.T, strict=True):
        if name not in group_of:
            columns[name] = np.where(is_unknown, "unknown", np.array([0, 1, ""], object)[labels]).tolist()
            continue
        earlier = np.where(is_unknown, "unknown", columns.get(group_of[name], ""))
        columns[group_of[name]] = np.where(labels == 1, name.rpartition(GROUP_MARK)[2], earlier).tolist()
    return columns


def _is_categorical(bank: BankReader, group: str) -> bool:
    """Whether its members are words that a reader would take for categories, and a category says all that is known."""
    labels = bank.labels[:, [bank.index(name) for name in bank.meta.groups[group]]]
    if (labels.max(axis=1) == 0).any() or _is_partly_unknown(bank, group):
        return False
    words = [name.removeprefix(f"{group}{GROUP_MARK}") for name in bank.meta.groups[group]]
    is_word = [word[:1].isalpha() and cell_label(word, "0/1") not in (0, 1) for word in words]
    return all(is_word) and set(words).isdisjoint(bank.meta.groups[group])


def _is_partly_unknown(bank: BankReader, group: str) -> bool:
    """Whether an image has "cannot tell" for only some members, which one cell could not say."""
    cannot_tell = bank.cannot_tell()[:, [bank.index(name) for name in bank.meta.groups[group]]]
    return bool((cannot_tell.any(axis=1) & ~cannot_tell.all(axis=1)).any())
