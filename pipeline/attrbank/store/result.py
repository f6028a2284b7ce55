"""A finished result at a path or URL, and its manifest, against which its files are checked as they are read.

Where its inputs lay is noted beside its folder, so that a shared result gives away no path and can point at none.
"""

import hashlib
import os
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import msgspec

from attrbank.core.messages import AttrbankError
from attrbank.core.text import is_url, redacted
from attrbank.settings.schema import LABEL_FILE_SETTINGS, WEIGHT_FILE_SETTINGS
from attrbank.store.files import json_digest, leaves_folder, write_json
from attrbank.store.kinds import KINDS
from attrbank.store.migration import migrated

PATH_SETTINGS = LABEL_FILE_SETTINGS + WEIGHT_FILE_SETTINGS

MANIFEST = "manifest.json"
IMAGE_DIGESTS = "images.safetensors"  # spells out what the data's digest sums up, so it is no content of its own
KEY_LENGTH = 12
XXH3 = "xxh3:"

T = TypeVar("T")


def hints_path(folder: Path) -> Path:
    """Return the file beside a result that notes where its inputs lay."""
    return folder.parent / f".{folder.name}.paths.json"


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """With each path cut to its last name, unless it is a label file's place within the data folder."""
    cut = {
        name: PureWindowsPath(value).name  # which takes either slash as a separator
        for name in PATH_SETTINGS
        if isinstance(value := settings.get(name), str) and (name in WEIGHT_FILE_SETTINGS or leaves_folder(value))
    }
    return settings | cut


def write_hints(folder: Path, settings: dict[str, Any], locations: dict[str, str]) -> None:
    """Note where a result's inputs lay."""
    if hints := locations | {name: settings[name] for name in PATH_SETTINGS if settings.get(name)}:
        write_json(hints_path(folder), hints)


def read_hints(folder: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The settings that name files, and the other locations. Nothing needs them, so a lost file gives none."""
    hints = {}
    with suppress(OSError, msgspec.DecodeError):
        hints = msgspec.json.decode(hints_path(folder).read_bytes(), type=dict[str, str])
    return {name: hints.pop(name) for name in PATH_SETTINGS if name in hints}, hints


class FileEntry(msgspec.Struct, frozen=True, array_like=True):
    size: int
    digest: str  # SHA-256 in hexadecimal, or XXH3 of 128 bits after its prefix

    @classmethod
    def of(cls, content: bytes, is_fast: bool) -> "FileEntry":
        hasher = _hasher(is_fast)
        hasher.update(content)
        return cls(len(content), XXH3 * is_fast + hasher.hexdigest())

    @classmethod
    def of_file(cls, path: Path, is_fast: bool) -> "FileEntry":
        with path.open("rb") as file:
            hasher = hashlib.file_digest(file, lambda: _hasher(is_fast))
        return cls(path.stat().st_size, XXH3 * is_fast + hasher.hexdigest())

    @property
    def is_fast(self) -> bool:
        return self.digest.startswith(XXH3)


def _hasher(is_fast: bool) -> Any:
    if not is_fast:
        return hashlib.sha256()
    import xxhash  # only banks need it, so an install for `predict` goes without

    return xxhash.xxh3_128()


class Inputs(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Digests of all that a result depends on, but for its settings."""

    upstream: str | None = None  # a bank's model, or a head's bank
    data: str | None = None  # the data set: images, labels and splits
    images: str | None = None  # its images alone
    boxes: str | None = None
    size: str | None = None  # of decoded images, as HEIGHTxWIDTH
    patches: bool = False  # whether features hold each patch too
    precision: str | None = None  # in which a frozen backbone ran
    members: list[str] = []  # the models that a model joins
    weights: str | None = msgspec.field(default=None, name="model.weights")
    init: str | None = msgspec.field(default=None, name="stage1.init")
    parent: str | None = None  # only in a bank in which an earlier release kept answers
    base: str | None = None  # the bank whose features a snapshot has
    change: str | None = None  # a snapshot's labels and names
    added: str | None = None  # and the images that it has beyond its base's
    loss: str | None = None  # what a user's own loss fitted
    head: str | None = None  # or a user's own head
    groups: str | None = None  # of a decorrelated head
    labels: str | None = None  # of the attributes that `extend` adds
    fit: str | None = None  # and the settings that it fits them with
    teacher: str | None = None  # of a student
    unlabelled: str | None = None  # and the further images that it learnt from
    table: str | None = None  # of a sweep
    heads: list[str] = []  # of an export
    request: str | None = None  # the options that asked for an export


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    kind: str
    version: int = 0  # of its format; set when it is written
    stage: str
    revision: int = msgspec.field(name="algorithm")  # of the stage that computed it
    key: str
    created: str = ""
    settings: dict[str, Any] = {}
    inputs: Inputs = Inputs()
    label_files: dict[str, str] = {}  # digests by path within the data folder, or by name if outside it
    upstream: str | None = None
    base: str | None = None  # for a snapshot and its heads, the key of the bank whose features it has
    is_experiment: bool = False  # for a snapshot, whether it was made with --answers or --no-answers
    locations: dict[str, str] = {}  # where inputs lay; kept beside the folder, by `write_hints`
    files: dict[str, FileEntry] = {}

    @property
    def digest(self) -> str:
        """Identifies the content: equal for equal files, whenever and wherever they were made."""
        return json_digest({name: entry for name, entry in self.files.items() if name != IMAGE_DIGESTS})

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files.values())


