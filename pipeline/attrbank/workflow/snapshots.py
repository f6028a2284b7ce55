"""Snapshots: a bank's features with the images, names and labels that stand now.

A snapshot's key follows from its base bank and from what it holds, and never from how it came about. It is written
from whichever snapshot of that base is nearest, which only saves work.
"""

import hashlib
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from attrbank.answers.labels import Labels
from attrbank.answers.questions import BlindQuestions
from attrbank.bank.additions import in_known_splits, measured_like, with_known_identities, without_known
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.dataset import Dataset
from attrbank.extraction.addition import write_with_added
from attrbank.extraction.relabel import write_relabelled
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import by_digest, obtain, snapshots_of
from attrbank.settings.values import to_flat, to_settings, within
from attrbank.store.files import json_digest
from attrbank.store.keys import snapshot_draft
from attrbank.store.known_images import KnownImages
from attrbank.store.result import FileEntry, Manifest, Result
from attrbank.workflow.methods.method import Job
from attrbank.workflow.stages import METHODS


def with_labels(request: Request, start: Result, labels: Labels, names: list[str] | None = None) -> tuple[Result, bool]:
    """Return the snapshot of `start` with these labels and names, and whether it was cached."""
    bank = BankReader(start)
    names = _names(bank) if names is None else names
    weights = weights_of(request, bank, labels)
    change = _labels_digest(labels.standing, labels.cannot_tell, labels.confirmed, weights, names)
    if change == _labels_digest(
        bank.labels, bank.cannot_tell(), bank.is_confirmed(), bank.label_weights(), _names(bank)
    ):
        return start, True

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        return write_relabelled(output, bank, labels, weights, names)

    return obtain(request, _draft(request, start, start.manifest.inputs.added, change), build)


def weights_of(request: Request, bank: BankReader, labels: Labels) -> np.ndarray:
    """Return the weights that these labels of a bank's images have in a score."""
    blind = BlindQuestions(request.answers, labels, bank.split == TEST)
    return blind.weights(bank.phrases is not None, (bank.labels, bank.label_weights()))


def with_images(request: Request, source: Result, known: KnownImages, later: list[Dataset]) -> tuple[Result, Result]:
    """Return a snapshot of `source` that has these batches of images too, and the cached bank that it grew from."""
    start, pending = _furthest(request, source, _each_once(known.digests, later))
    if pending:
        pictures = (KnownImages.read(start) or known).digests
        lacking = [new for batch in later if len(new := without_known(pictures, batch))]
        start, pending = _furthest(request, start, _each_once(pictures, _still_there(lacking)))
    bank = start
    for batch in pending:
        bank = with_batch(request, bank, KnownImages.read(bank) or known, batch)[0]
    return bank, start


def with_batch(request: Request, start: Result, known: KnownImages, batch: Dataset) -> tuple[Result, bool]:
    """Return the snapshot of `start` with these new images after its own, and whether it was cached."""
    bank, new = BankReader(start), measured_like(known, batch)
    new = with_known_identities(bank, known, new if new.split_is_drawn else in_known_splits(known, new))

    def build(output: Path, _scratch: Path) -> dict[str, FileEntry]:
        settings = to_settings(start.manifest.settings | within(to_flat(request.settings_over(start.manifest)), "run"))
        job = Job(replace(request, force=False), settings, new)
        rows = METHODS[settings.stage1.method].new_rows(job, _model_of(request, bank), bank)
        return write_with_added(output, bank, known, new, rows)

    labels, below = np.concatenate([bank.labels, new.labels]), ((0, len(new)), (0, 0))
    cannot_tell, confirmed = np.pad(bank.cannot_tell(), below), np.pad(bank.is_confirmed(), below)
    change = _labels_digest(labels, cannot_tell, confirmed, bank.label_weights(), _names(bank) + new.images)
    return obtain(request, _draft(request, start, _after(start.manifest.inputs.added, batch), change), build)


def check_takes_images(bank: BankReader) -> None:
    """Refuse a bank whose model cannot give new images their rows."""
    if bank.meta.feature != "attribute":
        raise AttrbankError("Images can join only a bank that attrbank extracted, and this one was imported.")
    if bank.meta.windows and bank.meta.windows.boxes is None:
        raise AttrbankError("This bank has windows at annotated parts, which new images lack. Run the stages again.")


def _model_of(request: Request, bank: BankReader) -> Result:
    check_takes_images(bank)
    model = by_digest(request.cache, "model", bank.meta.backbone)
    if model is None:
        key = bank.result.manifest.upstream
        raise AttrbankError(f"New images need the bank's model, {key}. Copy it into {request.cache.path}.")
    return model


def _each_once(pictures: np.ndarray, batches: list[Dataset]) -> list[Dataset]:
    """Return the batches without these pictures, and without those that an earlier batch has."""
    kept = []
    for batch in batches:
        if len(new := without_known(pictures, batch)):
            kept.append(new)
            pictures = np.concatenate([pictures, new.row_digests()])
    return kept


def _furthest(request: Request, source: Result, batches: list[Dataset]) -> tuple[Result, list[Dataset]]:
    """Return the latest cached snapshot that has the most of these batches, in order, and the batches that it lacks."""
    by_images = {each.manifest.inputs.added or "": each for each in [source, *snapshots_of(request.cache, source)]}
    digests = list(accumulate(batches, _after, initial=source.manifest.inputs.added or ""))
    count = max(count for count, digest in enumerate(digests) if digest in by_images)
    return request.cache.hold(by_images[digests[count]]), batches[count:]


def _after(earlier: str | None, batch: Dataset) -> str:
    """Return the digest of all that a snapshot has had added, once this batch has joined it."""
    assert batch.split is not None
    arrays = (batch.row_digests(), batch.split, batch.labels)
    return json_digest([earlier or "", batch.people, *(hashlib.sha256(each.tobytes()).hexdigest() for each in arrays)])


def _still_there(batches: list[Dataset]) -> list[Dataset]:
    """Leave out added images whose files have gone or changed. Another batch may have them in their new place."""
    kept, paths, found = [], dict[bytes, str](), set[bytes]()
    for batch in batches:
        digests = batch.read_files()[0] if batch.hashes is None else batch.digests  # a data set's own were just read
        rows = [row for row, digest in enumerate(digests) if digest == batch.digests[row]]
        paths |= {digest: str(batch.path(row)) for row, digest in enumerate(batch.digests) if digest != digests[row]}
        found.update(digests)
        kept += [batch.take_images(np.array(rows))] if rows else []
    if gone := [path for digest, path in paths.items() if digest not in found]:
        problem = (
            f"Leaving out {len(gone):,} added images, which have gone or changed. `bank add` takes any that moved:"
        )
        log.warning(listing(problem, gone))
    return kept


def _names(bank: BankReader) -> list[str]:
    return [] if bank.names is None else bank.names.tolist()


def _labels_digest(
    labels: np.ndarray, cannot_tell: np.ndarray, confirmed: np.ndarray, weights: np.ndarray, names: list[str]
) -> str:
    cells = hashlib.sha256(labels.tobytes() + cannot_tell.tobytes() + confirmed.tobytes())
    cells.update(np.flatnonzero(weights != 1).astype("<i8").tobytes() + weights[weights != 1].tobytes())
    return json_digest([cells.hexdigest(), names])


def _draft(request: Request, start: Result, added: str | None, change: str) -> Manifest:
    return snapshot_draft(start, added, change, is_experiment=not request.has_usual_answers)
