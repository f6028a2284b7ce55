"""Users' arrays in .npy, .npz, Zarr or text files, opened so that they can be read in pieces."""

import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.store.files import writing_npy

PIECE_BYTES = 2**25


def pieces(array: np.ndarray, multiple: int = 1) -> Iterator[slice]:
    rows = PIECE_BYTES // max(1, int(np.prod(array.shape[1:])) * 4)
    rows = max(1, rows // multiple) * multiple
    return (slice(start, start + rows) for start in range(0, array.shape[0], rows))


def members(source: str) -> list[str]:
    """The names of the arrays in an .npz file or a Zarr group; none for any other source."""
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    if path.is_dir():
        import zarr

        try:
            return sorted(zarr.open_group(str(path), mode="r").array_keys())
        except (ValueError, OSError):
            return []
    return []


def open_array(source: str, role: str, spill: Path) -> np.ndarray:
    """The array in `source`, or in `source:NAME`, mapped from disk. `role` is the name to look for in an archive."""
    file, member = source, None
    if not Path(source).expanduser().exists() and ":" in source:
        file, _, member = source.rpartition(":")
    path, names = Path(file).expanduser(), members(file)
    if not path.exists():
        raise AttrbankError(f"The {role} file {source} does not exist.")
    if names:
        member = member or (names[0] if len(names) == 1 else role)
        if member not in names:
            raise AttrbankError(f"{file} has no array {member}; it has {', '.join(names)}. Name one as {file}:NAME.")
    try:
        array = _load(path, member, spill / f"{role}.npy")
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise AttrbankError(
            f"Cannot read the {role} from {source}: {error} Expected an array of numbers or text in .npy, .npz or Zarr."
        ) from error
    if not array.ndim:
        raise AttrbankError(f"The {role} in {source} is a single value, expected an array.")
    return array


def _load(path: Path, member: str | None, copy: Path) -> np.ndarray:
    if path.is_dir():
        import zarr

        stored = zarr.open_array(str(path / (member or "")), mode="r")
        if stored.dtype.kind not in "biuf":
            return np.array(np.asarray(stored[:]).tolist())
        # Copied once, since each attribute would otherwise decode every chunk again.
        with writing_npy(copy, stored.shape, stored.dtype.str) as file:
            for part in pieces(stored, stored.chunks[0]):  # type: ignore[arg-type]
                file.write(np.asarray(stored[part]).tobytes())
    elif member:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as packed, copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
    elif path.suffix.lower() == ".txt":
        return np.loadtxt(path, np.float32, ndmin=2, encoding="utf-8-sig")
    else:
        copy = path
    return np.lib.format.open_memmap(copy, mode="r")
