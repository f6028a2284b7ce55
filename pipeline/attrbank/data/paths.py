"""Finding files: in folders, in the layouts that archives unpack to, and in another list of paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.core.log import log
from attrbank.data.images import is_image_name, is_unread_image_name
from attrbank.data.splits import split_in_name

HIDDEN = (".", "__MACOSX")

DEPTH = 4


def images_under(folder: Path) -> Iterator[Path]:
    """The images among `files_under`. Those in formats that are not read are counted aloud."""
    unread = []
    for path in files_under(folder):
        if is_image_name(path.name):
            yield path
        elif is_unread_image_name(path.name):
            unread.append(str(path))
    if unread:
        log.warning(listing(f"Passing over {len(unread):,} images. Convert them to JPEG or PNG:", unread))


def files_under(folder: Path) -> Iterator[Path]:
    """The files in a folder and below it, in order of name, without hidden ones. Linked folders are read once."""
    trees = [folder.resolve()]
    for parent, folders, names in os.walk(folder, onerror=_warn_of, followlinks=True):
        shown = sorted(name for name in folders if not name.startswith(HIDDEN))
        folders[:] = [name for name in shown if _is_new(Path(parent, name), trees)]
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith(HIDDEN))


def _is_new(folder: Path, trees: list[Path]) -> bool:
    """Whether a walk that reads these `trees` should enter `folder`. A link that it follows is added to them."""
    target = folder.resolve()
    if not folder.is_symlink():
        return target not in trees  # which an earlier link led to
    if trees[0].is_relative_to(target):
        log.warning(f"Passing over the link {folder}, which leads back up to {target}.")
        return False
    if any(_is_reached(target, tree) for tree in trees):
        log.info(f"Passing over the link {folder}, since {target} is read under another name.")
        return False
    trees.append(target)
    return True


def _is_reached(folder: Path, tree: Path) -> bool:
    return folder.is_relative_to(tree) and not any(step.startswith(HIDDEN) for step in folder.relative_to(tree).parts)


def _warn_of(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):  # callers say so of a folder that is not there
        log.warning(f"Passing over the folder {error.filename}: {error.strerror}.")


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


class PathIndex:
    def __init__(self, known: Sequence[str]) -> None:
        self.whole: dict[str, list[int]] = defaultdict(list)
        self.endings: dict[str, list[int]] = defaultdict(list)
        for index, endings in enumerate(map(_endings, known)):
            self.whole[endings[0]].append(index)
            for ending in endings:
                self.endings[ending].append(index)

    def find(self, path: str) -> list[int]:
        """The known paths that equal `path`, or else end in it, or else are the longest ending of it."""
        endings = _endings(path)
        candidates = [self.whole.get(endings[0]), self.endings.get(endings[0]), *map(self.whole.get, endings[1:])]
        return next(filter(None, candidates), [])

    def find_all(self, paths: Sequence[str], among: str) -> np.ndarray:
        """The index of each path, which must match exactly one known path that no other matches."""
        first: dict[int, str] = {}
        problems = []
        for path in paths:
            matches = self.find(path)
            if len(matches) != 1:
                problems.append(
                    f"{path} fits {len(matches)} of them; give more of its path" if matches else f"{path} is not there"
                )
            elif matches[0] in first:
                problems.append(f"{path} is listed twice")
            else:
                first[matches[0]] = path
        if problems:
            raise AttrbankError(listing(f"These images cannot be matched with those of {among}:", problems))
        return np.array(list(first), np.int64)


def path_steps(path: str) -> list[str]:
    """Its folders and name, as they compare."""
    return [step for step in folded(path).replace("\\", "/").split("/") if step not in ("", ".", "..")]


def _endings(path: str) -> list[str]:
    steps = path_steps(path)
    return ["/".join(steps[start:]) for start in range(len(steps))] or [""]


def without_extension(path: str) -> str:
    return path.rpartition(".")[0] if is_image_name(path) else path
