"""Freeing space in the cache, and nowhere else."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from attrbank.core.messages import AttrbankError
from attrbank.store.cache import (
    DEMO_IMAGES,
    NEEDS,
    UNFINISHED,
    VIDEO_CROPS,
    heads_marker,
    is_held,
    lock_files,
    lock_path,
    locked,
    remove_if_free,
)
from attrbank.store.kinds import STAGES
from attrbank.store.result import MANIFEST, Result, hints_path

KEY = "[0-9a-f]" * 12
UNREADABLE = "unreadable result"  # damaged or newer, so it may need any model or bank
STRAY = re.compile(r"(^|/)(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")
OUR_NAME = re.compile(rf"(heads-of-)?{KEY}|\d+-\d+")  # of a result, or of the demo's images
REMADE = ("unfinished", "leftover", "pixels", "demo images")


class _Backbone(msgspec.Struct):
    backbone: str | None = None


@dataclass(frozen=True)
class Entry:
    kind: str
    key: str
    path: Path
    names: frozenset[str] = frozenset()  # the kind, key and digest by which others need it
    needs: frozenset[str] = frozenset()
    whole: bool = False
    holds_answers: bool = False  # an earlier release kept them in it, and the answers file lacks them
    foreign: str | None = None  # a file in it that is not attrbank's

    @property
    def locked_as(self) -> Path:
        return self.path.with_name(self.key) if self.kind in ("unfinished", "leftover") else self.path


@dataclass(frozen=True)
class Plan:
    going: list[Entry]
    kept: dict[Entry, str]  # with the reason


def plan_removal(root: Path, entries: list[Entry], keys: Sequence[str], everything: bool, dependents: bool) -> Plan:
    """What can go of these results, or of `everything`, or else of what is made again when needed."""
    wanted = [_by_key(entries, key, root) for key in keys]
    if not keys:
        wanted = [entry for entry in entries if everything or entry.kind in REMADE]
    return spare_needed(root, entries, _with_dependents(entries, wanted) if dependents else wanted)


def list_entries(root: Path, results: Iterable[Path], taken_in: Collection[str]) -> list[Entry]:
    """These folders of results, and the unfinished work, leftovers and pictures beside them.

    `taken_in` are the digests of the banks whose answers the answers file has.
    """

    def folders(*patterns: str) -> list[Path]:
        return sorted(path for pattern in patterns for path in root.glob(pattern) if path.is_dir())

    entries = [entry for folder in results if (entry := _of_result(folder, taken_in)).kind != "export"]
    for path in folders(f"*/{KEY}{UNFINISHED}"):
        needs = (path / NEEDS).read_text("utf-8").split() if (path / NEEDS).is_file() else []
        entries.append(Entry("unfinished", path.stem, path, needs=frozenset(needs)))
    entries += [
        Entry("leftover", path.stem[1:], path) for path in folders(*(f"{'*/' * n}.{KEY}.old" for n in range(3)))
    ]
    entries += [Entry("video crops", path.name, path) for path in folders(f"{VIDEO_CROPS}/{KEY}")]
    drawn = [path for path in folders(f"{DEMO_IMAGES}/*") if re.fullmatch(r"\d+-\d+", path.name)]
    return entries + [Entry("demo images", path.name, path) for path in drawn]


def _of_result(folder: Path, taken_in: Collection[str]) -> Entry:
    try:
        result = Result.open(folder)
    except AttrbankError:
        return Entry(UNREADABLE, folder.name, folder, needs=frozenset({"model", "bank"}))
    manifest = result.manifest
    needs = {
        manifest.inputs.upstream or manifest.upstream,
        *(manifest.inputs.members if manifest.kind == "model" else ()),
    }
    if manifest.kind == "head":  # it needs its model to be exported, even where its bank is elsewhere
        with suppress(AttrbankError):
            needs.add(result.read_json("head.json", _Backbone).backbone)
    sizes = {
        path.relative_to(folder).as_posix(): path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()
    }
    foreign = [name for name in sizes.keys() - manifest.files.keys() if name != MANIFEST and not STRAY.search(name)]
    return Entry(
        manifest.kind,
        manifest.key,
        folder,
        names=frozenset({manifest.kind, manifest.key, manifest.digest}),
        needs=frozenset(filter(None, needs)),
        whole=all(sizes.get(name) == file.size for name, file in manifest.files.items()),
        holds_answers=bool(manifest.inputs.parent) and manifest.digest not in taken_in,
        foreign=min(foreign, default=None),
    )


def _in_use(root: Path, entries: list[Entry]) -> set[Path]:
    parents = {root, *(entry.path.parent for entry in entries)}
    held = {result for parent in parents for result, files in lock_files(parent).items() if any(map(is_held, files))}

    def is_busy(entry: Entry) -> bool:
        is_being_swept = entry.kind == "head" and any(heads_marker(root, name) in held for name in entry.needs)
        return is_being_swept or entry.locked_as in held

    return {entry.path.resolve() for entry in entries if is_busy(entry)}


def _by_key(entries: list[Entry], key: str, root: Path) -> Entry:
    matches = [entry for entry in entries if (key and entry.key.startswith(key)) or entry.path == Path(key).absolute()]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise AttrbankError(
            f"Several have the key {key}. Name one by its path: {', '.join(str(m.path) for m in matches)}."
        )
    raise AttrbankError(f"Nothing in {root} has the key or path {key}. `attrbank status` lists the keys.")


def _with_dependents(entries: list[Entry], wanted: list[Entry]) -> list[Entry]:
    names = {name for entry in wanted for name in entry.names}
    listed = set(wanted)
    more = [entry for entry in entries if entry not in listed and entry.needs & names and entry.kind != UNREADABLE]
    return _with_dependents(entries, wanted + more) if more else wanted


def spare_needed(root: Path, entries: list[Entry], wanted: list[Entry]) -> Plan:
    """What can go, and why the rest of `wanted` cannot."""
    wanted = sorted(set(entries) & set(wanted), key=lambda entry: entry.path)
    kept = {}
    busy = _in_use(root, entries)
    for entry in wanted:
        if entry.path.resolve() != entry.path or root not in entry.path.parents:
            kept[entry] = "it is reached through a link, or is the cache itself"
        elif entry.kind == UNREADABLE or entry.foreign:
            kept[entry] = f"{entry.path / (entry.foreign or MANIFEST)} may be yours, so delete its folder yourself"
        elif entry.holds_answers:
            kept[entry] = (
                "it has answers that the answers file lacks, until a command such as `bank info` takes them in"
            )
        elif entry.path in busy or (entry.kind in ("demo images", "video crops") and busy):
            kept[entry] = "a running command uses it"
    going = [entry for entry in wanted if entry not in kept]
    while True:
        staying = set(entries) - set(going)
        users = {name: entry for entry in entries if entry in staying for name in entry.needs}
        spare_copies = {entry.names for entry in staying if entry.whole and entry.path.resolve() == entry.path}
        needed = {e: users[name] for e in going if e.names not in spare_copies for name in e.names & users.keys()}
        if not needed:
            return Plan(going, kept)
        kept |= {entry: f"the {user.kind} {user.key} needs it" for entry, user in needed.items()}
        going = [entry for entry in going if entry not in needed]


def remove_entry(entry: Entry) -> None:
    """Delete a folder of the cache, once no process is building it."""
    with locked(entry.locked_as):
        # Renamed first, so that a kill leaves a leftover for the next clean and no half of a result.
        leftover = entry.path.rename(entry.path.with_name(f".{os.urandom(6).hex()}.old"))
        hints_path(entry.path).unlink(missing_ok=True)
        shutil.rmtree(leftover)
    remove_if_free(lock_path(entry.locked_as))


def remove_free_locks(root: Path) -> None:
    """Those that no process holds. Only in attrbank's own folders, and never through a link."""
    for parent in [root, root / DEMO_IMAGES, root / VIDEO_CROPS, *(root / stage.folder for stage in STAGES.values())]:
        if not parent.is_symlink():
            for result, files in lock_files(parent).items():
                if OUR_NAME.fullmatch(result.name):
                    for file in files:
                        remove_if_free(file)
