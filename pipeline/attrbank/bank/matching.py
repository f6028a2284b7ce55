"""A data set's images beside a bank's: whether their labels agree, and which of them are new to it."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.tables import NOT_GIVEN, corrected, read_known_attributes
from attrbank.core.labels import EXCLUDED, SPLITS, TEST, TRAIN, UNKNOWN, numbered_identities
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import copy_groups, first_places, linked, numbered, with_hashes
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.paths import PathIndex, images_under, relative
from attrbank.data.splits import Content, inseparable, split_by_content, without_copies
from attrbank.data.tables.discovery import has_label_file, label_file_in
from attrbank.data.unlabelled import with_folders_as_people
from attrbank.settings.values import Flat, to_settings, within
from attrbank.store.known_images import KnownImages


def has_labels_of(bank: BankReader, dataset: Dataset, by_digest: bool) -> bool:
    """Return whether the bank has the data set's attributes, labels and splits. An imported one may lack images.

    Images are paired by digest if that is asked for and the bank has them, and else by name.
    """
    if (bank.meta.attributes, bank.meta.exclusive) != (dataset.attributes, dataset.exclusive):
        return False
    known = KnownImages.read(bank.result) if by_digest else None
    labels, split = bank.labels, bank.split
    if known or bank.names is not None:
        rows = _paired(known.digests.tolist(), dataset.row_digests().tolist()) if known else _rows_in(dataset, bank)
        own = np.flatnonzero((rows >= 0) | (np.arange(len(rows)) < bank.first_added))  # added images need not be listed
        if (rows[own] < 0).any() or (len(own) < len(dataset) and bank.meta.feature != "external"):
            return False
        dataset, labels, split = dataset.take_images(rows[own]), labels[own], split[own]
    if not np.array_equal(labels, dataset.labels):
        return False
    # What is drawn or excluded follows from the images and labels, which may be elsewhere or have been corrected.
    is_same = (split == dataset.split) | (split == EXCLUDED) | (dataset.split == EXCLUDED)
    if dataset.val_is_drawn:
        is_same |= (split != TEST) & (dataset.split != TEST)
    return dataset.split_is_drawn or bool(is_same.all())


def _paired(keys: Iterable[Hashable], others: Iterable[Hashable]) -> np.ndarray:
    """Return the index of each key among `others`, or -1. Keys that occur again are paired in their order."""
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, key in enumerate(others):
        places[key].append(place)
    return np.array([places[key].popleft() if places[key] else -1 for key in keys], np.intp)


def _rows_in(dataset: Dataset, bank: BankReader) -> np.ndarray:
    assert bank.names is not None
    index = PathIndex(dataset.images)
    names = (dataset.images[found[0]] if found else None for found in map(index.find, bank.names))
    return _paired(names, dataset.images)


@dataclass(frozen=True)
class Addition:
    new: Dataset  # with splits, and the bank's numbers for identities
    known: KnownImages  # old and new
    skipped: int


def read_new_images(bank: BankReader, source: Path, stated: Flat) -> Dataset:
    """Read a table, or a folder with or without one, as images with the bank's attributes."""
    if source.is_file():
        return read_known_attributes(bank, source, source.parent, stated, needs_images=True)
    names = [relative(path, source) for path in images_under(source)]
    settings = to_settings(within(bank.result.manifest.settings, "data.phrases") | stated).data
    if has_label_file(source, settings):
        listed = read_known_attributes(bank, label_file_in(source, settings), source, stated, needs_images=True)
        if unlisted := sorted(set(names) - set(listed.images)):
            log.warning(listing("The table does not list these images of the folder, which are left out:", unlisted))
        return listed
    if not names:
        raise AttrbankError(f"There are no images in {source}.")
    attributes = bank.meta.attributes
    found = Dataset(source, names, np.full((len(names), len(attributes)), NOT_GIVEN, np.int8), attributes)
    return found if bank.phrases is None else with_folders_as_people(found)


