"""Copies of an image: the same bytes, or the same picture saved again, resized, brightened, nudged or mirrored."""

import hashlib
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image

from attrbank.data.dataset import Dataset, row_digests
from attrbank.data.images import UnreadableImage, resized
from attrbank.data.look_alikes import COLOUR_BINS, colour_histogram
from attrbank.execution.workers import usable_cores
from attrbank.store.known_images import KnownImages

THUMBNAIL = (16, 8)
HASH_BYTES = 64
NEAR_BITS = 36  # of 512, which is a correlation of about 0.975; no two of PETA's people come as close
LEAST_CONTRAST = 1.0  # in grey levels; a flatter thumbnail says nothing about its image
NEIGHBOURS = 8
# More images than both of these are no copies of one picture: they only have one look, as drawings do.
MOST_COPIES, MOST_COPIES_SHARE = 30, 0.1


def with_hashes(
    dataset: Dataset, known: KnownImages | None = None, with_colours: bool = False
) -> tuple[Dataset, list[bytes]]:
    """Add the perceptual hashes, and return too a digest for each row's file: of its name if it cannot be read.

    Images that are `known` are not decoded again.
    """
    digests = dataset.digests or dataset.read_files(usable_cores())[0]
    stand_ins = [digest or name_digest(name) for digest, name in zip(digests, dataset.images, strict=True)]
    measures = {"hashes": perceptual_hash} | ({"colours": colour_histogram} if with_colours else {})
    shapes = {"hashes": (2, HASH_BYTES), "colours": (COLOUR_BINS,)}
    arrays = {name: np.zeros((len(dataset), *shapes[name]), np.uint8) for name in measures}
    is_new = np.array(list(map(bool, digests)), bool)
    if known is not None and all(getattr(known, name) is not None for name in arrays):
        places = first_places(known.digests, row_digests(stand_ins, dataset.boxes))
        for name, values in arrays.items():
            values[places >= 0] = getattr(known, name)[places[places >= 0]]
        is_new &= places < 0
    rows = sorted(np.flatnonzero(is_new).tolist(), key=dataset.images.__getitem__)

    def measured(image: Image.Image) -> dict[str, np.ndarray]:
        return {name: measure(image) for name, measure in measures.items()}

    for row, found in dataset.map_images(measured, rows, "Looking for copies"):
        if not isinstance(found, UnreadableImage):  # whoever needs its pixels reports that
            for name, values in found.items():
                arrays[name][row] = values
    digests = digests if all(digests) else []
    return replace(dataset, hashes=arrays["hashes"], colours=arrays.get("colours"), digests=digests), stand_ins


def name_digest(name: str) -> bytes:
    """Return the digest that stands in for a file known only by its name."""
    return hashlib.sha256(name.encode(errors="surrogatepass")).digest()


def copy_groups(digests: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return a number for each image, equal for copies of one picture."""
    return linked(numbered(digests.tolist()), without_styles(_near_groups(hashes)))


def originals(names: Iterable[str]) -> np.ndarray:
    """Number the pictures of which Roboflow made turned or tinted copies, which it names NAME.rf.HASH.jpg."""
    files = (name.rpartition("/")[2].partition(".rf.") for name in names)
    return numbered(stem if is_copy else "" for stem, is_copy, _ in files)


def without_styles(groups: np.ndarray) -> np.ndarray:
    """Return these groups of near-copies, with -1 for the rows of a group that is too large to be one."""
    sizes = np.bincount(groups)[groups]
    return np.where(sizes > max(MOST_COPIES, MOST_COPIES_SHARE * len(groups)), -1, groups)


def numbered(keys: Iterable[Hashable]) -> np.ndarray:
    """Return equal numbers for equal keys, in order of appearance, and -1 for an empty text."""
    numbers: dict[Hashable, int] = {"": -1}
    return np.array([numbers.setdefault(key, len(numbers) - 1) for key in keys], np.int64)


def first_places(known: np.ndarray, sought: np.ndarray) -> np.ndarray:
    """Return the first index in `known` of each of `sought`, or -1."""
    if not len(known):
        return np.full(len(sought), -1)
    values, first = np.unique(known, return_index=True)
    places = np.searchsorted(values, sought).clip(max=len(values) - 1)
    return np.where(values[places] == sought, first[places], -1)


def linked(*groupings: np.ndarray) -> np.ndarray:
    """Return a number for each row, equal for rows that a chain of groupings joins. Negative numbers join none."""
    pairs = []
    for groups in groupings:
        rows = np.flatnonzero(groups >= 0)
        _, first, inverse = np.unique(groups[rows], return_index=True, return_inverse=True)
        pairs.append(np.stack([rows, rows[first][inverse]]))
    return _components(np.hstack(pairs), len(groupings[0]))


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Number the connected components in order of appearance. Importing SciPy's would double a short command's time."""
    roots = np.arange(count)
    while not np.array_equal(*(ends := roots[pairs])):
        np.minimum.at(roots, ends.max(axis=0), ends.min(axis=0))
        while not np.array_equal(roots, roots[roots]):
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


@cache
def _planes() -> np.ndarray:
    """Random signs that no version of NumPy can change, since hashes are stored."""
    size = THUMBNAIL[0] * THUMBNAIL[1] * 3
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"attrbank").digest(size * HASH_BYTES), np.uint8))
    return 2.0 * bits.reshape(size, -1) - 1


def perceptual_hash(image: Image.Image) -> np.ndarray:
    """Hash an image and its mirror image by the signs of random projections (Charikar, 2002). Zeros if it is flat."""
    thumbnail = resized(image, *THUMBNAIL)
    centred = thumbnail - thumbnail.mean(axis=(0, 1))
    if centred.std() < LEAST_CONTRAST:
        return np.zeros((2, HASH_BYTES), np.uint8)
    return np.packbits(np.stack([centred, centred[:, ::-1]]).reshape(2, -1) @ _planes() > 0, axis=1)


def _near_groups(hashes: np.ndarray) -> np.ndarray:
    """Each hash is compared with its neighbours in many orders, so that the cost grows in step with their number."""
    rows = np.flatnonzero(hashes.any(axis=(1, 2)))
    whole = np.ascontiguousarray(hashes[rows]).view(f"V{HASH_BYTES}").ravel()
    distinct, places = np.unique(whole, return_inverse=True)
    values = distinct.view(np.uint8).reshape(-1, HASH_BYTES)
    pairs = [places.reshape(-1, 2).T]  # an image and its mirror image
    for start in range(0, HASH_BYTES, 2):
        keys = np.ascontiguousarray(values[:, np.arange(start, start + 8) % HASH_BYTES]).view(">u8").ravel()
        order = np.argsort(keys, kind="stable")
        words = np.ascontiguousarray(values[order].view(np.uint64).T)
        for step in range(1, NEIGHBOURS + 1):
            distances = np.bitwise_count(words[:, step:] ^ words[:, :-step]).sum(axis=0, dtype=np.uint16)
            near = np.flatnonzero(distances <= NEAR_BITS)
            pairs.append(np.stack([order[near], order[near + step]]))
    groups = np.arange(len(hashes))
    if len(rows):
        groups[rows] = len(hashes) + _components(np.hstack(pairs), len(values))[places[::2]]
    return groups
