"""Further unlabelled images for a student, less all that could show it a held-out person."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import copy_groups, with_hashes
from attrbank.data.dataset import Dataset, people_digests
from attrbank.data.paths import images_under
from attrbank.execution.workers import usable_cores
from attrbank.store.known_images import KnownImages


def read_further(folders: Sequence[Path], files: Sequence[Path] = ()) -> Dataset:
    """Return each distinct image among `files` and under these folders, in their digests' order, which is random."""
    paths = [os.fspath(file.absolute()) for file in files]
    for folder in folders:
        found = list(images_under(folder)) if folder.is_dir() else []
        if not found:
            raise AttrbankError(f"--images takes a folder of crops, and there are none in {folder} or below it.")
        paths += [os.fspath(path.absolute()) for path in found]
    images = Dataset(Path(), paths, np.empty((len(paths), 0), np.int8), [])
    digests, problems = images.read_files(usable_cores())
    if problems:
        raise AttrbankError(listing(f"{len(problems):,} images of --images cannot be opened:", problems))
    images = replace(images, digests=digests)
    return images.take_images(np.unique(images.row_digests(), return_index=True)[1])


def safe_to_learn(further: Dataset, known: KnownImages, data_name: str) -> Dataset:
    """Drop the images that `known` has, copies of its held-out ones, and any in a folder of a held-out person's name.

    `known` must have the hashes of its held-out images. Pictures that are blank or cannot be read are dropped too.
    """
    assert known.hashes is not None
    further, is_held_out = with_hashes(further, known)[0], known.split != TRAIN
    assert further.hashes is not None
    digests = further.row_digests()
    groups = copy_groups(
        np.concatenate([digests, known.digests[is_held_out]]),
        np.concatenate([further.hashes, known.hashes[is_held_out]]),
    )
    shows_held_out = np.isin(groups[: len(further)], groups[len(further) :])
    if known.files is not None:
        shows_held_out |= np.isin(digests, known.files[is_held_out])
    if known.people is not None:
        shows_held_out |= _is_in_folder_of(further.images, known.people[is_held_out], data_name)
    is_new = ~shows_held_out & ~np.isin(digests, known.digests)
    is_sound = further.hashes.any(axis=(1, 2))
    if shows_held_out.any():
        log.info(f"Leaving out {shows_held_out.sum():,} further images that show held-out people.")
    if unsound := [further.images[row] for row in np.flatnonzero(is_new & ~is_sound)]:
        log.warning(listing(f"Leaving out {len(unsound):,} images that are blank or cannot be read:", unsound))
    return further.take_images(np.flatnonzero(is_new & is_sound))


def _is_in_folder_of(paths: list[str], people: np.ndarray, data_name: str) -> np.ndarray:
    """A person's name may be any end of the folder's path, or a track of the data set's video."""

    def is_theirs(folder: Path) -> bool:
        names = ["/".join(folder.parts[start:]) for start in range(1, len(folder.parts))]
        return bool(np.isin(people_digests([*names, f"{data_name}/{folder.name}"]), people).any())

    folders = [Path(path).parent for path in paths]
    verdicts = {folder: is_theirs(folder) for folder in set(folders)}
    return np.array([verdicts[folder] for folder in folders], bool)
