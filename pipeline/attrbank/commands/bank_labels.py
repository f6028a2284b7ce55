"""`bank labels`: a bank's current labels, as a table that `--dataset` reads."""

import os
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from attrbank.bank.names import distinct_names
from attrbank.bank.reader import BankReader
from attrbank.commands.answers import Resolved
from attrbank.commands.options import BankOptions, PathLike, described
from attrbank.commands.outputs import Output, check_output_beside
from attrbank.commands.pictures import places_of
from attrbank.commands.resolver import choose_upstream, parse_request
from attrbank.core.labels import SPLIT_LABELS
from attrbank.data.boxes import MEANINGS
from attrbank.data.codings import cell_label
from attrbank.data.columns import GROUP_MARK
from attrbank.data.dataset import Dataset
from attrbank.store.known_images import KnownImages

Place = tuple[Dataset, int] | None
Columns = dict[str, list[Any]]


class LabelsAnswer(TypedDict):
    bank: str
    path: str
    images: int
    corrected: int
    resolved: Resolved


@described
def bank_labels(out: PathLike, *, overwrite: bool = False, **options: Unpack[BankOptions]) -> LabelsAnswer:
    """Write the bank's labels, with all corrections and added images, to the .csv file `out`.

    It has each image's path from that file, its box, split and identity, and an empty cell for an unknown label.
    Gives the number of `images`, and of labels that were `corrected`.
    """
    request = parse_request(options)
    choice = choose_upstream(request, "bank", corrects=True)
    check_output_beside(out, request, [choice.result])
    output = Output.claim(out, "bank labels", (".csv",), overwrite)
    bank = BankReader(choice.result)
    places = places_of(choice.data, choice.result)
    places += [None] * (len(bank.split) - len(places))
    columns = _images(bank, places, output.path.absolute().parent) | _splits(bank, places) | _context(bank, places)
    columns |= _labels(bank)
    output.write_csv(list(columns), zip(*columns.values(), strict=True))
    return {
        "bank": choice.result.key,
        "path": str(out),
        "images": len(bank.split),
        "corrected": 0 if bank.changes is None else len(bank.changes),
        "resolved": choice.resolved,
    }


def _images(bank: BankReader, places: list[Place], folder: Path) -> Columns:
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
    edges = {
        name: ["" if np.isnan(edge) else edge for edge in each]
        for name, each in zip(MEANINGS["corners"], boxes.T, strict=True)
    }
    return {"image": paths, **edges}


def _splits(bank: BankReader, places: list[Place]) -> Columns:
    """None for splits that were drawn row by row, which may leak and must be drawn again."""
    was_drawn = any(place and place[0].split_is_drawn for place in places)
    if was_drawn and bank.result.manifest.settings["data.protocol"] == "published":
        return {}
    return {"split": [SPLIT_LABELS[code] for code in bank.split]}


def _context(bank: BankReader, places: list[Place]) -> Columns:
    """Identities, by their own names where those are at hand, and the metadata that needs no setting to be read."""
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
    for name, labels in zip(meta.attributes, bank.labels.T, strict=True):
        if name not in group_of:
            columns[name] = np.array([0, 1, ""], object)[labels].tolist()
            continue
        earlier = columns.get(group_of[name], [""] * len(labels))
        columns[group_of[name]] = np.where(labels == 1, name.rpartition(GROUP_MARK)[2], earlier).tolist()
    return columns


def _is_categorical(bank: BankReader, group: str) -> bool:
    """Whether its members are words that a reader would take for categories."""
    words = [name.removeprefix(f"{group}{GROUP_MARK}") for name in bank.meta.groups[group]]
    is_word = [word[:1].isalpha() and cell_label(word, "0/1") not in (0, 1) for word in words]
    return all(is_word) and set(words).isdisjoint(bank.meta.groups[group])
