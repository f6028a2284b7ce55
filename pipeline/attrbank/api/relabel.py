"""`relabel`: record a table of answers."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.answers.file import Answer, Row
from attrbank.answers.labels import Labels, with_corrected_labels
from attrbank.answers.pictures import box_cuts, new_cuts, new_splits
from attrbank.api.options import FitOptions, PathLike, SnapshotJson, snapshot_json, takes_options
from attrbank.api.outputs import receipt_of
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.bank.tables import images_meant, labels_at, labels_by_image, picture_ids, read_known_attributes
from attrbank.core.labels import NOT_GIVEN, SPLITS, UNKNOWN
from attrbank.core.messages import AttrbankError, log
from attrbank.data.copies import first_places
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import Choice, parse_request
from attrbank.settings.values import Flat, to_settings
from attrbank.workflow.banks import bank_labels, choose_snapshot, stated_in_files
from attrbank.workflow.snapshots import with_labels


class RelabelJson(SnapshotJson):
    changed: dict[str, int]
    recorded: int


@takes_options
def relabel_bank(table: PathLike, *, whole_tracks: bool = False, **options: Unpack[FitOptions]) -> RelabelJson:
    """Record the labels of `table` as answers, and return the bank with them. An empty cell changes nothing.

    With `whole_tracks`, a yes or no about one crop is recorded for all crops of its track.
    It needs no backbone and no images. Returns stage 2's JSON, with the bank before as `parent`, the number of answers
    `recorded`, and the number of labels `changed` in each split.
    """
    request, reading = parse_request(options).apart_from_table()
    choice, snapshot = choose_snapshot(request, to_correct=True)
    bank, file, answers = BankReader(choice.result), Path(table).expanduser(), request.answers
    before = bank_labels(request, choice.result, choice.data)
    earlier = before.latest(answers.rows(Answer))
    stated = np.where(earlier.exists, earlier.stated, before.stated) if snapshot.stated is None else snapshot.stated
    if own := _as_own_label_file(choice, file):
        stated = stated_in_files(bank, own)
        is_new = stated != np.where(earlier.exists, earlier.stated, before.stated)
        # A cell that is as the bank had it is an edit only where it undoes one. Other answers saw another file.
        is_new &= (stated != before.stated) | (earlier.stated == earlier.answer)
        given, elsewhere = np.where(is_new, stated, NOT_GIVEN), list[Answer]()
    else:
        given, elsewhere = _given(choice, before, _read(request, bank, file, reading))
    given = _for_whole_tracks(given, bank.identities) if whole_tracks else given
    before = replace(before, stated=stated)
    new = with_corrected_labels(before.answers_in(given, distinct_names(bank)), [] if own else answers.rows(Answer))
    answers.append([*new, *elsewhere, *_places_of(request, choice, before, given)])
    if count := int(np.count_nonzero(earlier.exists & (given != NOT_GIVEN) & (given != earlier.answer))):
        log.info(f"{count:,} of the table's answers replace earlier ones.")

    after = before.after(before.latest(new))
    is_changed = after.standing != bank.labels
    if implied := np.count_nonzero(is_changed & (given == NOT_GIVEN)):
        log.info(f"{implied:,} more labels follow from the table's, as exactly one of an exclusive group holds.")
    return {
        **snapshot_json(*with_labels(request, choice.result, after), choice.result, choice.resolved),
        "changed": {name: int(is_changed[bank.split == code].sum()) for code, name in enumerate(SPLITS)},
        "recorded": int(np.count_nonzero(given != NOT_GIVEN)) + len(elsewhere) if answers.path else 0,
    }


def _for_whole_tracks(given: np.ndarray, tracks: np.ndarray | None) -> np.ndarray:
    """Give a track's other crops its answer. A track with both a yes and a no may be of two people, and gets none."""
    if tracks is None:
        raise AttrbankError("--whole-tracks needs tracks, as those of a video are, and this bank has none.")
    numbers = np.unique(tracks, return_inverse=True)[1]
    has_no, has_yes = np.zeros((2, numbers.max() + 1, given.shape[1]), bool)
    np.logical_or.at(has_no, numbers, given == 0)
    np.logical_or.at(has_yes, numbers, given == 1)
    if torn := np.count_nonzero((has_no & has_yes).any(axis=1)):
        log.warning(f"{torn:,} tracks have both a yes and a no for one attribute. Each holds for its crop alone.")
    is_spread = (given == NOT_GIVEN) & (has_no != has_yes)[numbers] & (tracks >= 0)[:, None]
    return np.where(is_spread, has_yes[numbers], given).astype(given.dtype)


