"""Finding label files and image folders in the layouts that archives unpack to."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from attrbank.errors import AttrbankError

DEPTH = 4


def folders_under(root: Path, depth: int = DEPTH) -> Iterator[Path]:
    """`root` and the folders below it, shallowest first, without hidden ones and those that macOS adds."""
    level = [root] if root.is_dir() else []
    for _ in range(depth + 1):
        yield from level
        level = [
            Path(entry.path)
            for folder in level
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
            if entry.is_dir() and not entry.name.startswith((".", "__MACOSX"))
        ]


def search_file(root: Path, *names: str) -> Path | None:
    """The shallowest file under `root` with one of these names, in any letter case."""
    for folder in folders_under(root):
        for name in names:
            if (folder / name).is_file():
                return folder / name
        present = {entry.lower(): entry for entry in os.listdir(folder)}  # noqa: PTH208 (image folders are large)
        for name in names:
            if name.lower() in present and (folder / present[name.lower()]).is_file():
                return folder / present[name.lower()]
    return None


def find_file(root: Path, stated: str | None, *names: str) -> Path:
    """The file that `data.file` states, or else one with a usual name."""
    if stated:
        found = root / stated if (root / stated).is_file() else search_file(root, Path(stated).name)
    else:
        found = search_file(root, *names)
    if found is None:
        raise MissingData(f"there is no {stated or ' or '.join(names)} in {root}" if root.is_dir() else "")
    return found


def image_paths(root: Path, names: Sequence[str], near: Path | None = None) -> list[str]:
    """`names` as paths relative to `root`, under whichever folder holds the most of a sample of them.

    The folder of the label file, `near`, wins a tie. Where none holds any, the images are reported missing there.
    """
    base = near or root
    sample = names[:: max(1, len(names) // 20)]

    def held(folder: Path) -> int:
        return sum(os.path.isfile(folder / name) for name in sample)  # noqa: PTH113 (safe on any text)

    if held(base) < len(sample):
        base = max([base, *folders_under(root)], key=held)
    prefix = PurePosixPath(Path(os.path.relpath(base, root)).as_posix())
    if not prefix.parts:
        return list(names)
    return [name if os.path.isabs(name) else f"{prefix}/{name}" for name in names]  # noqa: PTH117


class MissingData(AttrbankError):
    """A reader did not find its files. `load_dataset` adds what was expected and where it is published."""
