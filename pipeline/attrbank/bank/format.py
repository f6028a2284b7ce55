"""A bank's metadata, quantisation and arrays, which docs/formats.md specifies.

Zarr's own reader would pass a missing chunk off as zeros, and importing it takes a good part of a refit.
The format allows two layouts only, plain and compressed, so reading it is short.
A test holds this reader equal to Zarr's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from attrbank.core.labels import exclusive_columns
from attrbank.store.result import Result

META_KEY = "attrbank"
PLAIN_STEP = -1  # the step recorded for rows of the un-augmented pass
ADDED_STEP = -2  # and for un-augmented rows that joined a bank with augmented ones
SPARE = "unknown"  # beside the two sides: rows of training images whose label is not known

LEVELS = 255
FLOAT16_MAX = float(np.finfo(np.float16).max)

CHUNK_BYTES = 2**21
TEXT_BYTES = 64  # a guess at a name's length
COMPRESSION = 1  # Zstandard's level
MAX_PLAIN_BYTES = 2 * 10**9  # a larger bank is compressed, unless stage2.compress says otherwise

Length = Annotated[int, msgspec.Meta(ge=0)]


class SideRows(msgspec.Struct, frozen=True, omit_defaults=True):
    """A side holds its un-augmented rows first, then its augmented ones in order of step, then any added ones."""

    plain: int
    augmented: int
    added: int = 0  # un-augmented rows of images that joined a bank with augmented ones

    @property
    def total(self) -> int:
        return self.plain + self.augmented + self.added


class WindowMeta(msgspec.Struct, frozen=True, kw_only=True):
    """images/windows holds equally many dimensions for each window, one window after another."""

    source: Literal["backbone", "histograms"]
    layer: int  # of the backbone's feature maps
    names: list[str]
    boxes: list[tuple[float, float, float, float]] | None  # left, top, right, bottom as shares; None for parts


class Member(msgspec.Struct, frozen=True):
    """One model's part of the features, which a joined bank holds end to end."""

    feature_dim: int
    pooled_dim: int
    is_frozen: bool  # then no label had a part in its pooled features


class BankMeta(msgspec.Struct, frozen=True, kw_only=True):
    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    feature: Literal["attribute", "external"]
    feature_dim: int
    dtype: Literal["uint8", "float16"]
    backbone: str | None  # the digest of the stage-1 model
    rows: list[tuple[SideRows, SideRows]]  # per attribute: negative, positive
    clipped_share: float  # of the stored values that lay outside the un-augmented training range
    shared_features: bool = (
        False  # every attribute reads images/shared, or else images/pooled, so there is no held_out array
    )
    windows: WindowMeta | None = None
    first_added: int | None = None  # the row of the first image that joined its base bank
    members: list[Member] = []  # of a joined model, or the one model that has queries

    @property
    def is_frozen(self) -> bool:
        """Whether no label had a part in the pooled features."""
        return self.shared_features or (bool(self.members) and all(member.is_frozen for member in self.members))

    @property
    def exclusive_columns(self) -> list[list[int]]:
        return exclusive_columns(self.attributes, self.groups, self.exclusive)

    @property
    def has_augmented(self) -> bool:
        return any(side.augmented for pair in self.rows for side in pair)


@dataclass(frozen=True)
class Quantiser:
    scale: np.ndarray  # float32, (M,) or (C, M)
    offset: np.ndarray
    dtype: str

    @classmethod
    def spanning(cls, low: np.ndarray, high: np.ndarray, dtype: str) -> "Quantiser":
        """For values from `low` to `high`. A constant dimension gets scale 0, and decodes exactly."""
        if dtype == "float16":
            return cls(np.ones_like(low, np.float32), np.zeros_like(low, np.float32), dtype)
        scale = (high.astype(np.float64) - low) / LEVELS
        return cls(scale.astype(np.float32), low.astype(np.float32), dtype)

    def of(self, attribute: int) -> "Quantiser":
        return Quantiser(self.scale[attribute], self.offset[attribute], self.dtype)

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        """The codes of `values`, and how many of them had to be clipped."""
        if self.dtype == "float16":
            values = (values - self.offset) / self.scale
            return values.clip(-FLOAT16_MAX, FLOAT16_MAX).astype(np.float16), int((np.abs(values) > FLOAT16_MAX).sum())
        codes = values - self.offset
        constant = self.scale == 0
        clipped = np.count_nonzero(codes[..., constant])
        codes /= np.where(constant, np.float32(np.inf), self.scale)
        np.rint(codes, out=codes)
        clipped += np.count_nonzero(codes < 0) + np.count_nonzero(codes > LEVELS)
        return codes.clip(0, LEVELS).astype(np.uint8), int(clipped)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return codes.astype(np.float32) * self.scale + self.offset


class _ChunkShape(msgspec.Struct):
    chunk_shape: Annotated[list[Annotated[int, msgspec.Meta(ge=1)]], msgspec.Meta(min_length=1)]


class _Grid(msgspec.Struct):
    configuration: _ChunkShape


class _Codec(msgspec.Struct):
    name: Literal["bytes", "vlen-utf8", "zstd"]


class _ArrayMeta(msgspec.Struct):
    shape: Annotated[list[Length], msgspec.Meta(min_length=1)]
    data_type: Literal["uint8", "int8", "int16", "int32", "float16", "float32", "float64", "string"]
    chunk_grid: _Grid
    codecs: list[_Codec]


def chunk_name(array: str, index: int, dimensions: int) -> str:
    """Return the path of an array's chunk within its bank."""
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
        self.is_compressed = any(codec.name == "zstd" for codec in meta.codecs)

    def __len__(self) -> int:
        return self.shape[0]

    def chunk(self, index: int) -> np.ndarray:
        """One chunk's rows. It is copied and not mapped, since a mapped file can change after it has been checked."""
        name = chunk_name(self.name, index, len(self.shape))
        try:
            values = self._decoded(self.bank.read(name))
            return values.reshape(self.chunk_rows, *self.shape[1:])[: len(self) - index * self.chunk_rows]
        except (RuntimeError, ValueError) as error:
            raise self.bank.damaged(f"{name} cannot be decoded ({error})") from error

    def _decoded(self, stored: bytes) -> np.ndarray:
        if not self.is_compressed:
            return np.frombuffer(stored, self.dtype)
        from numcodecs import VLenUTF8, Zstd  # slow to import, and a refit of a plain bank needs neither

        raw = Zstd().decode(stored)
        return VLenUTF8().decode(raw) if self.dtype == object else np.frombuffer(raw, self.dtype)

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
