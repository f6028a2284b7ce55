"""The one type that every reader returns, and its images as digests."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from attrbank.core.cuts import Cut
from attrbank.core.labels import SPLITS, TRAIN, UNKNOWN, VAL, frame_weights, numbered_identities, restricted
from attrbank.core.messages import AttrbankError, listing
from attrbank.data.images import UnreadableImage, cropped, open_rgb
from attrbank.execution.progress import Progress
from attrbank.execution.workers import threaded_map, usable_cores
from attrbank.store.files import file_digest, json_digest, leaves_folder
from attrbank.store.known_images import KnownImages

R = TypeVar("R")
BLOCK = 128  # rows that one thread reads at a time
DERIVED = ("hashes", "colours", "drawn")  # arrays that follow from the images and splits


@dataclass(frozen=True)
class ColumnRole:
    """What a column of a user's table was taken for, and why."""

    name: str
    role: str  # image, box, split, identity, class, attribute, metadata or ignored
    reason: str


@dataclass(frozen=True)
class Dataset:
    """N images with C attributes."""

    root: Path
    images: list[str]  # relative to root, with forward slashes
    labels: np.ndarray  # int8 (N, C): 1, 0 or UNKNOWN
    attributes: list[str]
    split: np.ndarray | None = None  # int8 (N,): an index into SPLIT_LABELS, or UNUSED; None until splits are made
    groups: dict[str, list[str]] = field(default_factory=dict)
    exclusive: list[str] = field(default_factory=list)  # the groups in which exactly one attribute holds
    identities: np.ndarray | None = None  # (N,), equal for images of one person; negative for no known person
    classes: np.ndarray | None = None  # (N,)
    boxes: np.ndarray | None = None  # float32 (N, 4): left, top, right and bottom of the object to crop
    parts: np.ndarray | None = None  # float32 (N, P, 2): x and y as shares of the box; NaN if not visible
    part_names: list[str] = field(default_factory=list)
    metadata: dict[str, np.ndarray] = field(default_factory=dict)  # by column, texts (N,) of dtype object
    people: list[str] = field(default_factory=list)  # the name of each image's identity, where they have names
    sources: list[str] = field(default_factory=list)  # the source set of each image, where there are several
    benchmark: list[str] | None = None  # the attributes of published metrics, in their order
    split_is_drawn: bool = False  # the labels came with no splits
    val_is_drawn: bool = False  # or with no validation split
    label_files: list[Path] = field(default_factory=list)
    columns: list[ColumnRole] = field(default_factory=list)  # empty for a format that fixes them
    first_split: np.ndarray | None = None  # `split` before data.train_on gave validation to train
    tracks: list[str] = field(default_factory=list)  # the name of each image's track, where a tracker gave them
    videos: list[str] = field(default_factory=list)  # the video that each image is from, where that is known
    frames: list[int] = field(default_factory=list)  # and its frame there
    digests: list[bytes] = field(default_factory=list)  # of each image's file, once they have been read
    hashes: np.ndarray | None = None  # uint8 (N, 2, HASH_BYTES): perceptual, of each image and its mirror image
    colours: np.ndarray | None = None  # uint8 (N, COLOUR_BINS), where look-alikes must stand in for people
    drawn: np.ndarray | None = None  # int8 (N,): the split that attrbank drew for each image and must keep, or UNUSED
    cuts: list[Cut] = field(default_factory=list)  # where each crop of a video was cut

    def __len__(self) -> int:
        return len(self.images)

    def path(self, index: int) -> Path:
        return self.root / self.images[index]

    def image(self, index: int, open_frame: Callable[[Path], Image.Image] = open_rgb) -> Image.Image:
        """Return the image, or its box, as the network is shown it. Raises UnreadableImage."""
        frame = open_frame(self.path(index))
        return frame if self.boxes is None or np.isnan(self.boxes[index]).any() else cropped(frame, self.boxes[index])

    def map_images(
        self, work: Callable[[Image.Image], R], rows: Sequence[int], description: str
    ) -> Iterator[tuple[int, R | UnreadableImage]]:
        """Apply `work` to the images of `rows` on threads. Yield each row in order, with its result or its error."""

        def run(start: int) -> list[tuple[int, R | UnreadableImage]]:
            block, results = rows[start : start + BLOCK], dict[int, R | UnreadableImage]()
            open_frame = lru_cache(1)(open_rgb)  # so that a frame with many boxes is decoded once
            for row in sorted(block, key=self.images.__getitem__):
                try:
                    results[row] = work(self.image(row, open_frame))
                except UnreadableImage as error:
                    results[row] = UnreadableImage(str(error))  # without the traceback, which holds the frame
            return [(row, results[row]) for row in block]

        with Progress(description, len(rows), "images") as bar:
            for results in threaded_map(run, range(0, len(rows), BLOCK), usable_cores()):
                yield from results
                bar.update(len(results))

    def read_files(self, threads: int = 0) -> tuple[list[bytes], list[str]]:
        """Return the SHA-256 of each row's file, which is empty if that cannot be opened, and the reasons for those."""
        digests, problems = dict.fromkeys(self.images, b""), []
        names, root = list(digests), os.fspath(self.root)

        def read(block: list[str]) -> int:
            for name in block:
                try:
                    with open(os.path.join(root, name), "rb", buffering=0) as file:  # noqa: PTH118, PTH123
                        digests[name] = hashlib.sha256(file.read()).digest()  # pathlib would take as long again
                except (OSError, ValueError) as error:
                    problems.append(f"{self.root / name}: {getattr(error, 'strerror', error)}")
            return len(block)

        with Progress("Checking images", len(names), "images") as bar:
            for count in threaded_map(read, (names[at : at + BLOCK] for at in range(0, len(names), BLOCK)), threads):
                bar.update(count)
        return [digests[name] for name in self.images], problems

    def indices(self, split: str) -> np.ndarray:
        """Return the rows of a split."""
        return np.flatnonzero(self.split == SPLITS.index(split))

    def frame_weights(self, rows: np.ndarray, discount: float) -> np.ndarray:
        """Return how much each of these rows counts, where a person has several of them."""
        return frame_weights(None if self.identities is None else self.identities[rows], len(rows), discount)

    def take_images(self, indices: np.ndarray) -> "Dataset":
        """Return a data set of these rows."""
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        metadata = {name: texts[indices] for name, texts in self.metadata.items()}
        texts = {
            name: [values[index] for index in indices.tolist()]
            for name in ("images", "people", "sources", "tracks", "videos", "frames", "digests", "cuts")
            if (values := getattr(self, name))
        }
        return replace(self, metadata=metadata, **arrays, **texts)  # type: ignore[arg-type]

    def with_unlabelled(self, images: list[str]) -> "Dataset":
        """Return it with a row for each of these images, of which nothing else is known. Any split is train."""
        count = len(images)

        def padded(values: np.ndarray | None, blank: object) -> Any:
            return (
                None
                if values is None
                else np.concatenate([values, np.full((count, *values.shape[1:]), blank, values.dtype)])
            )

        texts = {
            name: values + [""] * count
            for name in ("people", "sources", "tracks", "videos")
            if (values := getattr(self, name))
        }
        return replace(
            self,
            images=self.images + images,
            labels=padded(self.labels, UNKNOWN),
            split=padded(self.split, TRAIN),
            identities=None if self.identities is None else padded(numbered_identities(self.identities), -1),
            classes=padded(self.classes, -1),
            boxes=padded(self.boxes, np.nan),
            metadata={name: padded(values, "") for name, values in self.metadata.items()},
            frames=self.frames and self.frames + [0] * count,
            digests=[],
            **texts,
        )

    def take_attributes(self, names: list[str]) -> "Dataset":
        """Return a data set of these attributes, in this order."""
        column = {name: index for index, name in enumerate(self.attributes)}
        groups, exclusive = restricted(self.groups, self.exclusive, names)
        labels = self.labels[:, [column[name] for name in names]]
        return replace(self, labels=labels, attributes=names, groups=groups, exclusive=exclusive)

    def with_validation_in_train(self) -> "Dataset":
        if not len(self.indices("val")):
            raise AttrbankError("data.train_on is train+val, but there are no validation images. Leave it out.")
        assert self.split is not None
        return replace(self, split=np.where(self.split == VAL, TRAIN, self.split), first_split=self.split)

    @cached_property
    def first_round(self) -> "Dataset | None":
        """The same images with validation held out, where it has been given to train."""
        return None if self.first_split is None else replace(self, split=self.first_split, first_split=None)

    @property
    def is_bare(self) -> bool:
        """Whether it is images alone, with no file of labels."""
        return not self.label_files and not (self.labels >= 0).any()

    def has_any_image(self) -> bool:
        return any(self.path(index).exists() for index in range(len(self)))

    @cached_property
    def file_digests(self) -> list[bytes]:
        """The SHA-256 of each image's file."""
        digests, problems = (self.digests, []) if self.digests else self.read_files()
        if problems:
            heading = f"{len(problems):,} of {len(set(self.images)):,} images cannot be opened:"
            raise AttrbankError(listing(heading, problems))
        return digests

    @property
    def image_digest(self) -> str:
        """A digest of the images' bytes, in order."""
        return hashlib.sha256(b"".join(self.file_digests)).hexdigest()

    def row_digests(self) -> np.ndarray:
        """Return a uint64 for each row, which identifies its image and box under any name."""
        return row_digests(self.file_digests, self.boxes)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that training and scoring depend on, but not of where it lies."""
        return self.digest_with(self.image_digest)

    def digest_with(self, content_digest: str) -> str:
        """Return the fingerprint, with `content_digest` in place of the digest of the images."""
        arrays = {
            name: hashlib.sha256(value.tobytes()).hexdigest()
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray) and name not in DERIVED
        }
        arrays |= {f"metadata/{name}": json_digest(texts.tolist()) for name, texts in self.metadata.items()}
        return json_digest([content_digest, self.attributes, self.groups, self.exclusive, arrays])

    def label_file_digests(self) -> dict[str, str]:
        """Return each label file's digest by its path within the data folder, or by its name if it lies outside."""
        digests = {}
        for file in filter(Path.is_file, self.label_files):  # and not a folder with a file for each image
            place = os.path.relpath(file, self.root)
            digests[file.name if leaves_folder(place) else Path(place).as_posix()] = file_digest(file)
        return digests


def row_digests(file_digests: list[bytes], boxes: np.ndarray | None) -> np.ndarray:
    """Return a uint64 for each of these files, or for the box in it."""
    digests = file_digests
    if boxes is not None:
        digests = [
            digest if np.isnan(box).any() else hashlib.sha256(digest + box.astype("<f4").tobytes()).digest()
            for digest, box in zip(digests, boxes, strict=True)
        ]
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


def digest_images(dataset: Dataset) -> KnownImages:
    """Return the digests by which a result recognises this data set's images later."""
    assert dataset.split is not None
    return KnownImages(
        digests=dataset.row_digests(),
        split=dataset.split,
        people=people_digests(dataset.people) if dataset.people else None,
        videos=people_digests(dataset.videos) if dataset.videos else None,
        files=None if dataset.boxes is None else row_digests(dataset.file_digests, None),
        hashes=dataset.hashes,
        colours=dataset.colours,
        boxes=dataset.boxes,
    )


def people_digests(names: Iterable[str]) -> np.ndarray:
    """Return a uint64 for each identity's name, and 0 for an empty one."""
    digests = (hashlib.sha256(name.encode()).digest()[:8] if name else bytes(8) for name in names)
    return np.frombuffer(b"".join(digests), "<u8")