def plan_addition(bank: BankReader, known: KnownImages, offered: Dataset) -> Addition:
    """Drop the images that the bank has, and give each of the others its split and identity."""
    stated = _usual_splits(bank, offered) if offered.split is None else offered.split
    theirs = digest_images(replace(offered if known.hashes is None else with_hashes(offered)[0], split=stated))
    same_image, same_person = first_places(known.digests, theirs.digests), np.full(len(offered), -1)
    if known.people is not None and theirs.people is not None:
        same_person = np.where(theirs.people == 0, -1, first_places(known.people, theirs.people))
    labels = corrected(np.full_like(offered.labels, UNKNOWN), offered.labels, bank.meta, offered.images)
    _check_same_labels(bank, offered.images, labels, same_image)
    is_first = first_places(theirs.digests, theirs.digests) == np.arange(len(offered))
    rows = np.flatnonzero((same_image < 0) & is_first)
    split = _splits(offered, known, theirs)
    if offered.split is not None and (moved := np.count_nonzero((split != stated)[rows])):
        log.info(f"{moved:,} images join the split that has their person, video, frame or copy, and not the table's.")
    identities = _identities(bank, offered, np.where(same_image < 0, same_person, same_image))
    new = _named_apart(replace(offered, labels=labels, split=split, identities=identities).take_images(rows), bank)
    return Addition(new, known.joined(replace(theirs, split=split), rows), len(offered) - len(rows))


def _usual_splits(bank: BankReader, offered: Dataset) -> np.ndarray:
    """Train. But a bank with phrases holds some out, or its scores would say nothing of a new camera."""
    if bank.phrases is None:
        return np.full(len(offered), TRAIN, np.int8)
    data = to_settings(bank.result.manifest.settings).data
    content = Content(offered.file_digests, numbered(offered.row_digests().tolist()))
    return split_by_content(offered, content, 0, data.test_share, data.seed, is_described=True)


def _splits(offered: Dataset, known: KnownImages, theirs: KnownImages) -> np.ndarray:
    """Return the stated splits, or train. A person, video, frame or picture that the bank has keeps its split."""
    count, everyone = len(known.split), known.joined(theirs, np.arange(len(offered)))
    copies = everyone.digests if everyone.hashes is None else copy_groups(everyone.digests, everyone.hashes) + 1
    units = linked(inseparable(offered), numbered(copies[count:].tolist()))
    homes = np.zeros((len(offered), len(SPLITS)), bool)  # by unit
    for keys in (each for each in (copies, everyone.people, everyone.videos, everyone.files) if each is not None):
        for code in range(len(SPLITS)):
            is_there = (keys[count:] != 0) & np.isin(keys[count:], keys[:count][known.split == code])
            homes[units[is_there], code] = True
    homes, stated = homes[units], theirs.split
    may_stay = ~homes.any(axis=1) | (homes & (stated[:, None] == np.arange(len(SPLITS)))).any(axis=1)
    split = np.where(may_stay, stated, homes.argmax(axis=1)).astype(np.int8)
    return without_copies(np.concatenate([known.split, split]), copies)[count:]


def _identities(bank: BankReader, offered: Dataset, places: np.ndarray) -> np.ndarray:
    """Number people as the bank does, with new numbers for the rest. `places` are their rows in the bank."""
    own = numbered_identities(np.full(len(offered), -1) if offered.identities is None else offered.identities)
    if bank.identities is None:
        return own
    numbers = np.where(own < 0, own + min(bank.identities.min(), 0), own + bank.identities.max() + 1)
    familiar = dict(zip(own[places >= 0].tolist(), bank.identities[places[places >= 0]].tolist(), strict=True))
    return np.array([familiar.get(*pair) for pair in zip(own.tolist(), numbers.tolist(), strict=True)], np.int32)


def _check_same_labels(bank: BankReader, names: list[str], labels: np.ndarray, same_image: np.ndarray) -> None:
    """A label that the bank has corrected since is no contradiction."""
    is_other = (labels >= 0) & (labels != bank.labels[same_image]) & (labels != bank.first_labels[same_image])
    differs = (same_image >= 0) & is_other.any(axis=1)
    if differs.any():
        problem = "The bank has these images with other labels. Take their rows out, or first give them to `relabel`:"
        raise AttrbankError(listing(problem, [names[row] for row in np.flatnonzero(differs)]))


def _named_apart(new: Dataset, bank: BankReader) -> Dataset:
    """Name images from the bank's data folder if they lie in it, and else with their own folder's name in front."""
    root, home = new.root.resolve(), Path(bank.result.manifest.locations.get("data", new.root.resolve().parent))
    base = home if root.is_relative_to(home) else root.parent
    return replace(new, root=base, images=[relative(root / name, base) for name in new.images])
