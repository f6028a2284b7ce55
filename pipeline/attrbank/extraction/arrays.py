"""Users' arrays in .npy, .npz, Zarr or text files, opened so that they can be read in pieces."""

import shlex
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.core.labels import SPLITS, TEST, TRAIN, VAL
from attrbank.core.messages import AttrbankError, log
from attrbank.data.splits import flagged_splits, parse_splits
from attrbank.data.tables.codings import cell_label
from attrbank.data.tables.columns import ROLE_NAMES
from attrbank.data.tables.sheets import plain_name
from attrbank.data.text import read_lines
from attrbank.store.files import writing_npy

PIECE_BYTES = 2**25

ROLES = ("labels", "logits", "split", "identities", "names", "images")


def pieces(array: np.ndarray, multiple: int = 1) -> Iterator[slice]:
    """Slice an array's rows into parts of about PIECE_BYTES, each a `multiple` of rows long."""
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


@dataclass(frozen=True)
class Given:
    sources: dict[str, str]  # by role; `paths` is an array of the archive that lists images under another name
    stated: frozenset[str]  # the roles that an option named
    count: int  # the features' rows
    spill: Path

    @classmethod
    def of(cls, features: str, stated: dict[str, str], count: int, spill: Path) -> "Given":
        bundled = members(features)
        sources = {role: features for role in ROLES if role in bundled}
        if paths := [name for name in bundled if plain_name(name).removesuffix("s") in ROLE_NAMES["image"]]:
            sources["paths"] = f"{features}:{paths[0]}"
        flags = [name for name in bundled if flagged_splits(name)]
        if flags and "split" not in sources | stated:
            raise AttrbankError(
                f"{features} has the array {flags[0]}, which may give the splits. If it does, add "
                f"--split {shlex.quote(f'{features}:{flags[0]}')}. If not, name the features as FILE:NAME."
            )
        return cls(sources | stated, frozenset(stated), count, spill)

    def values(self, role: str) -> np.ndarray:
        source = self.sources[role]
        if role not in ("labels", "logits") and Path(source).suffix.lower() == ".txt":
            return np.array(read_lines(Path(source)))
        values = open_array(source, role, self.spill)
        return values.astype(str) if values.dtype.kind == "S" else values

    def per_row(self, role: str) -> np.ndarray | None:
        values = self.values(role) if role in self.sources else None
        if values is not None and len(values) != self.count:
            raise AttrbankError(f"The features have {self.count:,} rows, but the {role} have {len(values):,}.")
        return values

    def texts(self, role: str) -> list[str]:
        values = self.values(role) if role == "names" else self.per_row(role)
        assert values is not None
        return values.astype(str).ravel().tolist()

    def names_are_images(self, attributes: int) -> bool:
        """An archive's `names` may be one for each row."""
        is_bundled = "names" in self.sources and "names" not in self.stated
        return is_bundled and len(self.values("names")) == self.count != attributes

    def image_names(self, attributes: int) -> list[str] | None:
        roles = ["images", "paths", *(["names"] if self.names_are_images(attributes) else [])]
        return next((self.texts(role) for role in roles if role in self.sources), None)

    def split(self) -> np.ndarray | None:
        """From names, from 0, 1 and 2, or from true and false under a name that says of which split."""
        values = self.per_row("split")
        if values is None:
            return None
        source, cells = self.sources["split"], values.ravel().tolist()
        answers = {cell: cell_label(str(cell), "0/1") for cell in set(cells)}
        if set(answers.values()) != {0, 1} and values.dtype != bool:
            return parse_splits(cells, source)
        is_true = np.array([answers[cell] for cell in cells], np.intp)
        name = Path(source).stem if Path(source).expanduser().exists() else source.rpartition(":")[2]
        if flagged := flagged_splits(name):
            log.info(f"Taking true in {source} for {SPLITS[flagged[1]]}, and false for {SPLITS[flagged[0]]}.")
            return np.array(flagged, np.int8)[is_true]
        is_numbered = all(str(cell) in ("0", "1", "0.0", "1.0") for cell in answers)
        if not is_numbered or is_true.mean() > 0.5:
            raise AttrbankError(
                f"The split in {source} has two values, and does not say whether true or 1 means train. Call the array "
                f"or its file is_train, is_val or is_test, or write train, val and test, or {TRAIN}, {VAL} and {TEST}."
            )
        return is_true.astype(np.int8)
