"""Who is building or reading a result. The operating system frees a lock when its process dies."""

import os
import re
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attrbank.core.log import log

_LOCK_NAME = re.compile(r"\.(?P<result>.+?)\.(lock|[0-9a-f]{8}\.lease)")


def lock_path(folder: Path) -> Path:
    """Return the file that is locked while this result is built."""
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
