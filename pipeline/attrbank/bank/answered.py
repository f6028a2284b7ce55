"""A bank's labels in the terms of the answers file."""

import hashlib

import numpy as np

from attrbank.answers.file import Answer, AnswersFile
from attrbank.answers.labels import Labels
from attrbank.answers.pictures import identified
from attrbank.bank.reader import BankReader, distinct_names
from attrbank.data.copies import name_digest
from attrbank.data.dataset import row_digests
from attrbank.store.known_images import KnownImages


def labels_of(bank: BankReader, file: AnswersFile, known: KnownImages | None) -> Labels:
    """Return the labels that a bank holds. `known` are its images, if they can be known by their content."""
    meta, pictures = bank.meta, _pictures(bank, file, known)
    marks = bank.cannot_tell(), bank.is_confirmed()
    return Labels(pictures, meta.attributes, meta.exclusive_columns, bank.first_labels, bank.labels, *marks)


def _pictures(bank: BankReader, file: AnswersFile, known: KnownImages | None) -> np.ndarray:
    """A row is known by its picture if it has one, else by its name, and else by its features."""
    if known and KnownImages.is_in(bank.result):
        return identified(file, known)
    stand_ins = row_digests(_stand_ins(bank), None)
    if known is None:
        return stand_ins
    answered = np.array([answer.picture for answer in file.rows(Answer)], np.int64).view(np.uint64)
    return np.where(np.isin(stand_ins, answered), stand_ins, identified(file, known))  # as while its images were absent


def _stand_ins(bank: BankReader) -> list[bytes]:
    if bank.names is not None:
        return list(map(name_digest, distinct_names(bank)))
    if pooled := bank.shared("pooled"):
        return [hashlib.sha256(row.tobytes()).digest() for chunk in pooled.chunks() for row in chunk]
    return [name_digest(f"{bank.result.manifest.inputs.data}/{row}") for row in range(len(bank.split))]
