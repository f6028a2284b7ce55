"""Images that are to join a bank: which of them are new to it, and their splits, identities and names."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.answers.file import AnswersFile
from attrbank.answers.labels import with_implied
from attrbank.answers.pictures import identified, recorded_splits
from attrbank.bank.reader import BankReader
from attrbank.bank.tables import read_known_attributes
from attrbank.core.labels import NOT_GIVEN, SPLITS, TEST, TRAIN, UNKNOWN, UNUSED, numbered_identities
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import copy_groups, first_places, linked, numbered, originals, with_hashes
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.look_alikes import appearances
from attrbank.data.paths import images_under, relative
from attrbank.data.sources.footage import refuse_one_picture
from attrbank.data.splits import Content, inseparable, split_by_content, without_copies
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.data.tables.discovery import has_label_file, label_file_in
from attrbank.data.tables.formats.class_folders import read_class_folders
from attrbank.data.unlabelled import with_folders_as_people
from attrbank.settings.values import Flat, to_settings, within
from attrbank.store.known_images import KnownImages


def read_new_images(bank: BankReader, source: Path, stated: Flat) -> Dataset:
    """Read a table, or a folder with or without one, as images with the bank's attributes and names like its own."""
    found = _read(bank, source, stated)
    unknown = np.full_like(found.labels, UNKNOWN)
    labels = with_implied(unknown, found.labels, bank.meta.exclusive_columns, bank.meta.attributes, found.images)
    root = found.root.resolve()
    home = Path(bank.result.manifest.locations.get("data", root.parent))
    base = home if root.is_relative_to(home) else root.parent  # images from elsewhere keep their folder's name
    images = [relative(root / name, base) for name in found.images]
    return replace(found, root=base, images=images, labels=np.maximum(labels, UNKNOWN))


def _read(bank: BankReader, source: Path, stated: Flat) -> Dataset:
    if source.is_file():
        refuse_one_picture(str(source))
        return read_known_attributes(bank, source, source.parent, stated, needs_images=True)
    names = [relative(path, source) for path in images_under(source)]
    settings = to_settings(within(bank.result.manifest.settings, "data.phrases") | stated).data
    if has_label_file(source, settings):
        listed = read_known_attributes(bank, label_file_in(source, settings), source, stated, needs_images=True)
        if unlisted := sorted(set(names) - set(listed.images)):
            log.warning(listing("The table does not list these images of the folder, which are left out:", unlisted))
        return listed
    if any(name.startswith(f"label{GROUP_MARK}") for name in bank.meta.attributes) and read_class_folders(
        source, False
    ):
        return read_known_attributes(bank, source, source, stated, needs_images=True)
    if not names:
        raise AttrbankError(f"There are no images in {source}.")
    attributes = bank.meta.attributes
    found = Dataset(source, names, np.full((len(names), len(attributes)), NOT_GIVEN, np.int8), attributes)
    return found if bank.phrases is None else with_folders_as_people(found)


def check_same_labels(bank: BankReader, known: KnownImages, offered: Dataset) -> None:
    """Refuse images that the bank has with other labels. A label that an answer has since corrected is no such."""
    rows, labels = first_places(known.digests, offered.row_digests()), offered.labels
    is_other = (labels >= 0) & (labels != bank.labels[rows]) & (labels != bank.first_labels[rows])
    if len(differing := np.flatnonzero((rows >= 0) & is_other.any(axis=1))):
        problem = "The bank has these images with other labels. Take their rows out, or first give them to `relabel`:"
        raise AttrbankError(listing(problem, [offered.images[row] for row in differing]))


def without_known(pictures: np.ndarray, offered: Dataset) -> Dataset:
    """Drop the images whose digests are among `pictures`, and those that come a second time."""
    digests = offered.row_digests()
    is_new = ~np.isin(digests, pictures) & (first_places(digests, digests) == np.arange(len(offered)))
    return replace(offered, digests=offered.file_digests).take_images(np.flatnonzero(is_new))


