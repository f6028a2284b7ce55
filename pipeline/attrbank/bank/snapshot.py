"""Writing a snapshot from another bank of the same features. Unchanged files are shared by hard link."""

from pathlib import Path

import msgspec
import numpy as np

from attrbank.bank.builder import FeatureRows
from attrbank.bank.format import ADDED_STEP, META_KEY, PLAIN_STEP, SPARE, BankMeta, SideRows
from attrbank.bank.plan import label_statistics
from attrbank.bank.reader import BankReader
from attrbank.bank.writer import ArrayWriter
from attrbank.core.labels import SIDES, UNKNOWN
from attrbank.store.result import FileEntry

PLACES = {0: SIDES[0], 1: SIDES[1], UNKNOWN: SPARE}  # by label


class SnapshotWriter(ArrayWriter):
    def __init__(self, start: BankReader, folder: Path) -> None:
        super().__init__(folder)
        self.start = start
        self.dropped: set[str] = set()  # arrays of which no file of `start`'s stays

    def compresses(self, name: str) -> bool:
        """An array that grows shares its first chunks with `start`, so the two must be stored alike."""
        return self.start.array(name if self.start.has(name) else "images/labels").is_compressed

    def replace(self, name: str, values: np.ndarray) -> None:
        """Write an array anew, in the type that `start` has it in."""
        self.dropped.add(name)
        self.array(name, values.astype(self.start.array(name).dtype) if self.start.has(name) else values)

    def append(self, name: str, values: np.ndarray) -> None:
        """Add rows to an array. Only its last chunk is read, so the cost is that of the new rows."""
        if not len(values):
            return
        if not self.start.has(name):
            return self.replace(name, values)
        stored = self.start.array(name)
        if len(stored) <= stored.chunk_rows:  # whose length may be tiny
            return self.replace(name, np.concatenate([stored.read(), values]))
        whole = len(stored) // stored.chunk_rows
        kept = whole * stored.chunk_rows
        tail = np.concatenate([stored.take(np.arange(kept, len(stored))), values])
        shape = (kept + len(tail), *stored.shape[1:])
        self.rows(
            name, shape, stored.dtype, lambda part: tail[part.start - kept : part.stop - kept], stored.chunk_rows, whole
        )

    def restate_stage1(self, labels: np.ndarray, split: np.ndarray, logits: np.ndarray) -> None:
        for name, values in label_statistics(labels, split, logits).items():
            self.replace(name, values)

    def finish(self, meta: BankMeta) -> dict[str, FileEntry]:
        """Write the metadata, bring in `start`'s other files, and return the entries of all files."""
        self.group("", {META_KEY: msgspec.to_builtins(meta)})
        for name, entry in self.start.result.manifest.files.items():
            array = name.removesuffix("/zarr.json").partition("/c/")[0]
            if array not in self.dropped and not (self.folder / name).exists():
                self.start.result.share(name, self.path(name))
                self.files[name] = entry
        return self.files


def move_rows(
    writer: SnapshotWriter, attribute: int, labels: np.ndarray
) -> tuple[tuple[SideRows, SideRows], np.ndarray]:
    """Put each row on the side of its image's entry in `labels`. Return the sides' counts and the images with rows."""
    bank, group = writer.start, f"attributes/{attribute}"
    names = [f"{group}/{place}" for place in PLACES.values() if bank.has(f"{group}/{place}")]
    rows = FeatureRows(
        *(np.concatenate([bank.array(name + ending).read() for name in names]) for ending in ("", "_image", "_step"))
    )
    # Augmented rows remember their first order, so that changing a label back restores the bank exactly.
    is_augmented, order_name = rows.steps >= 0, f"{group}/first_order"
    first_order = rows.images.copy()
    first_order[is_augmented] = bank.array(order_name).read() if bank.has(order_name) else np.arange(is_augmented.sum())
    order = np.lexsort((first_order, rows.steps, rows.steps == ADDED_STEP))
    by_label = {label: order[labels[rows.images[order]] == label] for label in PLACES}
    counts = {label: write_side(writer, attribute, label, rows.take(chosen)) for label, chosen in by_label.items()}
    stored = np.concatenate(list(by_label.values()))
    new_order = first_order[stored[is_augmented[stored]]]
    writer.dropped.add(order_name)
    if not np.array_equal(new_order, np.arange(len(new_order))):
        writer.replace(order_name, new_order)
    return (counts[0], counts[1]), np.unique(rows.images)


def write_side(writer: SnapshotWriter, attribute: int, label: int, rows: FeatureRows) -> SideRows:
    """Replace the rows of one label, and return their counts."""
    for name, values in _arrays(attribute, label, rows).items():
        if label == UNKNOWN and not len(values):
            writer.dropped.add(name)
        else:
            writer.replace(name, values)
    return _counts(rows)


def append_rows(
    writer: SnapshotWriter, attribute: int, codes: np.ndarray, images: np.ndarray, labels: np.ndarray
) -> tuple[SideRows, SideRows]:
    """Add un-augmented rows of new training images, with a label for each, and return the sides' counts."""
    meta = writer.start.meta
    rows = FeatureRows(codes, images, np.full(len(images), ADDED_STEP if meta.has_augmented else PLAIN_STEP))
    for label in (0, 1) if meta.shared_features else PLACES:  # shared features can give a row at any time
        for name, values in _arrays(attribute, label, rows.take(labels == label)).items():
            writer.append(name, values)

    def grown(label: int) -> SideRows:
        old, new = meta.rows[attribute][label], _counts(rows.take(labels == label))
        return SideRows(old.plain + new.plain, old.augmented, old.added + new.added)

    return grown(0), grown(1)


def _arrays(attribute: int, label: int, rows: FeatureRows) -> dict[str, np.ndarray]:
    name = f"attributes/{attribute}/{PLACES[label]}"
    return {
        name: rows.codes,
        f"{name}_image": rows.images.astype(np.int32),
        f"{name}_step": rows.steps.astype(np.int16),
    }


def _counts(rows: FeatureRows) -> SideRows:
    steps = rows.steps
    return SideRows(*(int(mask.sum()) for mask in (steps == PLAIN_STEP, steps >= 0, steps == ADDED_STEP)))
