"""The cache: finding finished results, and building new ones so that they resume and appear whole."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.store.files import replace_folder
from attrbank.store.hints import write_hints
from attrbank.store.locks import Lease, lock_path, locked
from attrbank.store.manifest import MANIFEST, Manifest, write_manifest
from attrbank.store.result import Result

UNFINISHED = ".partial"
NEEDS = "needs.txt"  # in unfinished work: the digest of the result that it builds on
DEMO_IMAGES = "demo-images"
HEAD_FOLDERS = ("refit", "decorrelate", "extend", "sweep")
SEARCH_DEPTH = 3

# Given a folder for the result's files, and one for work that lets an interrupted run resume.
Builder = Callable[[Path, Path], None]


@dataclass(frozen=True)
class Cache:
    path: Path
    _leases: dict[Path, Lease] = field(default_factory=dict, compare=False, repr=False)

    def hold(self, result: Result) -> Result:
        """Keep `clean` away from a result for as long as this object lives, which is one command."""
        folder = Path(result.location)
        in_a_cache = folder.is_relative_to(self.path.absolute()) or lock_path(folder).exists()
        if in_a_cache and folder not in self._leases:
            self._leases[folder] = Lease(folder)
        return result

    def check_writable(self) -> None:
        """Fail before work whose result could not be kept."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))

    def folder(self, draft: Manifest) -> Path:
        return self.path / draft.stage.replace(" ", "-") / draft.key

    def results(self, kind: str | None = None) -> list[Result]:
        """Finished results, oldest first, wherever they lie: a copied bank may have any name."""
        found: dict[tuple[str, str], Result] = {}
        for folder in self.folders(kind):
            try:
                result = Result.open(folder)
            except AttrbankError as error:
                log.warning(f"Passing over a result. {error}")
                continue
            if kind in (None, result.manifest.kind):
                found.setdefault((result.key, result.manifest.digest), result)
        return sorted(found.values(), key=lambda result: (result.manifest.created, result.key))

    def folders(self, kind: str | None = None) -> Iterator[Path]:
        """Those with a manifest, among which any results of this kind are."""
        skipped = {DEMO_IMAGES, *(HEAD_FOLDERS if kind in ("model", "bank") else ())}
        return _result_folders(self.path, skipped, SEARCH_DEPTH)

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
            (work / NEEDS).write_text(draft.inputs.get("upstream", ""), "utf-8")
            try:
                build(output, scratch)
            except BaseException:
                if not any(scratch.iterdir()):
                    shutil.rmtree(work, ignore_errors=True)
                raise
            write_manifest(output, draft)
            write_hints(folder, draft.settings, draft.locations)
            replace_folder(output, folder)
            shutil.rmtree(work, ignore_errors=True)
        return Result.open(folder), False


def _result_folders(folder: Path, skipped: set[str], depth: int) -> Iterator[Path]:
    if (folder / MANIFEST).is_file():
        yield folder
    elif depth and folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not (child.name.startswith(".") or child.name.endswith(UNFINISHED) or child.name in skipped):
                yield from _result_folders(child, skipped, depth - 1)
