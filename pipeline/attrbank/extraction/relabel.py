"""A bank with other labels. It needs no backbone and no images."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.builder import Rows
from attrbank.bank.child import ChildBank, move_rows, write_side
from attrbank.bank.format import PLAIN_STEP, SideRows
from attrbank.bank.plan import plain_images
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.core.messages import log
from attrbank.curation.reviewed import Reviewed
from attrbank.execution.workers import usable_cores
from attrbank.extraction.sources import probe_arrays
from attrbank.settings.schema import Stage2Settings
from attrbank.settings.values import to_settings
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry


def write_relabelled(
    folder: Path, bank: BankReader, labels: np.ndarray, reviewed: Reviewed, known: KnownImages | None
) -> dict[str, FileEntry]:
    """Write `bank` with these labels to `folder`, and return the entries of its files."""
    child, is_train = ChildBank(bank, folder), bank.split == TRAIN
    touched = np.flatnonzero((labels != bank.labels)[is_train].any(axis=0)).tolist()
    settings = to_settings(bank.result.manifest.settings).stage2
    features = bank.common_features().read() if bank.meta.shared_features and touched else None

    def rewrite(attribute: int) -> tuple[tuple[SideRows, SideRows], int]:
        """The sides' counts, and how many images that now have a label have no row."""
        if features is not None:
            return _draw_sides(child, attribute, features, labels, settings), 0
        counts, with_rows = move_rows(child, attribute, labels[:, attribute])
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
            "and `audit` use them, but a linear refit will only once the stages have run on the corrected table."
        )
    logits = bank.stage1_logits if features is None else _probe_again(child, features, labels, settings)
    child.replace("images/labels", labels)
    child.restate_stage1(labels, bank.split, logits)
    _record_changes(child, labels)
    for name, places in reviewed.arrays().items():
        child.dropped.add(name)
        if len(places):
            child.replace(name, places.astype(np.int32))
    return child.finish(with_fields(bank.meta, rows=rows), known)


def _draw_sides(
    child: ChildBank, attribute: int, features: np.ndarray, labels: np.ndarray, settings: Stage2Settings
) -> tuple[SideRows, SideRows]:
    """From features that all attributes share, just as a fresh bank would have them."""
    bank, counts = child.parent, []
    for label, images in enumerate(plain_images(labels, bank.split, attribute, settings)):
        codes, _ = bank.quantiser(attribute).encode(features[images])
        counts.append(write_side(child, attribute, label, Rows(codes, images, np.full(len(images), PLAIN_STEP))))
    return counts[0], counts[1]


def _probe_again(child: ChildBank, features: np.ndarray, labels: np.ndarray, settings: Stage2Settings) -> np.ndarray:
    """Refit the probe that stands as stage 1, and return its logits. A user's own logits stay."""
    bank = child.parent
    own = bank.stage1_logits if bank.stage1_weight is None else None
    arrays = probe_arrays(features.__getitem__, labels, bank.split, settings.seed, own)
    del arrays["std"]  # which no label has a part in
    for name, values in arrays.items():
        child.replace(f"stage1/{name}", values)
    return arrays["logits"]


def _record_changes(child: ChildBank, labels: np.ndarray) -> None:
    """Keep the first value of each label that now differs from it."""
    first = child.parent.first_labels
    differs = first != labels
    child.dropped.add("changes")
    if differs.any():
        child.replace("changes", np.column_stack([np.argwhere(differs), first[differs]]).astype(np.int32))