def result_key(stage: str, revision: int, settings: dict[str, Any], inputs: Inputs) -> str:
    """Return the short digest that names a result."""
    return json_digest([stage, revision, settings, inputs])[:KEY_LENGTH]


def write_manifest(folder: Path, draft: Manifest, known: Mapping[str, FileEntry] | None = None) -> None:
    """Record every file under `folder`, reading those that are not `known`. This finishes the result."""
    files, kind = {}, KINDS[draft.kind]
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != MANIFEST and not path.name.startswith("."):
            name = path.relative_to(folder).as_posix()
            files[name] = (known or {}).get(name) or FileEntry.of_file(path, kind.has_fast_digests)
    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = msgspec.structs.replace(draft, files=files, created=created, version=kind.version)
    content = msgspec.to_builtins(manifest) | {"settings": without_paths(draft.settings)}
    del content["locations"]
    write_json(folder / MANIFEST, {**content, "checksum": json_digest(content)})


def parse_manifest(text: bytes, where: str) -> Manifest:
    """Check a manifest of any release, and return it in today's terms. `where` is for messages."""
    damaged = f"The {MANIFEST} of {where} is damaged or is not attrbank's"
    try:
        content = msgspec.json.decode(text, type=dict[str, Any])
        _check_version(content.get("kind"), content.get("version"), where)
        checksum = content.pop("checksum", None)
        manifest = msgspec.convert(migrated(content), Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AttrbankError(f"{damaged}: {error}. Copy it again, or rebuild the result.") from error
    if checksum != json_digest(content):
        raise AttrbankError(f"{damaged}: it was changed after it was written. Copy it again, or rebuild the result.")
    if manifest.kind not in KINDS:
        raise AttrbankError(f"{where} holds a {manifest.kind!r}, which this attrbank does not know. Upgrade attrbank.")
    if not re.fullmatch("[0-9a-f]+", manifest.key):
        raise AttrbankError(f"{damaged}: its key is {manifest.key!r}.")
    for name in [*manifest.files, *manifest.label_files]:
        if leaves_folder(name):
            raise AttrbankError(f"{damaged}: it lists {name!r}, which lies outside its folder.")
    return msgspec.structs.replace(manifest, settings=without_paths(manifest.settings), locations={})


def _check_version(kind: object, version: object, where: str) -> None:
    """Comes before all other checks, since a newer format may have any shape."""
    known = KINDS.get(kind) if isinstance(kind, str) else None
    if known and isinstance(version, int) and version > known.version:
        raise AttrbankError(
            f"{where} has {kind} format {version}, and this attrbank reads up to {known.version}. Upgrade attrbank."
        )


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
        self._check(name, FileEntry.of(content, self.manifest.files[name].is_fast))
        return content

    def read_json(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(name), type=kind)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self.damaged(f"{name} does not follow the format ({error})") from error

    def checked_path(self, name: str) -> Path:
        """The path of a local file too large to hold in memory, once its digest has been checked."""
        if name not in self.manifest.files or not (Path(self.location) / name).is_file():
            raise self.damaged(f"{name} is missing")
        path = local_file(self.location, name)
        self._check(name, FileEntry.of_file(path, self.manifest.files[name].is_fast))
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
        if self.manifest.kind in ("pixels", "features") or self.manifest.stage == "snapshot":
            return "Delete that folder, and it will be made again."
        if self.manifest.kind == "export":
            return "Copy it again, or run `attrbank export` with --overwrite."
        return f"Copy it again, or rebuild it by running `attrbank {self.manifest.stage}` with --force."

    def _check(self, name: str, found: FileEntry) -> None:
        if found.digest != self.manifest.files[name].digest:
            raise self.damaged(f"{self.prefix}{name} differs from its digest in the manifest")
