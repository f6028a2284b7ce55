"""A bank's Zarr arrays, read a whole chunk at a time through the manifest's digests.

Zarr's own reader would pass a missing chunk off as zeros, and importing it takes a good part of a refit.
The format allows one layout only, so reading it is short; a test holds this reader equal to Zarr's.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
import numpy as np

from attrbank.store.result import Result

CHUNK_BYTES = 2**21
TEXT_BYTES = 64  # a guess at a name's length
COMPRESSION = 1  # Zstandard's level

Length = Annotated[int, msgspec.Meta(ge=0)]


class _ChunkShape(msgspec.Struct):
    chunk_shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1)]


class _Grid(msgspec.Struct):
    configuration: _ChunkShape


class _ArrayMeta(msgspec.Struct):
    shape: Annotated[list[Length], msgspec.Meta(min_length=1)]
    data_type: Literal["uint8", "int8", "int16", "int32", "float16", "float32", "float64", "string"]
    chunk_grid: _Grid


def chunk_name(array: str, index: int, dimensions: int) -> str:
    return f"{array}/c/{index}" + "/0" * (dimensions - 1)


def chunk_length(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """The rows of each chunk. They are even, since Zarr pads the last one."""
    row_bytes = int(np.prod(shape[1:])) * (TEXT_BYTES if dtype.kind in "OU" else dtype.itemsize)
    chunks = max(1, -(-shape[0] * row_bytes // CHUNK_BYTES))
    return max(1, -(-shape[0] // chunks))


class StoredArray:
    def __init__(self, bank: Result, name: str) -> None:
        meta = bank.read_json(f"{name}/zarr.json", _ArrayMeta)
        self.bank, self.name = bank, name
        self.shape = tuple(meta.shape)
        self.dtype = np.dtype(object if meta.data_type == "string" else meta.data_type)
        self.chunk_rows = meta.chunk_grid.configuration.chunk_shape[0]
        self.row_bytes = int(np.prod(self.shape[1:])) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def chunk(self, index: int) -> np.ndarray:
        from numcodecs import VLenUTF8, Zstd

        name = chunk_name(self.name, index, len(self.shape))
        try:
            raw = Zstd().decode(self.bank.read(name))
            values = VLenUTF8().decode(raw) if self.dtype == object else np.frombuffer(raw, self.dtype)
            return values.reshape(self.chunk_rows, *self.shape[1:])[: len(self) - index * self.chunk_rows]
        except (RuntimeError, ValueError) as error:
            raise self.bank.damaged(f"{name} cannot be decoded ({error})") from error

    def chunks(self) -> Iterator[np.ndarray]:
        return map(self.chunk, range(-(-len(self) // self.chunk_rows)))

    def read(self) -> np.ndarray:
        return self.take(np.arange(len(self)))

    def take(self, rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """These rows, which must be sorted. Each chunk that holds any is read once."""
        if out is None:
            out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        start = 0
        while start < len(rows):
            index = int(rows[start]) // self.chunk_rows
            stop = int(np.searchsorted(rows, (index + 1) * self.chunk_rows))
            within = rows[start:stop] - index * self.chunk_rows
            is_run = bool((np.diff(within) == 1).all())
            out[start:stop] = self.chunk(index)[slice(within[0], within[-1] + 1) if is_run else within]
            start = stop
        return out