def measured_like(known: KnownImages, new: Dataset) -> Dataset:
    """Give new images the hashes and colours that the known ones have."""
    is_measured = new.hashes is not None and (new.colours is not None or known.colours is None)
    return new if known.hashes is None or is_measured else with_hashes(new, None, known.colours is not None)[0]


def with_usual_splits(bank: BankReader, known: KnownImages, new: Dataset, file: AnswersFile) -> Dataset:
    """Without a table's own, that is train, but images follow their look-alikes where the bank was split by those.

    A bank with phrases holds some others out too, to be scored on a new camera.
    """
    if new.split is not None:
        return new
    data, count = to_settings(bank.result.manifest.settings).data, len(known.split)
    has_drawn_test = (recorded_splits(file, data, identified(file, known))[known.split == TEST] == TEST).any()
    if bank.phrases is None and not (has_drawn_test and known.colours is not None):
        return replace(new, split=np.full(len(new), TRAIN, np.int8))
    recorded, test_share = (
        recorded_splits(file, data, new.row_digests()),
        0 if bank.phrases is None else data.test_share,
    )
    settled = np.concatenate([recorded, np.where(known.split < len(SPLITS), known.split, UNUSED)])
    files = new.file_digests + [digest.tobytes() for digest in known.digests]
    names = new.images + ([""] * count if bank.names is None else bank.names.tolist())
    copies = linked(numbered([*new.row_digests().tolist(), *known.digests.tolist()]), originals(names))
    colours = None if known.colours is None or new.colours is None else np.concatenate([new.colours, known.colours])
    content = Content(
        files, copies, settled, None if colours is None else lambda rows: appearances(colours[rows], None)
    )
    split = split_by_content(new.with_unlabelled([""] * count), content, 0, test_share, data.seed, True)
    return replace(new, split=split[: len(new)])


def in_known_splits(known: KnownImages, new: Dataset) -> Dataset:
    """Move each image to the split that already has its person, video, frame or copy, if one does."""
    count, theirs = len(known.split), digest_images(new)
    everyone = known.joined(theirs, np.arange(len(new)))
    copies = everyone.digests if everyone.hashes is None else copy_groups(everyone.digests, everyone.hashes) + 1
    units = linked(inseparable(new), numbered(copies[count:].tolist()))
    homes = np.zeros((len(new), len(SPLITS)), bool)  # by unit
    for keys in (each for each in (copies, everyone.people, everyone.videos, everyone.files) if each is not None):
        for code in range(len(SPLITS)):
            is_there = (keys[count:] != 0) & np.isin(keys[count:], keys[:count][known.split == code])
            homes[units[is_there], code] = True
    homes, stated = homes[units], theirs.split
    may_stay = ~homes.any(axis=1) | (homes & (stated[:, None] == np.arange(len(SPLITS)))).any(axis=1)
    split = np.where(may_stay, stated, homes.argmax(axis=1)).astype(np.int8)
    if moved := np.count_nonzero(split != stated):
        log.info(f"{moved:,} images join the split that has their person, video, frame or copy.")
    return replace(new, split=without_copies(np.concatenate([known.split, split]), copies)[count:])


def with_known_identities(bank: BankReader, known: KnownImages, new: Dataset) -> Dataset:
    """Number people as the bank does, with new numbers for the rest."""
    own = numbered_identities(np.full(len(new), -1) if new.identities is None else new.identities)
    if bank.identities is None:
        return replace(new, identities=own)
    numbers = np.where(own < 0, own + min(bank.identities.min(), 0), own + bank.identities.max() + 1)
    if known.people is not None and (people := digest_images(new).people) is not None:
        rows = np.where(people == 0, -1, first_places(known.people, people))
        numbers = np.where(rows < 0, numbers, bank.identities[rows])
    return replace(new, identities=numbers.astype(np.int32))
