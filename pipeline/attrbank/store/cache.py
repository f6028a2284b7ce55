"""The cache: building results by their keys so that they resume and appear whole, their locks, and their names."""

import errno
import os
import re
import shutil
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from attrbank.core.messages import AttrbankError, log
from attrbank.store.files import replace_folder, replacing
from attrbank.store.kinds import STAGES
from attrbank.store.result import KEY_LENGTH, MANIFEST, FileEntry, Manifest, Result, write_hints, write_manifest

_LOCK_NAME = re.compile(r"\.(?P<result>.+?)\.(lock|[0-9a-f]{8}\.lease)")

UNFINISHED = ".partial"
NEEDS = "needs.txt"  # in unfinished work: the digest of the result that it builds on
DEMO_IMAGES, VIDEO_CROPS = "demo-images", "video-crops"
GIT_IGNORE = ".gitignore"

# Given a folder for the result's files, and one for work that lets an interrupted run resume.
# It may give the entries of files whose digests it knows, which are then not read again.
Builder = Callable[[Path, Path], Mapping[str, FileEntry] | None]

NAMES = ".names"
NAME = re.compile(r"[^\W_][\w.+=-]{0,99}")


def lock_path(folder: Path) -> Path:
    """Return the file that is locked while this result is built. The system frees a lock when its process dies."""
    return folder.parent / f".{folder.name}.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the one lock for building a result, after waiting for whoever has it."""
    from filelock import FileLock, Timeout

    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_path(folder))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info(f"Another process is computing {folder}; waiting for it.")
        lock.acquire()
    while not lock_path(folder).exists():  # `clean` removed it meanwhile, and the next process would make another
        lock.release()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Lease:
    """Marks a result as being read for as long as this object lives. Any number of readers may have one."""

    def __init__(self, folder: Path) -> None:
        from filelock import FileLock

        path, owner = folder.parent / f".{folder.name}.{os.urandom(4).hex()}.lease", os.getpid()
        lock = FileLock(path, thread_local=False)
        with suppress(OSError):  # whoever cannot write here cannot clean here
            lock.acquire()

        def end() -> None:
            if owner == os.getpid():  # not in a forked worker
                lock.release()
                with suppress(OSError):
                    path.unlink()

        weakref.finalize(self, end)  # at the interpreter's exit too


def lock_files(parent: Path) -> dict[Path, list[Path]]:
    """The locks and leases in a folder, by the result that each is for. One listing serves any number of results."""
    files = defaultdict(list)
    for name in os.listdir(parent) if parent.is_dir() else ():  # noqa: PTH208
        if match := _LOCK_NAME.fullmatch(name):
            files[parent / match["result"]].append(parent / name)
    return files


def remove_if_free(path: Path) -> None:
    """Delete a lock file, unless a process holds it."""
    from filelock import FileLock, Timeout

    # Windows refuses to delete a file that is open, and there filelock deletes it on release.
    with suppress(Timeout, OSError), FileLock(path, blocking=False):
        path.unlink()


def is_held(path: Path) -> bool:
    """Return whether a process holds this lock file."""
    from filelock import FileLock, Timeout

    if not path.exists():
        return False
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


@dataclass(frozen=True)
class Cache:
    path: Path
    _leases: dict[Path, Lease] = field(default_factory=dict, compare=False, repr=False)

    def hold(self, result: Result) -> Result:
        """Keep `clean` away from a result for as long as this object lives, which is one command."""
        folder = Path(result.location)
        in_a_cache = folder.is_relative_to(self.path.absolute()) or _lies_in_a_cache(folder)
        if in_a_cache and folder not in self._leases:
            self._leases[folder] = Lease(folder)
        return result

    def hold_heads_of(self, bank: Result) -> None:
        """As `hold`, for all heads of a bank at once: a sweep may have more than a process may have open files."""
        marker = heads_marker(self.path, bank.manifest.digest)
        if marker not in self._leases:
            with suppress(OSError):
                self.create()
            self._leases[marker] = Lease(marker)

    def create(self, *folders: Path) -> None:
        """Make the cache, and these folders in it, such that git ignores them: they hold every picture."""
        self.path.mkdir(parents=True, exist_ok=True)
        ours = {stage.folder for stage in STAGES.values()} | {DEMO_IMAGES, VIDEO_CROPS}
        found = [path for path in self.path.iterdir() if path.name == GIT_IGNORE or not path.name.startswith(".")]
        is_shared = (self.path / ".git").exists() or any(path.name not in ours for path in found)
        # In a folder that has other files too, only the cache's own folders are hidden.
        for folder in [*folders, *(path for path in found if path.name in ours)] + [self.path] * (not is_shared):
            folder.mkdir(exist_ok=True)
            with suppress(OSError), (folder / GIT_IGNORE).open("x", encoding="utf-8") as file:
                file.write("*\n")

    def check_writable(self) -> None:
        """Fail before work whose result could not be kept."""
        self.create()
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))

    def folder(self, draft: Manifest) -> Path:
        return self.path / STAGES[draft.stage].folder / draft.key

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
        self.create(folder.parent)
        with locked(folder):
            if not force and (result := self.finished(draft)):  # another process got there first
                return result, True
            output, scratch = work / "result", work / "scratch"
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir(parents=True)
            scratch.mkdir(exist_ok=True)
            (work / NEEDS).write_text(draft.inputs.upstream or "", "utf-8")
            try:
                known = build(output, scratch)
            except BaseException:
                if not any(scratch.iterdir()):
                    shutil.rmtree(work, ignore_errors=True)
                raise
            write_manifest(output, draft, known)
            write_hints(folder, draft.settings, draft.locations)
            replace_folder(output, folder)
            shutil.rmtree(work, ignore_errors=True)
        return Result.open(folder), False


def _lies_in_a_cache(folder: Path) -> bool:
    """Whether another cache holds this result, so that its `clean` could remove it."""
    return folder.parent.name in {stage.folder for stage in STAGES.values()}


def heads_marker(root: Path, bank_digest: str) -> Path:
    """What is leased to hold the heads of a bank. No such folder exists."""
    return root / f"heads-of-{bank_digest[:KEY_LENGTH]}"


def read_names(root: Path) -> dict[str, str]:
    """The key of each name."""
    files = sorted((root / NAMES).glob("[!.]*"))
    return {
        file.name: file.read_text("utf-8").strip() for file in files if file.is_file() and NAME.fullmatch(file.name)
    }


def write_name(root: Path, name: str, key: str) -> None:
    """Give the result `key` a name, or move that name to it."""
    if not NAME.fullmatch(name) or re.fullmatch("[0-9a-f]+", name):
        raise AttrbankError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits and . _ + = -, starting with a letter or digit, "
            "and not only 0 to 9 and a to f, which would read as a key."
        )
    with replacing(root / NAMES / name) as temporary:
        temporary.write_text(key, "utf-8")


def forget_absent(root: Path, gone: Collection[str]) -> None:
    """Drop the names of these keys."""
    for name, key in read_names(root).items():
        if key in gone:
            (root / NAMES / name).unlink(missing_ok=True)
