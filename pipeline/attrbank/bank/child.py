"""A bank made from another. Files that stay the same are shared by hard link, and are never written to."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numcodecs import VLenUTF8, Zstd

from attrbank.bank.format import (
    ADDED_STEP,
    COMPRESSION,
    META_KEY,
    PLAIN_STEP,
    SPARE,
    BankMeta,
    SideRows,
    chunk_length,
    chunk_name,
)
from attrbank.bank.plan import label_statistics
from attrbank.bank.reader import BankReader
from attrbank.core.labels import SIDES, UNKNOWN
from attrbank.core.text import is_url
from attrbank.store.known_images import KnownImages
from attrbank.store.manifest import IMAGE_DIGESTS, FileEntry

PLACES = {0: SIDES[0], 1: SIDES[1], UNKNOWN: SPARE}  # by label


class ChildBank:
    """Chunks are written here and not by Zarr, which takes several times as long. A test holds the bytes equal."""

    def __init__(self, parent: BankReader, folder: Path) -> None:
        self.parent, self.folder = parent, folder
        self.files: dict[str, FileEntry] = {}
        self.replaced: set[str] = set()  # arrays of which no file of the parent's stays

    def replace(self, name: str, values: np.ndarray, like: str | None = None) -> None:
        """`like` is an array of the parent with the same type, where it has none of this name."""
        self.drop(name)
        self._write_array(name, like or name, values, values.shape, chunk_length(values.shape, values.dtype), 0)

    def drop(self, name: str) -> None:
        self.replaced.add(name)

    def append(self, name: str, values: np.ndarray, like: str | None = None) -> None:
        """Only the last chunk is read, so the cost is that of the new rows."""
        if not len(values):
            return
        if not self.parent.has(name):
            return self.replace(name, values, like)
        stored = self.parent.array(name)
        values = values.astype(stored.dtype)
        if len(stored) <= stored.chunk_rows:  # whose length may be tiny
            return self.replace(name, np.concatenate([stored.read(), values]))
        whole = len(stored) // stored.chunk_rows
        tail = stored.take(np.arange(whole * stored.chunk_rows, len(stored)))
        shape = (len(stored) + len(values), *stored.shape[1:])
        self._write_array(name, name, np.concatenate([tail, values]), shape, stored.chunk_rows, whole)

    def restate_stage1(self, labels: np.ndarray, split: np.ndarray, logits: np.ndarray) -> None:
        for name, values in label_statistics(labels, split, logits).items():
            self.replace(name, values)

    def finish(self, meta: BankMeta, known: KnownImages | None) -> dict[str, FileEntry]:
        """Write the metadata and bring in the parent's other files. Gives the entries of the files."""
        root = json.loads(self.parent.result.read("zarr.json"))
        root["attributes"][META_KEY] = msgspec.to_builtins(meta)
        self._write("zarr.json", json.dumps(root, indent=2).encode())
        if known:
            known.write(self.folder)
        for name, entry in self.parent.result.manifest.files.items():
            array = name.removesuffix("/zarr.json").partition("/c/")[0]
            if name not in self.files and array not in self.replaced and name != IMAGE_DIGESTS:
                self._share(name, entry)
        return self.files

    def _write_array(
        self, name: str, like: str, rows: np.ndarray, shape: tuple[int, ...], length: int, first: int
    ) -> None:
        """`rows` fill the chunks from number `first` on."""
        meta = json.loads(self.parent.result.read(f"{like}/zarr.json"))
        meta["shape"] = shape
        meta["chunk_grid"]["configuration"]["chunk_shape"] = (length, *shape[1:])
        self._write(f"{name}/zarr.json", json.dumps(meta, indent=2).encode())
        is_text = meta["data_type"] == "string"
        for number, start in enumerate(range(0, len(rows), length), first):
            chunk = np.full((length, *shape[1:]), "" if is_text else 0, object if is_text else meta["data_type"])
            chunk[: len(rows) - start] = rows[start : start + length]
            raw = VLenUTF8().encode(chunk) if is_text else chunk
            self._write(chunk_name(name, number, len(shape)), Zstd(COMPRESSION, checksum=True).encode(raw))

    def _write(self, name: str, content: bytes) -> None:
        self._path(name).write_bytes(content)
        self.files[name] = FileEntry(len(content), hashlib.sha256(content).hexdigest())

    def _share(self, name: str, entry: FileEntry) -> None:
        source = self.parent.result
        if not is_url(source.location):
            with suppress(OSError):  # another file system, or one without links
                os.link(source.checked_path(name), self._path(name))
                self.files[name] = entry
                return
        self._write(name, source.read(name))

    def _path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


