"""Finding files: in folders, in the layouts that archives unpack to, and in another list of paths."""

import os
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from attrbank.core.messages import AttrbankError, listing, log
from attrbank.data.images import is_image_name, is_unread_image_name
from attrbank.data.splits import split_in_name
from attrbank.store.result import MANIFEST

HIDDEN = (".", "__MACOSX")
DEPTH = 4  # how far below a folder its files are sought

WHICH_FOLDER = "Write the folder into each path. For the labels of --dataset, you can also name it with --data."

# A label file in a folder of this kind has its images beside that folder.
_LABEL_FOLDER = re.compile(r"anno(tations?)?|anns?|labels?|meta(data)?|splits?|lists?|csvs?", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_UNDECODED = re.compile("[\udc80-\udcff]")  # how Python keeps a byte of a path that is not UTF-8
_NUMBERED = re.compile(r"(?:frame[_-]?)?0*(\d+)")

Places = dict[Path, list[str]]  # by folder, the files that one name may mean


def images_under(folder: Path) -> Iterator[Path]:
    """Yield the images among `files_under`, and log those in formats that are not read."""
    check_storable([folder.absolute()])
    files = list(files_under(folder))
    images = [path for path in files if is_image_name(path.name)]
    check_storable(images)
    if unread := [str(path) for path in files if is_unread_image_name(path.name)]:
        log.warning(listing(f"Passing over {len(unread):,} images. Convert them to JPEG or PNG:", unread))
    yield from images


def check_storable(paths: Iterable[Path | str]) -> None:
    """Refuse paths whose bytes are not UTF-8, as old archives unpack to, since results store paths as text."""
    if odd := [os.fsencode(path).decode(errors="backslashreplace") for path in paths if _UNDECODED.search(str(path))]:
        raise AttrbankError(listing("These paths are not UTF-8, so they cannot be stored. Rename them:", odd))


def relative(path: Path, root: Path) -> str:
    """Return `path` relative to `root`, with forward slashes. It may lead out of `root`."""
    text, folder = os.fspath(path), os.fspath(root) + os.sep
    is_below = text.startswith(folder) and ".." not in text  # as most are, for which relpath is slow
    return (text[len(folder) :] if is_below else os.path.relpath(text, root)).replace(os.sep, "/")


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files at any depth in order of name, without hidden ones. Linked folders are read once."""
    trees = [folder.resolve()]
    for parent, folders, names in os.walk(folder, onerror=_warn_unreadable, followlinks=True):
        folders[:] = [name for name in _visible(folders) if _is_new(Path(parent, name), trees)]
        yield from map(Path(parent).joinpath, _visible(names))


def _is_new(folder: Path, trees: list[Path]) -> bool:
    """Whether a walk that reads these `trees` should enter `folder`. A link that it follows is added to them."""
    target = folder.resolve()
    if not folder.is_symlink():
        return target not in trees  # an earlier link may have led to this folder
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


def _warn_unreadable(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):  # callers say so of a folder that is not there
        log.warning(f"Passing over the folder {error.filename}: {error.strerror}.")


def walk(root: Path, enter: Callable[[Path], bool] = lambda _: True) -> Iterator[tuple[Path, list[str]]]:
    """Yield `root` and the folders down to DEPTH, shallowest first, each with its files. Hidden names are skipped."""
    queue = deque([(root, 0)] if root.is_dir() else [])
    while queue:
        folder, depth = queue.popleft()
        _, folders, files = next(os.walk(folder), ("", [], []))
        yield folder, _visible(files)
        if depth < DEPTH:
            queue.extend((folder / name, depth + 1) for name in _visible(folders) if enter(folder / name))


def is_users_folder(folder: Path) -> bool:
    """Return whether a search for label files should enter a folder, which is no link, cache or result."""
    return not (folder.is_symlink() or folder.name == "cache" or os.path.isfile(folder / MANIFEST))  # noqa: PTH113


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(HIDDEN))


def search_file(root: Path, *names: str) -> Path | None:
    """Return the shallowest file under `root` with one of these names, in any letter case, or None."""
    for folder, _ in walk(root):
        for spelt in map(Spelling(folder), names):
            if spelt and (folder / spelt).is_file():
                return folder / spelt
    return None


def find_file(root: Path, stated: str | None, *names: str) -> Path:
    """Return the file that `data.file` states, or else one with a usual name. Raise MissingData if there is none."""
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
    """Return `names` relative to `root`: under `near`, or if it holds none of a sample, under the folder that does.

    Where no folder does, they are left under `near`, to be reported missing there. `split` is the names' own.
    """
    base = near or root
    sample = names[:: max(1, len(names) // 20)]

    def held(folder: Path) -> int:
        return sum(spelt is not None for spelt in map(Spelling(folder), sample))

    if not held(base):
        counts = {folder: held(folder) for folder, _ in walk(root)}
        holders = _of_split([folder for folder, count in counts.items() if count], root, split)
        most = max((counts[folder] for folder in holders), default=0)
        best = [folder for folder in holders if counts[folder] == most]
        if len(best) > 1:
            raise AttrbankError(f"{sample[0]} and the other images are in both {best[0]} and {best[1]}. {WHICH_FOLDER}")
        base = best[0] if best else base
    prefix = relative(base, root)
    spelling = Spelling(base)
    spelt = (spelling(name) or name for name in names)
    return [name if prefix == "." or os.path.isabs(name) else f"{prefix}/{name}" for name in spelt]  # noqa: PTH117


def locate_images(root: Path, names: Sequence[str], near: Path, split: int | None = None) -> list[str]:
    """Return `names` as paths relative to `root`. One that is not found stays as written, to be reported missing.

    Names may lack their extension, be paths of another machine or URLs, or have been changed by an upload.
    """
    paths = image_paths(root, names, near, split)
    is_there = Spelling(root)
    written = dict(zip(names, paths, strict=True))
    missing = sum(is_there(path) is None for path in written.values())
    if not missing or (missing < len(written) and any("/" in name for name in written)):
        return paths
    found = _relocated(list(written), search_root(root), split)
    if len(found) <= len(written) - missing:
        return paths
    prefixes = {folder: relative(folder, root) + "/" for folder, _ in set(found.values())}
    moved = {name: prefixes[folder].removeprefix("./") + file for name, (folder, file) in found.items()}
    example = next(name for name in moved if moved[name] != written[name])
    log.info(f"Found {len(moved):,} images by their file names, such as {example} at {root / moved[example]}.")
    return [moved.get(name, path) for name, path in zip(names, paths, strict=True)]


def search_root(root: Path) -> Path:
    """Return the folder below which images are sought."""
    return Path(os.path.normpath(root / "..")) if _LABEL_FOLDER.fullmatch(root.resolve().name) else root


def _relocated(names: list[str], root: Path, split: int | None) -> dict[str, tuple[Path, str]]:
    """Find the folder and file of each name. Names of one written folder are sought in one folder on disk."""
    index = _index(root)
    by_folder: dict[str, dict[str, Places]] = defaultdict(dict)
    for name in names if index else ():
        written, _, last = _as_path(name).rpartition("/")
        keys = (key := _folded(last), _UPLOAD_PREFIX.sub("", key), _number_key(key))
        by_folder[written][name] = next(filter(None, map(index.get, keys)), {})
    homes = {written: _home(written, places, root, split) for written, places in by_folder.items()}
    claimed = {home for written, home in homes.items() if home and _shared_steps(written, home)}
    found: dict[str, tuple[Path, str]] = {}
    for written, places in by_folder.items():
        home = homes[written]
        if home is None or (home in claimed and not _shared_steps(written, home)):
            continue  # cam1/7.jpg is missing, and cam2/7.jpg must not stand in for it
        is_spread = len(by_folder) == 1 and all(len(where) <= 1 for where in places.values())
        for name, where in places.items():
            for folder in where if is_spread else where.keys() & {home}:
                if len(where[folder]) > 1:
                    raise AttrbankError(
                        f"{name} could be {' or '.join(where[folder])} in {folder}. Give its full name."
                    )
                found[name] = (folder, where[folder][0])
    _refuse_shared_files(found)
    return found


def _index(root: Path) -> dict[str, Places]:
    index: dict[str, Places] = {}
    for folder, files in walk(root):
        for file in filter(is_image_name, files):
            stem = _folded(file).rpartition(".")[0]
            for key in {_folded(file), stem, _number_key(stem)}:
                index.setdefault(key, {}).setdefault(folder, []).append(file)
    return index


def _as_path(name: str) -> str:
    """Return the path within a URL, such as Label Studio's /data/local-files/?d=images/a.jpg."""
    if "?d=" in name:
        return unquote(name.partition("?d=")[2])
    return unquote(name.partition("?")[0]) if "://" in name or name.startswith("/data/upload/") else name


def _number_key(stem: str) -> str:
    """Return one key for 7, 007 and frame_000007, since spreadsheets drop zeros and videos have only numbers."""
    return f"/{numbered[1]}" if (numbered := _NUMBERED.fullmatch(stem)) else stem


def _home(written: str, places: dict[str, Places], root: Path, split: int | None) -> Path | None:
    """Choose the folder whose path ends most like the written one, and of those the one with most of its names."""
    held = Counter(folder for where in places.values() for folder in where)
    merits = {folder: (_shared_steps(written, folder), held[folder]) for folder in _of_split(list(held), root, split)}
    most = max(merits.values(), default=None)
    best = [folder for folder, merit in merits.items() if merit == most]
    if len(best) > 1 and (name := next((n for n, where in places.items() if len(where.keys() & best) > 1), None)):
        raise AttrbankError(f"{name} and other images are in both {best[0]} and {best[1]}. {WHICH_FOLDER}")
    return best[0] if best else None


def _shared_steps(written: str, folder: Path) -> int:
    endings = [_folded(written).split("/")[::-1], [_folded(step) for step in folder.absolute().parts[::-1]]]
    return len(os.path.commonprefix(endings))  # noqa: RUF071


def _refuse_shared_files(found: dict[str, tuple[Path, str]]) -> None:
    first: dict[tuple[Path, str], str] = {}
    for name, (folder, file) in found.items():
        if first.setdefault((folder, file), name) != name:
            raise AttrbankError(f"{first[folder, file]} and {name} would both be {folder / file}. Correct their paths.")


def _of_split(folders: list[Path], root: Path, split: int | None) -> list[Path]:
    """Drop the folders of other splits, if one is named for this split: train/ and test/ may each have a 1.jpg."""
    named = [split_in_name(os.path.relpath(folder, root)) for folder in folders]
    if split is None or split not in named:
        return folders
    return [folder for folder, own in zip(folders, named, strict=True) if own in (split, None)]


class MissingData(AttrbankError):
    """A reader did not find its files. `load_dataset` adds what was expected and where it is published."""


def _folded(name: str) -> str:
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
            by_folded.update({_folded(entry): entry for entry in sorted(entries)})
        return prefix + by_folded[_folded(name)] if _folded(name) in by_folded else None


def _entries(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (image folders are large, and Path objects slow)
    except (OSError, ValueError):
        return []


class PathIndex:
    """A list of paths in which others are looked up by how they end."""

    def __init__(self, known: Sequence[str]) -> None:
        self.whole: dict[str, list[int]] = defaultdict(list)
        self.endings: dict[str, list[int]] = defaultdict(list)
        for index, endings in enumerate(map(_endings, known)):
            self.whole[endings[0]].append(index)
            for ending in endings:
                self.endings[ending].append(index)

    def find(self, path: str) -> list[int]:
        """Return the known paths that equal `path`, or else end in it, or else are its longest ending."""
        endings = _endings(path)
        candidates = [self.whole.get(endings[0]), self.endings.get(endings[0]), *map(self.whole.get, endings[1:])]
        return next(filter(None, candidates), [])

    def find_all(self, paths: Sequence[str], among: str) -> np.ndarray:
        """Return the index of each path, which must match exactly one known path that no other matches."""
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
    """Return a path's folders and name, normalised for comparison."""
    return [step for step in _folded(path).replace("\\", "/").split("/") if step not in ("", ".", "..")]


def _endings(path: str) -> list[str]:
    steps = path_steps(path)
    return ["/".join(steps[start:]) for start in range(len(steps))] or [""]


def without_extension(path: str) -> str:
    """Return an image's path without its extension."""
    return path.rpartition(".")[0] if is_image_name(path) else path
