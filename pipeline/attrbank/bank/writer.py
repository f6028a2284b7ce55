"""The one writer of Zarr arrays. Zarr's own takes several times as long; a test holds their bytes equal."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.bank.format import COMPRESSION, FLOAT16_MAX, chunk_length, chunk_name
from attrbank.store.result import FileEntry

ReadRows = Callable[[slice], np.ndarray]


class ArrayWriter:
    """Writes arrays in chunks of whole rows. Several writers may share a folder, but not an array."""

    def __init__(self, folder: Path, compress: bool = True) -> None:
        self.folder, self.compress = folder, compress
        self.files: dict[str, FileEntry] = {}

    def group(self, name: str = "", attributes: dict[str, Any] | None = None) -> None:
        self._json(name, {"attributes": attributes or {}, "zarr_format": 3, "node_type": "group"})

    def array(self, name: str, values: np.ndarray) -> None:
        self.rows(name, values.shape, values.dtype, values.__getitem__)

    def float16(self, name: str, shape: tuple[int, ...], rows: ReadRows) -> None:
        self.rows(name, shape, np.dtype("float16"), lambda part: rows(part).clip(-FLOAT16_MAX, FLOAT16_MAX))

    def rows(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, rows: ReadRows, length: int = 0, first: int = 0
    ) -> None:
        """Ask `rows` for each chunk of `length` rows in turn, from chunk number `first` on."""
        from numcodecs import VLenUTF8, Zstd  # only banks need it, so an install for `predict` goes without

        length, is_text = length or chunk_length(shape, dtype), dtype.kind == "O"
        is_compressed = is_text or self.compresses(name)
        self._json(name, _metadata(shape, dtype, length, is_compressed))
        for start in range(first * length, shape[0], length):
            chunk = np.full((length, *shape[1:]), "" if is_text else 0, dtype)
            chunk[: shape[0] - start] = rows(slice(start, min(start + length, shape[0])))
            raw = VLenUTF8().encode(chunk) if is_text else chunk
            stored = Zstd(COMPRESSION, checksum=True).encode(raw) if is_compressed else chunk.tobytes()
            self.file(chunk_name(name, start // length, len(shape)), stored)

    def compresses(self, name: str) -> bool:
        return self.compress

    def file(self, name: str, content: bytes) -> None:
        self.path(name).write_bytes(content)
        self.files[name] = FileEntry.of(content, is_fast=True)

    def path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _json(self, node: str, content: dict[str, Any]) -> None:
        self.file(f"{node}/zarr.json".lstrip("/"), json.dumps(content, indent=2).encode())


def _metadata(shape: tuple[int, ...], dtype: np.dtype, length: int, is_compressed: bool) -> dict[str, Any]:
    is_text = dtype.kind == "O"
    endian = {"configuration": {"endian": "little"}} if dtype.itemsize > 1 else {}
    compressor = {"name": "zstd", "configuration": {"level": COMPRESSION, "checksum": True}}
    return {
        "shape": shape,
        "data_type": "string" if is_text else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": (length, *shape[1:])}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if is_text else dtype.type(0).item(),
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}} if is_text else {"name": "bytes", **endian},
            *([compressor] if is_compressed else []),
        ],
        "attributes": {},
        "zarr_format": 3,
        "node_type": "array",
        "storage_transformers": [],
    }
