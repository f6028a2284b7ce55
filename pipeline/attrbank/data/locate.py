"""Finding label files and image folders in the layouts that archives unpack to."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.data.splits import split_in_name
from attrbank.data.walk import HIDDEN

DEPTH = 4


def folders_under(root: Path, depth: int = DEPTH) -> Iterator[Path]:
    """`root` and the folders below it, shallowest first, without hidden ones and those that macOS adds."""
    level = [root] if root.is_dir() else []
    for _ in range(depth + 1):
        yield from level
        level = [child for folder in level for child in _subfolders(folder)]


def _subfolders(folder: Path) -> list[Path]:
    _, names, _ = next(os.walk(folder), (None, [], None))
    return [folder / name for name in sorted(names) if not name.startswith(HIDDEN)]


def search_file(root: Path, *names: str) -> Path | None:
    """The shallowest file under `root` with one of these names, in any letter case."""
    for folder in folders_under(root):
        for spelt in map(Spelling(folder), names):
            if spelt and (folder / spelt).is_file():
                return folder / spelt
    return None


def find_file(root: Path, stated: str | None, *names: str) -> Path:
    """The file that `data.file` states, or else one with a usual name."""
    as_stated = [path for path in (root / stated, Path(stated)) if path.is_file()] if stated else []
    if as_stated:
        return as_stated[0]
    if stated and Path(stated).name != stated:  # a file of that name in another folder is another file
        raise MissingData(f"there is no file {stated}" + ("" if Path(stated).is_absolute() else f" in {root}"))
    found = search_file(root, *([stated] if stated else names))
    if found is None:
        raise MissingData(f"there is no {stated or ' or '.join(names)} in {root}" if root.is_dir() else "")
    return found


def image_paths(root: Path, names: Sequence[str], near: Path | None = None, split: int | None = None) -> list[str]:
    """`names` as paths relative to `root`: under `near`, or if it holds none of a sample, under the folder that does.

    Where no folder does, they are left under `near`, to be reported missing there. `split` is the names' own.
    """
    base = near or root
    sample = names[:: max(1, len(names) // 20)]

    def held(folder: Path) -> int:
        return sum(spelt is not None for spelt in map(Spelling(folder), sample))

    if not held(base):
        counts = {folder: held(folder) for folder in folders_under(root)}
        holders = of_split([folder for folder, count in counts.items() if count], root, split)
        most = max((counts[folder] for folder in holders), default=0)
        best = [folder for folder in holders if counts[folder] == most]
        if len(best) > 1:
            raise AttrbankError(
                f"{sample[0]} and the other images are in both {best[0]} and {best[1]}. Name one with --data."
            )
        base = best[0] if best else base
    prefix = Path(os.path.relpath(base, root)).as_posix()
    spelling = Spelling(base)
    spelt = (spelling(name) or name for name in names)
    return [name if prefix == "." or os.path.isabs(name) else f"{prefix}/{name}" for name in spelt]  # noqa: PTH117


def of_split(folders: list[Path], root: Path, split: int | None) -> list[Path]:
    """Without the folders of other splits, if one is named for this split: train/ and test/ may each have a 1.jpg."""
    named = [split_in_name(os.path.relpath(folder, root)) for folder in folders]
    if split is None or split not in named:
        return folders
    return [folder for folder, own in zip(folders, named, strict=True) if own in (split, None)]


class MissingData(AttrbankError):
    """A reader did not find its files. `load_dataset` adds what was expected and where it is published."""


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Spelling:
    """Names as the disk spells them, since tables made on Windows or macOS are free with letter case and accents."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.folders: dict[str, tuple[str, set[str], dict[str, str]]] = {}

    def __call__(self, path: str) -> str | None:
        """`path` under the base as it is on disk; None if it is not there."""
        if os.path.isabs(path) or path.rpartition("/")[2] in ("", ".", ".."):  # noqa: PTH117
            return path if os.path.exists(self.base / path) else None  # noqa: PTH110
        folder, _, name = path.rpartition("/")
        if folder not in self.folders:
            spelt = self(folder) if folder else ""
            entries = set() if spelt is None else set(_entries(self.base / spelt))
            self.folders[folder] = (f"{spelt}/" if spelt else "", entries, {})
        prefix, entries, by_folded = self.folders[folder]
        if name in entries:
            return prefix + name
        if entries and not by_folded:
            by_folded.update({folded(entry): entry for entry in sorted(entries)})
        return prefix + by_folded[folded(name)] if folded(name) in by_folded else None


def _entries(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (image folders are large, and Path objects slow)
    except (OSError, ValueError):
        return []