@dataclass(frozen=True)
class SideContent:
    codes: np.ndarray
    images: np.ndarray
    steps: np.ndarray

    def take(self, rows: np.ndarray) -> "SideContent":
        return SideContent(self.codes[rows], self.images[rows], self.steps[rows])

    def counts(self) -> SideRows:
        return SideRows(
            *(int(mask.sum()) for mask in (self.steps == PLAIN_STEP, self.steps >= 0, self.steps == ADDED_STEP))
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """By the ending of each one's name."""
        return {"": self.codes, "_image": self.images, "_step": self.steps}


def move_rows(child: ChildBank, attribute: int, labels: np.ndarray) -> tuple[tuple[SideRows, SideRows], np.ndarray]:
    """Put each row on the side of its image's entry in `labels`. Gives the sides' counts, and the images with rows."""
    bank, group = child.parent, f"attributes/{attribute}"
    names = [f"{group}/{place}" for place in PLACES.values() if bank.has(f"{group}/{place}")]
    rows = SideContent(
        *(np.concatenate([bank.array(name + ending).read() for name in names]) for ending in ("", "_image", "_step"))
    )
    # Augmented rows remember their first order, so that changing a label back restores the bank exactly.
    is_augmented, order_name = rows.steps >= 0, f"{group}/first_order"
    first_order = rows.images.copy()
    first_order[is_augmented] = bank.array(order_name).read() if bank.has(order_name) else np.arange(is_augmented.sum())
    order = np.lexsort((first_order, rows.steps, rows.steps == ADDED_STEP))
    by_label = {label: order[labels[rows.images[order]] == label] for label in PLACES}
    counts = {label: write_side(child, attribute, label, rows.take(chosen)) for label, chosen in by_label.items()}
    stored = np.concatenate(list(by_label.values()))
    new_order = first_order[stored[is_augmented[stored]]]
    child.drop(order_name)
    if not np.array_equal(new_order, np.arange(len(new_order))):
        child.replace(order_name, new_order, like=f"{group}/positive_image")
    return (counts[0], counts[1]), np.unique(rows.images)


def write_side(child: ChildBank, attribute: int, label: int, content: SideContent) -> SideRows:
    for ending, values in content.arrays().items():
        name, like = _array_names(attribute, label, ending)
        if label == UNKNOWN and not len(values):
            child.drop(name)
        else:
            child.replace(name, values, like)
    return content.counts()


def append_rows(
    child: ChildBank, attribute: int, codes: np.ndarray, images: np.ndarray, labels: np.ndarray
) -> tuple[SideRows, SideRows]:
    """Add un-augmented rows of new training images, with a label for each. Gives the sides' counts."""
    meta = child.parent.meta
    step = ADDED_STEP if meta.has_augmented else PLAIN_STEP
    rows = SideContent(codes, images, np.full(len(images), step))
    for label in (0, 1) if meta.shared_features else PLACES:  # shared features can give a row at any time
        for ending, values in rows.take(labels == label).arrays().items():
            name, like = _array_names(attribute, label, ending)
            child.append(name, values, like)

    def grown(label: int) -> SideRows:
        old, new = meta.rows[attribute][label], rows.take(labels == label).counts()
        return SideRows(old.plain + new.plain, old.augmented, old.added + new.added)

    return grown(0), grown(1)


def _array_names(attribute: int, label: int, ending: str) -> tuple[str, str]:
    """An array's name, and that of one with its type that every bank has."""
    return f"attributes/{attribute}/{PLACES[label]}{ending}", f"attributes/{attribute}/positive{ending}"
