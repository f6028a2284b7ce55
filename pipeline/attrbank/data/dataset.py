"""The one type that every reader returns."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.groups import restricted
from attrbank.core.labels import SPLITS
from attrbank.data.images import cropped, open_rgb
from attrbank.execution.progress import Progress
from attrbank.store.files import file_digest, json_digest


@dataclass(frozen=True)
class Dataset:
    """N images with C attributes."""

    root: Path
    images: list[str]  # relative to root, with forward slashes
    labels: np.ndarray  # int8 (N, C): 1, 0 or UNKNOWN
    attributes: list[str]
    split: np.ndarray | None = None  # int8 (N,): an index into SPLITS, or UNUSED; None until splits are made
    groups: dict[str, list[str]] = field(default_factory=dict)
    exclusive: list[str] = field(default_factory=list)  # the groups in which exactly one attribute holds
    identities: np.ndarray | None = None  # (N,), equal for images of one person; negative for no known person
    classes: np.ndarray | None = None  # (N,)
    boxes: np.ndarray | None = None  # float32 (N, 4): left, top, right and bottom of the object to crop
    parts: np.ndarray | None = None  # float32 (N, P, 2): x and y as shares of the box; NaN if not visible
    part_names: list[str] = field(default_factory=list)
    benchmark: list[str] | None = None  # the attributes of published figures, in their order
    split_is_drawn: bool = False  # the labels came with no splits
    label_files: list[Path] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.images)

    def path(self, index: int) -> Path:
        return self.root / self.images[index]

    def image(self, index: int) -> Image.Image:
        """What the network is shown: the image, or its box. Raises UnreadableImage."""
        image = open_rgb(self.path(index))
        return image if self.boxes is None or np.isnan(self.boxes[index]).any() else cropped(image, self.boxes[index])

    def indices(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.split == SPLITS.index(split))

    def take_images(self, indices: np.ndarray) -> "Dataset":
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, images=[self.images[index] for index in indices.tolist()], **arrays)

    def take_attributes(self, names: list[str]) -> "Dataset":
        column = {name: index for index, name in enumerate(self.attributes)}
        groups, exclusive = restricted(self.groups, self.exclusive, names)
        labels = self.labels[:, [column[name] for name in names]]
        return replace(self, labels=labels, attributes=names, groups=groups, exclusive=exclusive)

    @cached_property
    def image_digest(self) -> str:
        """A digest of the images' bytes, in order."""
        digest, problems = hashlib.sha256(), []
        with Progress("Checking images", len(self), "images") as bar:
            for index in range(len(self)):
                try:
                    digest.update(hashlib.sha256(self.path(index).read_bytes()).digest())
                except (OSError, ValueError) as error:
                    problems.append(f"{self.path(index)}: {getattr(error, 'strerror', error)}")
                bar.update()
        if problems:
            raise AttrbankError(listing(f"{len(problems):,} of {len(self):,} images cannot be opened:", problems))
        return digest.hexdigest()

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that training and scoring depend on, but not of where it lies."""
        return self.digest_with(self.image_digest)

    def digest_with(self, content_digest: str) -> str:
        arrays = {
            name: hashlib.sha256(value.tobytes()).hexdigest()
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return json_digest([content_digest, self.attributes, self.groups, self.exclusive, arrays])

    def label_file_digests(self) -> dict[str, str]:
        root = self.root.resolve()
        files = [file.resolve() for file in self.label_files]
        return {file.relative_to(root).as_posix(): file_digest(file) for file in files if file.is_relative_to(root)}
