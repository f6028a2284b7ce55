"""Label-balanced draws with replacement within a memory budget, and the bank as users see it."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import chain, islice
from typing import Any

import numpy as np

from attrbank.bank.format import StoredArray
from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import SIDES
from attrbank.core.messages import AttrbankError, nearest
from attrbank.settings.schema import RefitSettings, check_refit_conflicts
from attrbank.settings.values import flatten, to_settings
from attrbank.store.result import Result

DRAWS_AT_ONCE = 2**15  # fixed, so that the random stream depends on no budget
INDEX_BYTES = 64  # what a window spends on each draw besides its row
DRAW_STREAM, SUBSET_STREAM, AUGMENT_STREAM = range(3)

Batch = tuple[np.ndarray, np.ndarray]  # codes (batch, M), and float32 labels (batch,)


@dataclass(frozen=True)
class Draws:
    """The refit settings that decide which rows are drawn. Heads that agree in these can share their batches."""

    rows: str
    max_step: int | None
    max_rows: int | None
    sampling: str
    positive_share: float
    steps: int
    batch_size: int
    seed: int
    frame_discount: float

    @classmethod
    def of(cls, settings: RefitSettings) -> "Draws":
        return cls(**{field.name: getattr(settings, field.name) for field in fields(cls)})

    def check(self, bank: BankReader) -> None:
        """Refuse what this bank cannot serve."""
        if not bank.meta.has_augmented and (self.rows == "goat" or self.max_step is not None):
            imported = bank.meta.feature == "external"
            remedy = "" if imported else ", or run `attrbank stage2` again with stage2.passes above 0"
            raise AttrbankError(f"This bank has no GOAT rows. Use refit.rows=plain without refit.max_step{remedy}.")


class Sampler:
    """The rows of one attribute that `draws` selects, numbered negatives first."""

    def __init__(
        self, bank: BankReader, attribute: int, draws: Draws, budget_bytes: int, held: "HeldRows | None" = None
    ) -> None:
        self.attribute, self.draws, self.budget_bytes, self.held = attribute, draws, budget_bytes, held
        self.arrays = [bank.side(attribute, label) for label in (0, 1)]
        self.rows = [_selected_rows(bank, attribute, label, draws) for label in (0, 1)]
        self.counts = [len(rows) for rows in self.rows]
        natural = draws.sampling == "natural"
        self.share = float(bank.rates[attribute]) if natural else draws.positive_share
        self.shares_below: list[np.ndarray] | None = None  # for each side, of the chance that rows up to each have
        if draws.frame_discount and bank.identities is not None:
            weights = bank.frame_weights(draws.frame_discount).astype(np.float64)
            sides = (weights[bank.row_images(attribute, label)[rows]] for label, rows in enumerate(self.rows))
            self.shares_below = [side.cumsum()[:-1] / side.sum() for side in sides]

    def indices(self) -> Iterator[np.ndarray]:
        """Each step's row numbers: for every draw a side, then one of its rows."""
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[np.ndarray]:
        """The row numbers of many steps at a time, of shape (steps, batch)."""
        rng = np.random.default_rng([self.draws.seed, DRAW_STREAM, self.attribute])
        shape = (max(1, DRAWS_AT_ONCE // self.draws.batch_size), self.draws.batch_size)
        for start in range(0, self.draws.steps, shape[0]):
            is_positive = rng.random(shape) < self.share
            drawn = np.where(is_positive, self.counts[0] + self._draw(1, shape, rng), self._draw(0, shape, rng))
            yield drawn[: self.draws.steps - start]

    def _draw(self, label: int, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        if self.shares_below is None:
            return rng.integers(self.counts[label], size=shape)
        return np.searchsorted(self.shares_below[label], rng.random(shape))

    def stored(self, numbers: np.ndarray) -> np.ndarray:
        """Where these row numbers lie, counting through all stored negatives and then all positives."""
        return np.concatenate([self.rows[0], len(self.arrays[0]) + self.rows[1]])[numbers]

    def needed(self) -> np.ndarray:
        """The row numbers that its draws may take: all of them, unless there are more rows than draws."""
        total = sum(self.counts)
        if total <= self.draws.steps * self.draws.batch_size:
            return np.arange(total)
        is_drawn = np.zeros(total, bool)
        for drawn in self._blocks():
            is_drawn[drawn] = True
        return np.flatnonzero(is_drawn)

    def gather(self, numbers: np.ndarray) -> np.ndarray:
        """The codes of these sorted, distinct row numbers."""
        stored = self.stored(numbers)
        if self.held and (places := self.held.places[stored]).min(initial=0) >= 0:
            return self.held.codes[places]
        return _read(self.arrays, stored, RowBuffer())

    def batches(self) -> Iterator[Batch]:
        """The same batches under any budget, which only decides how often chunks are read."""
        if held := self.held or HeldRows.of([self], RowBuffer()):
            places = held.places[self.stored(np.arange(sum(self.counts)))]
            for drawn in self._blocks():
                for place, labels in zip(places[drawn], (drawn >= self.counts[0]).astype(np.float32), strict=True):
                    yield held.codes.take(place, axis=0), labels
            return
        steps = self.indices()
        window_steps = max(1, self.budget_bytes // (self.draws.batch_size * (self.arrays[0].row_bytes + INDEX_BYTES)))
        while window := list(islice(steps, window_steps)):
            numbers, places = np.unique(window, return_inverse=True)
            codes = self.gather(numbers)
            for drawn, place in zip(window, places.reshape(len(window), -1), strict=True):
                yield codes.take(place, axis=0), (drawn >= self.counts[0]).astype(np.float32)
            del codes  # before the next window is allocated


class RowBuffer(threading.local):
    """Each worker's memory for one attribute's rows after another. Allocating it anew would fragment the heap."""

    def __init__(self) -> None:
        self.clear()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RowBuffer, ()

    def clear(self) -> None:
        self.memory = np.empty(0, np.uint8)

    def take(self, size: int) -> np.ndarray:
        """Return so many bytes, which the next call will overwrite."""
        if size > len(self.memory):
            self.clear()
            self.memory = np.empty(size, np.uint8)
        return self.memory[:size]


@dataclass(frozen=True)
class HeldRows:
    """The rows of one attribute that any of several samplers draws, read once."""

    codes: np.ndarray
    places: np.ndarray  # in `codes` of each stored row, or -1

    @classmethod
    def of(cls, samplers: Iterable[Sampler], buffer: RowBuffer) -> "HeldRows | None":
        """None if those rows do not fit the budget, or if there are none."""
        is_needed = None
        for sampler in samplers:
            if is_needed is None:
                is_needed = np.zeros(sum(map(len, sampler.arrays)), bool)
            is_needed[sampler.stored(sampler.needed())] = True
        if is_needed is None or np.count_nonzero(is_needed) * sampler.arrays[0].row_bytes > sampler.budget_bytes:
            buffer.clear()
            return None
        return cls(
            _read(sampler.arrays, np.flatnonzero(is_needed), buffer), np.where(is_needed, is_needed.cumsum() - 1, -1)
        )


def _read(sides: Sequence[StoredArray], stored: np.ndarray, buffer: RowBuffer) -> np.ndarray:
    negatives, positives = sides
    codes = buffer.take(len(stored) * negatives.row_bytes).view(negatives.dtype).reshape(-1, negatives.shape[1])
    border = int(np.searchsorted(stored, len(negatives)))
    negatives.take(stored[:border], codes[:border])
    positives.take(stored[border:] - len(negatives), codes[border:])
    return codes


def _selected_rows(bank: BankReader, attribute: int, label: int, draws: Draws) -> np.ndarray:
    side = bank.meta.rows[attribute][label]
    plain_only = draws.rows == "plain" or not side.augmented
    stop = side.plain if plain_only else side.plain + side.augmented
    if draws.max_step is not None:
        steps = bank.row_steps(attribute, label)[: side.plain + side.augmented]
        stop = int(np.searchsorted(steps, draws.max_step, side="right"))
    rows = np.arange(0 if plain_only or draws.rows == "all" else side.plain, stop)
    # An added image has one row, which is drawn as often as all the rows of another image.
    rows_per_image = max(1, round(len(rows) / max(side.plain, 1)))
    rows = np.concatenate([rows, np.arange(side.total - side.added, side.total).repeat(rows_per_image)])
    return at_most(rows, draws.max_rows, [draws.seed, SUBSET_STREAM, attribute, label])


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

        Keywords are the refit settings steps, batch_size, seed, rows, max_step, max_rows, sampling,
        positive_share and frame_discount, with their usual defaults, and memory_mb.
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
