"""A bank made from another. Files that stay the same are shared by hard link, and are never written to."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from numcodecs import VLenUTF8, Zstd

from attrbank.bank.arrays import COMPRESSION, chunk_length, chunk_name
from attrbank.bank.centroids import label_statistics
from attrbank.bank.meta import META_KEY, BankMeta
from attrbank.bank.reader import BankReader
from attrbank.core.urls import is_url
from attrbank.store.known_images import KnownImages
from attrbank.store.manifest import IMAGE_DIGESTS, FileEntry


class ChildBank:
    """Chunks are written here and not by Zarr, which takes several times as long. A test holds the bytes equal."""

    def __init__(self, parent: BankReader, folder: Path) -> None:
        self.parent, self.folder = parent, folder
        self.files: dict[str, FileEntry] = {}
        self.replaced: set[str] = set()  # arrays of which no file of the parent's stays

    def replace(self, name: str, values: np.ndarray, like: str | None = None) -> None:
        """`like` is an array of the parent with the same type, where it has none of this name."""
        self.drop(name)
        self._write_array(name, like or name, values, values.shape, chunk_length(values.shape, values.dtype), 0)

    def drop(self, name: str) -> None:
        self.replaced.add(name)

    def append(self, name: str, values: np.ndarray, like: str | None = None) -> None:
        """Only the last chunk is read, so the cost is that of the new rows."""
        if not len(values):
            return
        if not self.parent.has(name):
            return self.replace(name, values, like)
        stored = self.parent.array(name)
        values = values.astype(stored.dtype)
        if len(stored) <= stored.chunk_rows:  # whose length may be tiny
            return self.replace(name, np.concatenate([stored.read(), values]))
        whole = len(stored) // stored.chunk_rows
        tail = stored.take(np.arange(whole * stored.chunk_rows, len(stored)))
        shape = (len(stored) + len(values), *stored.shape[1:])
        self._write_array(name, name, np.concatenate([tail, values]), shape, stored.chunk_rows, whole)

    def restate_stage1(self, labels: np.ndarray, split: np.ndarray, logits: np.ndarray) -> None:
        for name, values in label_statistics(labels, split, logits).items():
            self.replace(name, values)

    def finish(self, meta: BankMeta, known: KnownImages | None) -> dict[str, FileEntry]:
        """Write the metadata and bring in the parent's other files. Gives the entries of the files."""
        root = json.loads(self.parent.result.read("zarr.json"))
        root["attributes"][META_KEY] = msgspec.to_builtins(meta)
        self._write("zarr.json", json.dumps(root, indent=2).encode())
        if known:
            known.write(self.folder)
        for name, entry in self.parent.result.manifest.files.items():
            array = name.removesuffix("/zarr.json").partition("/c/")[0]
            if name not in self.files and array not in self.replaced and name != IMAGE_DIGESTS:
                self._share(name, entry)
        return self.files

    def _write_array(
        self, name: str, like: str, rows: np.ndarray, shape: tuple[int, ...], length: int, first: int
    ) -> None:
        """`rows` fill the chunks from number `first` on."""
        meta = json.loads(self.parent.result.read(f"{like}/zarr.json"))
        meta["shape"] = shape
        meta["chunk_grid"]["configuration"]["chunk_shape"] = (length, *shape[1:])
        self._write(f"{name}/zarr.json", json.dumps(meta, indent=2).encode())
        is_text = meta["data_type"] == "string"
        for number, start in enumerate(range(0, len(rows), length), first):
            chunk = np.full((length, *shape[1:]), "" if is_text else 0, object if is_text else meta["data_type"])
            chunk[: len(rows) - start] = rows[start : start + length]
            raw = VLenUTF8().encode(chunk) if is_text else chunk
            self._write(chunk_name(name, number, len(shape)), Zstd(COMPRESSION, checksum=True).encode(raw))

    def _write(self, name: str, content: bytes) -> None:
        self._path(name).write_bytes(content)
        self.files[name] = FileEntry(len(content), hashlib.sha256(content).hexdigest())

    def _share(self, name: str, entry: FileEntry) -> None:
        source = self.parent.result
        if not is_url(source.location):
            with suppress(OSError):  # another file system, or one without links
                os.link(source.checked_path(name), self._path(name))
                self.files[name] = entry
                return
        self._write(name, source.read(name))

    def _path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
