"""A bank with other labels. It needs no backbone and no images."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.answers.labels import Labels
from attrbank.bank.builder import FeatureRows
from attrbank.bank.format import PLAIN_STEP, SideRows
from attrbank.bank.plan import plain_images
from attrbank.bank.reader import BankReader
from attrbank.bank.snapshot import SnapshotWriter, move_rows, write_side
from attrbank.core.labels import EXCLUDED, TRAIN, has_label
from attrbank.core.messages import log
from attrbank.execution.workers import usable_cores
from attrbank.extraction.sources import probe_arrays
from attrbank.settings.schema import Stage2Settings
from attrbank.settings.values import to_settings
from attrbank.store.result import FileEntry


def write_relabelled(
    folder: Path, bank: BankReader, answered: Labels, weights: np.ndarray, names: list[str]
) -> dict[str, FileEntry]:
    """Write `bank` with these labels, weights and names to `folder`, and return the entries of its files."""
    writer, labels, is_train = SnapshotWriter(bank, folder), answered.standing, bank.split == TRAIN
    touched = np.flatnonzero((labels != bank.labels)[is_train].any(axis=0)).tolist()
    settings = to_settings(bank.result.manifest.settings).stage2
    features = bank.common_features().read() if bank.meta.shared_features and touched else None

    def rewrite(attribute: int) -> tuple[tuple[SideRows, SideRows], int]:
        """The sides' counts, and how many images that now have a label have no row."""
        if features is not None:
            return _draw_sides(writer, attribute, features, labels, settings), 0
        counts, with_rows = move_rows(writer, attribute, labels[:, attribute])
        newly_known = np.flatnonzero(is_train & (bank.labels[:, attribute] < 0) & (labels[:, attribute] >= 0))
        return counts, len(np.setdiff1d(newly_known, with_rows))

    rows, rowless = list(bank.meta.rows), 0
    with ThreadPoolExecutor(usable_cores()) as pool:
        for attribute, (counts, lacking) in zip(touched, pool.map(rewrite, touched), strict=True):
            rows[attribute] = counts
            rowless += lacking
    if rowless:
        log.warning(
            f"{rowless:,} labels are of images for which the bank has no rows. A memory head "
            "and `audit` use them, but a linear refit will only with a higher stage2.max_plain_rows."
        )
    logits = bank.stage1_logits if features is None else probe_again(writer, features, labels, bank.split)
    writer.replace("images/labels", labels)
    writer.restate_stage1(labels, bank.split, logits)
    if bank.names is not None and names != bank.names.tolist():
        writer.replace("images/name", np.array(names, object))
    is_changed = bank.first_labels != labels
    lists = {
        "changes": np.column_stack([np.argwhere(is_changed), bank.first_labels[is_changed]]),
        "untold": np.argwhere(answered.cannot_tell),
        "confirmed": np.argwhere(answered.confirmed),
        "weighted": np.argwhere(weights != 1),
        "weights": weights[weights != 1],
    }
    for name, cells in lists.items():
        writer.dropped.add(name)
        if len(cells):
            writer.replace(name, cells.astype(np.float32 if name == "weights" else np.int32))
    return writer.finish(with_fields(bank.meta, rows=rows))


def _draw_sides(
    writer: SnapshotWriter, attribute: int, features: np.ndarray, labels: np.ndarray, settings: Stage2Settings
) -> tuple[SideRows, SideRows]:
    """From features that all attributes share, just as a fresh bank would have them."""
    bank, counts = writer.start, []
    for label, images in enumerate(plain_images(labels, bank.split, attribute, settings)):
        codes, _ = bank.quantiser(attribute).encode(features[images])
        counts.append(
            write_side(writer, attribute, label, FeatureRows(codes, images, np.full(len(images), PLAIN_STEP)))
        )
    return counts[0], counts[1]


def probe_again(writer: SnapshotWriter, features: np.ndarray, labels: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Refit the probe that stands as stage 1, and return its logits. A user's own logits stay."""
    bank = writer.start
    own = bank.stage1_logits if bank.stage1_weight is None else None
    # Unlabelled images that were added take no part, so it is all one whether they came before an answer.
    is_idle = (np.arange(len(split)) >= bank.first_added) & ~has_label(labels)
    seed = to_settings(bank.result.manifest.settings).stage2.seed
    arrays = probe_arrays(features.__getitem__, labels, np.where(is_idle, EXCLUDED, split), seed, own)
    del arrays["std"]  # no label has a part in it
    for name, values in arrays.items():
        writer.replace(f"stage1/{name}", values)
    return arrays["logits"]
