"""Files that appear whole or not at all: JSON, arrays, and CSV in which users' names stay text. And their digests."""

import csv
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from attrbank.core.messages import AttrbankError, log, readable_size

# A spreadsheet that splits at semicolons or tabs ignores our quotes, so a cell may start after any of those.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[=+\-@])|^(?= *[\t\r])""")
_LEAVING = re.compile(r"\A([/\\]|.:)|(\A|[/\\])\.\.([/\\]|\Z)|\0", re.DOTALL)  # a root, a drive, a step up or a null
_STAGING_LOCK = "attrbank.lock"
_GUARD = re.compile(r"(^|[;\t\r\n])'")


@contextmanager
def replacing(path: Path, within: Path | None = None) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` once the block has ended well."""
    if path.is_dir():
        raise AttrbankError(f"{path} is a folder. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = (within or path.parent) / f".{path.name}.{os.urandom(4).hex()}.tmp"
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def staging_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target` for long work. Those that killed processes left there are removed first.

    Unlike `tempfile`'s, it has the usual permissions, which on Windows stay with what is moved out of it.
    """
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    for lock in list(target.parent.glob(f".*.{'[0-9a-f]' * 8}.staging/{_STAGING_LOCK}")):
        with suppress(Timeout, OSError):
            with FileLock(lock, blocking=False):
                pass
            shutil.rmtree(lock.parent)
    folder = target.with_name(f".{target.name}.{os.urandom(4).hex()}.staging")
    folder.mkdir()
    try:
        with FileLock(folder / _STAGING_LOCK):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing_npy(path: Path, shape: tuple[int, ...], dtype: str) -> Iterator[BinaryIO]:
    """An .npy file to append rows to. A memory map would be simpler, but a full disk under one kills the process."""
    import numpy as np

    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        )
        yield file


def replace_folder(new: Path, target: Path) -> None:
    """Move `new` to `target`; what was there goes only once `new` is in place."""
    old = target.with_name(f".{target.name}.old")
    shutil.rmtree(old, ignore_errors=True)
    if target.exists():
        target.rename(old)
    new.rename(target)
    shutil.rmtree(old, ignore_errors=True)


def receipt_path(output: Path) -> Path:
    """Return the hidden file that says which command wrote an output."""
    return output.with_name(f".{output.name}.attrbank")


def leaves_folder(name: str) -> bool:
    """Whether this path, on any system, could lead out of the folder that it is joined to."""
    return bool(_LEAVING.search(name))


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON, whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_bytes(msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n")


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(content: Any) -> str:
    """Return the SHA-256 of `content` as compact JSON with sorted keys."""
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


def folder_size(path: Path, shared: bool = True) -> int:
    """Without `shared`, a file that another folder has by hard link does not count."""
    files = (file.stat() for file in path.rglob("*") if file.is_file())
    return sum(file.st_size for file in files if shared or file.st_nlink == 1)


def warn_if_disk_is_short(path: Path, needed: int, what: str, advice: str) -> None:
    """Warn if the disk of `path` has fewer than `needed` bytes free."""
    free = shutil.disk_usage(path).free
    if needed > free:
        log.warning(f"{what} may take {readable_size(needed)}, but {path} has {readable_size(free)} free. {advice}")


def as_text(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell


def from_text(cell: str) -> str:
    """Undo `as_text`, so that a table of ours can be read back."""
    return bare if "'" in cell and as_text(bare := _GUARD.sub(r"\1", cell)) == cell else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Stream `rows` to `path`, which is replaced only once they are all written."""
    with (
        replacing(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        plain, quoting = csv.writer(file), csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for row in chain([header], rows):
            cells = list(map(as_text, row))
            has_separator = any(isinstance(cell, str) and (";" in cell or "\t" in cell) for cell in cells)
            (quoting if has_separator else plain).writerow(cells)


def write_records(path: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Write a CSV file with a column for each key that any record has."""
    header = list(dict.fromkeys(name for record in records for name in record))
    write_csv(path, header, (map(record.get, header) for record in records))
