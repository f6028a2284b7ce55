"""An open bank."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from attrbank.bank.arrays import StoredArray
from attrbank.bank.meta import BankMeta
from attrbank.bank.quantise import Quantiser
from attrbank.core.errors import AttrbankError, nearest
from attrbank.core.labels import SIDES, TRAIN, unseen_identities
from attrbank.store.result import Result


class _RootAttributes(msgspec.Struct):
    attrbank: BankMeta


class _Root(msgspec.Struct):
    attributes: _RootAttributes


class BankReader:
    """The package's own access to a bank. Users get `Bank`, which promises less."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.meta = result.read_json("zarr.json", _Root).attributes.attrbank
        self._small: dict[str, np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        # A task sent to a worker carries the address; the worker reads the arrays that it needs.
        return {"result": self.result, "meta": self.meta, "_small": {}}

    def has(self, name: str) -> bool:
        return f"{name}/zarr.json" in self.result.manifest.files

    def array(self, name: str) -> StoredArray:
        return StoredArray(self.result, name)

    def read(self, name: str) -> np.ndarray:
        """A small array, whole. It is read once."""
        if name not in self._small:
            self._small[name] = self.array(name).read()
        return self._small[name]

    def index(self, attribute: str) -> int:
        if attribute not in self.meta.attributes:
            raise AttrbankError(f"The bank has no attribute {attribute!r}.{nearest(attribute, self.meta.attributes)}")
        return self.meta.attributes.index(attribute)

    def side(self, attribute: int, label: int) -> StoredArray:
        return self.array(f"attributes/{attribute}/{SIDES[label]}")

    def quantiser(self, attribute: int) -> Quantiser:
        scale, offset = self.read("quantisation/scale"), self.read("quantisation/offset")
        return Quantiser(scale[attribute], offset[attribute], self.meta.dtype)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The indices of the validation and test images."""
        return np.flatnonzero(self.read("images/split") != TRAIN)

    def unseen(self) -> np.ndarray | None:
        if not self.has("images/identity"):
            return None
        return unseen_identities(self.read("images/identity"), self.read("images/split"))

    def held_out_blocks(self, attribute: int) -> tuple[Iterator[np.ndarray], Quantiser]:
        """An attribute's features of the validation and test images, as blocks of codes and how to decode them."""
        if not self.meta.shared_features:
            return self.array(f"attributes/{attribute}/held_out").chunks(), self.quantiser(attribute)
        pooled, ones = self.array("images/pooled"), np.ones(self.meta.feature_dim, np.float32)
        by_chunk = np.split(self.held_out, np.flatnonzero(np.diff(self.held_out // pooled.chunk_rows)) + 1)
        return map(pooled.take, by_chunk), Quantiser(ones, 0 * ones, "float16")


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
        from attrbank.bank.sampler import decoded_batches

        return decoded_batches(self._reader, self._reader.index(attribute), settings)


def open_bank(path: str | os.PathLike[str]) -> Bank:
    """Open the bank in a folder or at an fsspec URL."""
    return Bank(BankReader(Result.open(path, "bank")))
