"""The bank as users see it."""

import os
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Batch, Draws, Sampler
from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.labels import SIDES
from attrbank.settings.conflicts import check_refit_conflicts
from attrbank.settings.values import flatten, to_settings
from attrbank.store.result import Result


class Bank:
    """A feature bank. Every read is checked against the manifest."""

    def __init__(self, reader: BankReader) -> None:
        self._reader = reader

    def __repr__(self) -> str:
        return f"<Bank of {len(self.attributes)} attributes at {self._reader.result.where}>"

    @property
    def attributes(self) -> list[str]:
        return list(self._reader.meta.attributes)

    def features(self, attribute: str, side: str) -> np.ndarray:
        """The "positive" or "negative" rows of an attribute: float32 of shape (rows, M), un-augmented rows first."""
        if side not in SIDES:
            raise AttrbankError(f'The side is {side!r}, expected "positive" or "negative".')
        index = self._reader.index(attribute)
        return self._reader.quantiser(index).decode(self._reader.side(index, SIDES.index(side)).read())

    def batches(self, attribute: str, **settings: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The batches that a refit draws: features, float32 (batch_size, M), and 0/1 labels, float32 (batch_size,).

        Keywords are the refit settings steps, batch_size, seed, rows, max_step, max_rows, sampling and
        positive_share, with their usual defaults, and memory_mb.
        """
        return _decoded_batches(self._reader, self._reader.index(attribute), settings)


def open_bank(path: str | os.PathLike[str]) -> Bank:
    """Open the bank in a folder or at an fsspec URL."""
    return Bank(BankReader(Result.open(path, "bank")))


def _decoded_batches(bank: BankReader, attribute: int, keywords: dict[str, Any]) -> Iterator[Batch]:
    known = {field.name: f"refit.{field.name}" for field in fields(Draws)} | {"memory_mb": "run.memory_mb"}
    for name in keywords.keys() - known.keys():
        raise TypeError(f"unexpected keyword argument {name!r}.{nearest(name, known)}")
    settings = to_settings(flatten({known[name]: value for name, value in keywords.items()}))
    check_refit_conflicts(settings.refit)
    draws = Draws.of(settings.refit)
    draws.check(bank)
    sampler = Sampler(bank, attribute, draws, settings.run.memory_mb * 10**6)
    quantiser = bank.quantiser(attribute)
    if 0 in sampler.counts:
        raise AttrbankError(f"{bank.meta.attributes[attribute]} has no {SIDES[sampler.counts.index(0)]} row to draw.")
    return ((quantiser.decode(codes), labels) for codes, labels in sampler.batches())
