"""Finding images whose names a table does not give as they are on this disk.

Such names lack their extension, are paths of another machine or URLs, or were renamed by an upload.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.images import is_image_name
from attrbank.data.paths import HIDDEN, Spelling, folded, folders_under, image_paths, of_split

# A label file in a folder of this kind has its images beside that folder.
_LABEL_FOLDER = re.compile(r"anno(tations?)?|anns?|labels?|meta(data)?|splits?|lists?|csvs?", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_NUMBERED = re.compile(r"(?:frame[_-]?)?0*(\d+)")

Places = dict[Path, list[str]]  # by folder, the files that one name may mean


def located(root: Path, names: Sequence[str], near: Path, split: int | None = None) -> list[str]:
    """`names` as paths relative to `root`. One that is not found stays as written, to be reported missing."""
    paths = image_paths(root, names, near, split)
    is_there = Spelling(root)
    written = dict(zip(names, paths, strict=True))
    missing = sum(is_there(path) is None for path in written.values())
    if not missing or (missing < len(written) and any("/" in name for name in written)):
        return paths
    found = _relocated(list(written), search_root(root), split)
    if len(found) <= len(written) - missing:
        return paths
    prefixes = {folder: Path(os.path.relpath(folder, root)).as_posix() + "/" for folder, _ in set(found.values())}
    moved = {name: prefixes[folder].removeprefix("./") + file for name, (folder, file) in found.items()}
    example = next(name for name in moved if moved[name] != written[name])
    log.info(f"Found {len(moved):,} images by their file names, such as {example} at {root / moved[example]}.")
    return [moved.get(name, path) for name, path in zip(names, paths, strict=True)]


def search_root(root: Path) -> Path:
    """The folder below which images are sought."""
    return Path(os.path.normpath(root / "..")) if _LABEL_FOLDER.fullmatch(root.resolve().name) else root


def _relocated(names: list[str], root: Path, split: int | None) -> dict[str, tuple[Path, str]]:
    """The folder and file of each name. Names of one written folder are sought in one folder of the disk."""
    index = _index(root)
    by_folder: dict[str, dict[str, Places]] = defaultdict(dict)
    for name in names if index else ():
        written, _, last = _as_path(name).rpartition("/")
        by_folder[written][name] = next(filter(None, map(index.get, _keys_sought(last))), {})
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
    for folder in folders_under(root):
        for file in sorted(next(os.walk(folder), ("", [], []))[2]):
            if is_image_name(file) and not file.startswith(HIDDEN):
                stem = folded(file).rpartition(".")[0]
                for key in {folded(file), stem, _number_key(stem)}:
                    index.setdefault(key, {}).setdefault(folder, []).append(file)
    return index


def _as_path(name: str) -> str:
    """The path within a URL, such as Label Studio's /data/local-files/?d=images/a.jpg."""
    if "?d=" in name:
        return unquote(name.partition("?d=")[2])
    return unquote(name.partition("?")[0]) if "://" in name or name.startswith("/data/upload/") else name


def _keys_sought(file: str) -> list[str]:
    key = folded(file)
    return [key, _UPLOAD_PREFIX.sub("", key), _number_key(key)]


def _number_key(stem: str) -> str:
    """Equal for 7, 007 and frame_000007, since spreadsheets drop zeros and videos give only numbers."""
    return f"/{numbered[1]}" if (numbered := _NUMBERED.fullmatch(stem)) else stem


def _home(written: str, places: dict[str, Places], root: Path, split: int | None) -> Path | None:
    """The folder whose path ends most like the written one, and of those the one with most of its names."""
    held: dict[Path, int] = defaultdict(int)
    for where in places.values():
        for folder in where:
            held[folder] += 1
    merits = {folder: (_shared_steps(written, folder), held[folder]) for folder in of_split(list(held), root, split)}
    most = max(merits.values(), default=None)
    best = [folder for folder, merit in merits.items() if merit == most]
    if len(best) > 1 and (name := next((n for n, where in places.items() if len(where.keys() & best) > 1), None)):
        raise AttrbankError(f"{name} and other images are in both {best[0]} and {best[1]}. Name one with --data.")
    return best[0] if best else None


def _shared_steps(written: str, folder: Path) -> int:
    endings = [folded(written).split("/")[::-1], [folded(step) for step in folder.absolute().parts[::-1]]]
    return len(os.path.commonprefix(endings))  # noqa: RUF071


def _refuse_shared_files(found: dict[str, tuple[Path, str]]) -> None:
    first: dict[tuple[Path, str], str] = {}
    for name, (folder, file) in found.items():
        if first.setdefault((folder, file), name) != name:
            raise AttrbankError(f"{first[folder, file]} and {name} would both be {folder / file}. Correct their paths.")
