"""`relabel`: a new bank with some labels changed."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.names import distinct_names
from attrbank.bank.reader import BankReader
from attrbank.bank.tables.columns import NOT_GIVEN
from attrbank.bank.tables.corrections import corrected
from attrbank.bank.tables.reading import is_own_file, read_known_attributes
from attrbank.bank.tables.rows import labels_by_image
from attrbank.commands.answers import ChildAnswer, child_answer
from attrbank.commands.options import FitOptions, PathLike, described
from attrbank.commands.pictures import known_in
from attrbank.commands.request import Request
from attrbank.commands.resolver import choose_bank_to_correct, obtain, parse_request
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS, UNKNOWN
from attrbank.data.dataset import Dataset
from attrbank.data.formats import is_read_as_table
from attrbank.data.load import load_dataset
from attrbank.extraction.relabel import write_relabelled
from attrbank.settings.values import Flat, to_settings
from attrbank.store.keys import child_draft
from attrbank.store.known_images import KnownImages
from attrbank.store.manifest import FileEntry


class RelabelAnswer(ChildAnswer):
    changed: dict[str, int]


@described
def relabel_bank(table: PathLike, **options: Unpack[FitOptions]) -> RelabelAnswer:
    """Make a bank with the labels of `table` in place of its own. An empty cell changes nothing.

    It needs no backbone and no images, and the first bank stays whole. Gives stage 2's JSON, with `parent`, and the
    number of labels `changed` in each split.
    """
    request, reading = parse_request(options).apart_from_table()
    choice = choose_bank_to_correct(request)
    bank, file = BankReader(choice.result), Path(table).expanduser()
    rows = _read(request, bank, file, reading)
    given = labels_by_image(bank, rows, partial(known_in, choice.data, choice.result), NOT_GIVEN)
    labels = corrected(bank.labels, given, bank.meta, distinct_names(bank))
    if is_own_file(bank, file) and not (request.from_key or request.bank):
        _check_no_corrections_undone(bank, labels, file)
    if is_own_file(bank, file) and len(rows) >= bank.first_added:
        _check_none_emptied(bank, given, file)
    per_image = (labels != bank.labels).sum(axis=1)

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        return write_relabelled(output, bank, labels, KnownImages.read(choice.result))

    draft = child_draft("relabel", choice.result, hashlib.sha256(labels.tobytes()).hexdigest())
    child = obtain(request, draft, build) if per_image.any() else (choice.result, True)
    changed = {name: int(per_image[bank.split == code].sum()) for code, name in enumerate(SPLITS)}
    return {**child_answer(*child, choice.result, choice.resolved), "changed": changed}


def _check_no_corrections_undone(bank: BankReader, labels: np.ndarray, file: Path) -> None:
    """The data set's own file still has the labels that other tables have corrected."""
    if undone := np.count_nonzero((labels != bank.labels) & (labels == bank.first_labels)):
        raise AttrbankError(
            f"{file} would undo {undone:,} earlier corrections. Give a table of the changed rows alone, or edit "
            f"what `attrbank bank labels` writes. To undo them, add --from {bank.result.key}."
        )


def _check_none_emptied(bank: BankReader, given: np.ndarray, file: Path) -> None:
    """In the whole of the data set's own file, a cell that has been emptied may mean unknown, or no change."""
    is_given = given != NOT_GIVEN
    is_listed = is_given.any(axis=1, keepdims=True) & is_given.any(axis=0)
    if emptied := np.count_nonzero(is_listed & ~is_given & (bank.first_labels >= 0) & (bank.labels >= 0)):
        raise AttrbankError(
            f"{emptied:,} labels of the bank have an empty cell in {file}. Write unknown to take one away, "
            "or give the file another name to leave them as they are."
        )


def _read(request: Request, bank: BankReader, file: Path, reading: Flat) -> Dataset:
    """A table, or else the bank's own labels in whatever format they have."""
    made = to_settings(bank.result.manifest.settings | reading).data
    root = request.data_folder or (file if file.is_dir() else file.parent)
    if file.is_file() and (not is_own_file(bank, file) or is_read_as_table(made, file)):
        return read_known_attributes(bank, file, root, reading, needs_images=False)
    whole = load_dataset(with_fields(made, file=str(file.absolute())), root)
    if whole.attributes != bank.meta.attributes:
        raise AttrbankError(f"{file} has other attributes than the bank. Give a table with those to change.")
    return replace(whole, labels=np.where(whole.labels == UNKNOWN, NOT_GIVEN, whole.labels))
