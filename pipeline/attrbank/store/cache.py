"""The cache: finding finished results, and building new ones so that they resume and appear whole."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from attrbank.errors import AttrbankError
from attrbank.progress import log
from attrbank.store.files import replace_folder
from attrbank.store.manifest import MANIFEST, Manifest, write_manifest
from attrbank.store.result import Result

UNFINISHED = ".partial"
HEAD_FOLDERS = ("refit", "decorrelate", "extend", "sweep")
SEARCH_DEPTH = 3

# Given a folder for the result's files, and one for work that lets an interrupted run resume.
Builder = Callable[[Path, Path], None]


@dataclass(frozen=True)
class Cache:
    path: Path

    def folder(self, draft: Manifest) -> Path:
        return self.path / draft.stage.replace(" ", "-") / draft.key

    def results(self, kind: str | None = None) -> list[Result]:
        """Finished results, oldest first, wherever they lie: a copied bank may have any name."""
        skipped = {"demo-images", *(HEAD_FOLDERS if kind in ("model", "bank") else ())}
        found: dict[tuple[str, str], Result] = {}
        for folder in _result_folders(self.path, skipped, SEARCH_DEPTH):
            try:
                result = Result.open(folder)
            except AttrbankError as error:
                log.warning(f"Passing over a result. {error}")
                continue
            if kind in (None, result.manifest.kind):
                found.setdefault((result.key, result.manifest.digest), result)
        return sorted(found.values(), key=lambda result: (result.manifest.created, result.key))

    def by_key(self, key: str) -> Result:
        """The result with this key or start of a key, or in this folder."""
        if (Path(key) / MANIFEST).is_file() or not re.fullmatch("[0-9a-f]+", key):
            return Result.open(key)
        matches = [result for result in self.results() if result.key.startswith(key)]
        if len(matches) == 1:
            return matches[0]
        fault = f"Several results ({', '.join(m.where for m in matches)}) have" if matches else "No result has"
        raise AttrbankError(f"{fault} the key {key} in {self.path}. `attrbank status` lists the keys.")

    def by_digest(self, kind: str, digest: str | None) -> Result | None:
        return next((result for result in self.results(kind) if result.manifest.digest == digest), None)

    def finished(self, draft: Manifest) -> Result | None:
        folder = self.folder(draft)
        if not (folder / MANIFEST).is_file():
            return None
        result = Result.open(folder, draft.kind)
        result.check_present()
        return result

    def produce(self, draft: Manifest, build: Builder, force: bool = False) -> tuple[Result, bool]:
        """The result that `draft` describes, built unless it is there, and whether it was reused."""
        if not force and (result := self.finished(draft)):
            return result, True
        folder = self.folder(draft)
        work = folder.with_name(folder.name + UNFINISHED)
        with locked(folder):
            if not force and (result := self.finished(draft)):  # another process got there first
                return result, True
            output, scratch = work / "result", work / "scratch"
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir(parents=True)
            scratch.mkdir(exist_ok=True)
            try:
                build(output, scratch)
            except BaseException:
                if not any(scratch.iterdir()):
                    shutil.rmtree(work, ignore_errors=True)
                raise
            write_manifest(output, draft)
            replace_folder(output, folder)
            shutil.rmtree(work, ignore_errors=True)
        return Result.open(folder), False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock of a result. The operating system frees it when its process dies."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info(f"Another process is computing {folder}; waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _result_folders(folder: Path, skipped: set[str], depth: int) -> Iterator[Path]:
    if (folder / MANIFEST).is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not (child.name.startswith(".") or child.name.endswith(UNFINISHED) or child.name in skipped):
                yield from _result_folders(child, skipped, depth - 1)
