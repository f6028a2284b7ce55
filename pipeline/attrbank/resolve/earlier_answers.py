"""Taking in the answers that releases up to 0.2 kept in chains of banks. No other code knows of those chains."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np

from attrbank.answers.additions import addition_row
from attrbank.answers.datasets import DatasetRecord
from attrbank.answers.file import Answer, AnswersFile, TakenIn
from attrbank.answers.labels import CONFIRMED, GIVEN, IMPLIED, Labels
from attrbank.answers.pictures import new_splits
from attrbank.bank.additions import read_new_images
from attrbank.bank.answered import labels_of
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.core.labels import UNKNOWN, WITHDRAWN
from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.copies import first_places
from attrbank.resolve.data_match import DataMatcher
from attrbank.resolve.request import Request
from attrbank.settings.values import is_preset_name, to_settings
from attrbank.store.known_images import KnownImages
from attrbank.store.result import MANIFEST, Result, read_file

ADDED = "added "  # starts the names under which a bank's hints noted what `bank add` had read


class _Chain(msgspec.Struct):
    parent: str
    ancestors: list[str] = []

    @classmethod
    def keys_before(cls, bank: Result) -> list[str]:
        chain = msgspec.json.decode(read_file(bank.location, MANIFEST), type=cls)
        return chain.ancestors or [chain.parent]


def take_in(request: Request, banks: list[Result], new: list[Result]) -> None:
    """Record the answers of the `new` ones among the cache's `banks`, as of the time when each bank was made."""
    file, by_key = request.answers, {bank.key: bank for bank in banks}
    staged = AnswersFile(None, file)  # so that all is written in one transaction
    data = DataMatcher(Request.parse({"cache": request.cache.path, "no_answers": True}))
    chains = {bank.key: _Chain.keys_before(bank) for bank in banks if bank.manifest.inputs.parent}
    said: dict[tuple[int, str], tuple[int, str]] = {}
    conflicts = []
    for bank in sorted(new, key=lambda bank: _order(bank, chains[bank.key])):
        known, reader = data.images_of(bank), BankReader(bank)
        labels = labels_of(reader, staged, known)
        before = next((by_key[key] for key in reversed(chains[bank.key]) if key in by_key), None)
        earlier = labels_of(BankReader(before), staged, data.images_of(before)) if before else None
        answers = _answers(labels, earlier, datetime.fromisoformat(bank.manifest.created))
        names = dict(zip(labels.pictures.view(np.int64).tolist(), distinct_names(reader), strict=True))
        for answer in answers:
            other, key = said.get((answer.picture, answer.attribute), (answer.answer, bank.key))
            if other != answer.answer and key not in chains[bank.key]:
                conflicts.append(f"{names[answer.picture]}, {answer.attribute}: {other} in {key}, then {answer.answer}")
            said[answer.picture, answer.attribute] = answer.answer, bank.key
        staged.append(answers)
        if known:
            _record_dataset(staged, reader, known)
        staged.append([TakenIn(bank.manifest.digest)])
    file.append(staged.appended)
    count = sum(isinstance(row, Answer) for row in staged.appended)
    log.info(f"Took {count:,} answers from {len(new):,} banks of an earlier release into {file.path}.")
    if conflicts:
        log.warning(listing("These were answered in two ways, and the later answer stands:", conflicts))


def _order(bank: Result, before: list[str]) -> tuple[str, int, int]:
    """Manifests tell only the second, and a bank comes after those that it was made from."""
    return bank.manifest.created, len(before), Path(bank.location, MANIFEST).stat().st_mtime_ns


def _answers(labels: Labels, earlier: Labels | None, time: datetime) -> list[Answer]:
    """Return what a bank has that the one before it lacked."""
    before = labels.as_stated(labels.stated)
    if earlier:
        rows = ((0, len(labels.pictures) - len(earlier.pictures)), (0, 0))  # added images follow the others
        standing = np.concatenate([earlier.standing, labels.stated[len(earlier.pictures) :]])
        cannot_tell, confirmed = np.pad(earlier.cannot_tell, rows), np.pad(earlier.confirmed, rows)
        before = replace(before, standing=standing, cannot_tell=cannot_tell, confirmed=confirmed)
    is_opened = (labels.standing == UNKNOWN) & ~labels.cannot_tell
    answers = np.where(is_opened & (labels.stated == UNKNOWN), WITHDRAWN, labels.standing)
    kinds = np.where(labels.confirmed, CONFIRMED, np.where(is_opened, IMPLIED, GIVEN))
    return labels.answers_at(before.differences(labels), answers, kinds, time.isoformat(timespec="microseconds"))


def _record_dataset(file: AnswersFile, bank: BankReader, known: KnownImages) -> None:
    """Record the bank's splits, on which its answers were asked, and its phrases and added images."""
    made = bank.result.manifest
    data, first = to_settings(made.settings).data, _first_added(bank)
    file.append(new_splits(file, data, known.digests, known.split))
    is_preset = not data.file or not Path(data.file).is_absolute()
    path = data.name if is_preset and is_preset_name(data.name, "datasets") else Path(data.file or data.name)
    record = DatasetRecord.at(file, path, lambda: known.digests[:first])
    file.append(record.new_location() + record.new_arrival(known.digests[:first]))
    file.append(record.new_phrases(data.phrases, data.exclusive))
    for source in (Path(path) for name, path in made.locations.items() if name.startswith(ADDED)):
        with suppress(AttrbankError):  # what cannot be read any more is counted below
            offered = read_new_images(bank, source, {})
            rows = first_places(known.digests, offered.row_digests())
            if len(new := np.flatnonzero((rows >= first) & ~np.isin(offered.row_digests(), record.pictures))):
                labels, split = bank.first_labels[rows[new]], known.split[rows[new]]
                file.append([addition_row(record, replace(offered.take_images(new), labels=labels, split=split))])
    if gone := np.count_nonzero(~np.isin(known.digests[first:], record.pictures)):
        log.warning(
            f"{gone:,} images that were added to the bank {made.key} have gone. Only --from {made.key} has them."
        )


def _first_added(bank: BankReader) -> int:
    """Format 2 did not note it. Stage 2 orders its images by split, so there a step back marks an addition."""
    steps_back = np.flatnonzero(np.diff(bank.split) < 0)
    return bank.first_added if bank.meta.first_added is not None or not len(steps_back) else int(steps_back[0]) + 1
