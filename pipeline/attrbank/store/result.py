"""A finished result at a path or URL, whose files are checked against its manifest as they are read."""

import hashlib
import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from attrbank.core.errors import AttrbankError
from attrbank.core.text import is_url, redacted
from attrbank.store.files import file_digest
from attrbank.store.manifest import MANIFEST, Manifest, parse_manifest, read_hints

T = TypeVar("T")


def local_file(folder: str, name: str) -> Path:
    """The plain file `name`, which must really lie in the folder: a stranger's link could lead anywhere."""
    path = Path(os.path.realpath(Path(folder) / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise AttrbankError(f"{Path(folder) / name} is a link that leads out of its folder. Copy it with `cp -RL`.")
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileNotFoundError(path)
    return path


def read_file(location: str, name: str, size: int | None = None) -> bytes:
    """The bytes of `name` under a folder or URL. Raises FileNotFoundError where there is no such file.

    From a URL, a failed request is made again, and so is one that gives fewer than `size` bytes.
    """
    if not is_url(location):
        return local_file(location, name).read_bytes()
    from attrbank.store.remote import read_remote

    return read_remote(location, name, size)


class Damaged(AttrbankError):
    """A result's files are not what its manifest says. `fault` is the finding alone."""

    fault = ""


@dataclass(frozen=True)
class Result:
    location: str = field(repr=False)  # may hold credentials: show `where` instead
    manifest: Manifest = field(repr=False)
    prefix: str = ""  # of its files' paths, where it is a part of another result

    @classmethod
    def open(cls, location: str | os.PathLike[str], kind: str | None = None) -> "Result":
        location = os.fspath(location)
        if not is_url(location):
            location = str(Path(location).expanduser().absolute())
        where = redacted(location)
        try:
            manifest = parse_manifest(read_file(location, MANIFEST), where)
        except (FileNotFoundError, NotADirectoryError):
            raise AttrbankError(
                f"{where} is no {kind or 'key, model or result'}: it has no {MANIFEST}. "
                "Check the path; if this is a copy, let it finish."
            ) from None
        if kind and manifest.kind != kind:
            raise AttrbankError(f"{where} is no {kind}: it holds the {manifest.kind} made by `{manifest.stage}`.")
        if not is_url(location):
            paths, locations = read_hints(Path(location))
            manifest = msgspec.structs.replace(manifest, settings=manifest.settings | paths, locations=locations)
        return cls(location, manifest)

    @property
    def where(self) -> str:
        return redacted(self.location)

    @property
    def key(self) -> str:
        return self.manifest.key

    def read(self, name: str) -> bytes:
        try:
            entry = self.manifest.files.get(name)
            content = read_file(self.location, self.prefix + name, entry.size) if entry else None
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            content = None
        if content is None:
            raise self.damaged(f"{self.prefix}{name} is missing")
        self._check(name, hashlib.sha256(content).hexdigest())
        return content

    def read_json(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(name), type=kind)
        except msgspec.DecodeError as error:
            raise self.damaged(f"{name} does not follow the format ({error})") from error

    def checked_path(self, name: str) -> Path:
        """The path of a local file too large to hold in memory, once its digest has been checked."""
        if name not in self.manifest.files or not (Path(self.location) / name).is_file():
            raise self.damaged(f"{name} is missing")
        path = local_file(self.location, name)
        self._check(name, file_digest(path))
        return path

    def share(self, name: str, target: Path) -> None:
        """Put a checked file at `target`, by hard link where that can be."""
        if not is_url(self.location):
            with suppress(OSError):  # another file system, or one without links
                return os.link(self.checked_path(name), target)
        target.write_bytes(self.read(name))

    def check_present(self) -> None:
        """A quick look at a local result's file sizes, before it is reported as reused."""
        for name, entry in self.manifest.files.items():
            path = Path(self.location) / name
            if not path.is_file() or path.stat().st_size != entry.size:
                raise self.damaged(f"{name} is missing or has the wrong size")

    def damaged(self, fault: str) -> Damaged:
        error = Damaged(f"The {self.manifest.kind} at {self.where} is damaged: {fault}. {self.remedy}")
        error.fault = fault
        return error

    @property
    def remedy(self) -> str:
        if self.manifest.kind in ("pixels", "features"):
            return "Delete that folder, and it will be made again."
        return f"Copy it again, or rebuild it by running `attrbank {self.manifest.stage}` with --force."

    def _check(self, name: str, digest: str) -> None:
        if digest != self.manifest.files[name].sha256:
            raise self.damaged(f"{self.prefix}{name} differs from its digest in the manifest")