def _as_own_label_file(choice: Choice, file: Path) -> Dataset | None:
    """Return the data set if `file` is its very label file, of which only the cells that were edited are answers."""
    made, request = choice.result.manifest, choice.data.request
    root = choice.data.root_of(made)
    own = [request.dataset_path, made.settings["data.file"], *(root / name for name in made.label_files)]
    if not any(path and Path(path).exists() and file.samefile(path) for path in own):
        return None
    dataset = choice.data.current_for(made).whole
    if dataset.attributes != BankReader(choice.result).meta.attributes:
        raise AttrbankError(f"{file} now has other attributes than the bank. Give a table with those to change.")
    return dataset


def _read(request: Request, bank: BankReader, file: Path, reading: Flat) -> Dataset:
    """Read a table, or a folder with a label file for each image."""
    if file.is_file():
        return read_known_attributes(bank, file, request.data_folder or file.parent, reading, needs_images=False)
    made = to_settings(bank.result.manifest.settings | reading).data
    whole = load_dataset(with_fields(made, file=str(file.absolute())), request.data_folder or file)
    if whole.attributes != bank.meta.attributes:
        raise AttrbankError(f"{file} has other attributes than the bank. Give a table with those to change.")
    return replace(whole, labels=np.where(whole.labels == UNKNOWN, NOT_GIVEN, whole.labels))


def _given(choice: Choice, labels: Labels, table: Dataset) -> tuple[np.ndarray, list[Answer]]:
    """Return the table's cells by the bank's images, and its answers about pictures that have left the bank.

    A table that attrbank wrote says which pictures it asked about, so their names may have changed since.
    """
    receipt = receipt_of(table.label_files[0]) if table.label_files else None
    ids = picture_ids(table, receipt.images if receipt and receipt.command in ("suggest", "audit") else {})
    bank = BankReader(choice.result)
    images = partial(choice.data.images_of, choice.result)
    if not ids.any() or (known := images()) is None:
        return labels_by_image(bank, table, images, NOT_GIVEN), []
    if len(typed_in := np.flatnonzero(ids == 0)):  # rows that someone added, which alone go by their names
        ids[typed_in] = known.digests[[found[0] for found in images_meant(bank, table.take_images(typed_in), images)]]
    rows = np.maximum(first_places(known.digests, ids), first_places(labels.pictures, ids))
    if (rows < 0).all():
        raise AttrbankError(f"{table.label_files[0]} was written about other pictures than those of this bank.")
    here, gone = table.take_images(np.flatnonzero(rows >= 0)), table.take_images(np.flatnonzero(rows < 0))
    given = labels_at(bank, here, rows[rows >= 0, None].tolist(), NOT_GIVEN)
    if not len(gone):
        return given, []
    log.info(
        f"{len(gone):,} rows are of pictures that the data set no longer has. Their answers are kept all the same."
    )
    unknown = Labels.of(ids[rows < 0], labels.attributes, labels.exclusive, np.full_like(gone.labels, UNKNOWN))
    return given, unknown.answers_in(gone.labels, gone.images)


def _places_of(request: Request, choice: Choice, labels: Labels, given: np.ndarray) -> list[Row]:
    """Return the rows that keep the answered pictures in their splits, and that know their boxes if those move."""
    rows, file = np.flatnonzero((given != NOT_GIVEN).any(axis=1)), request.answers
    if not (known := choice.data.images_of(choice.result)):
        return []
    data = to_settings(choice.result.manifest.settings).data
    is_own = known.hashes is not None and data.train_on == "train"  # published splits are not drawn by content
    splits = new_splits(file, data, labels.pictures[rows], known.split[rows]) if is_own else []
    return [*new_cuts(file, box_cuts(file, known, rows)), *splits]
