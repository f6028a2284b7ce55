"""`status`, `show`, `name` and `clean`. None of them loads NumPy."""

import operator
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict

from msgspec.structs import replace as with_fields

from attrbank.answers.file import TakenIn
from attrbank.api.options import Metrics, PathLike
from attrbank.core.messages import AttrbankError, log, nearest
from attrbank.resolve.request import answers_at, cache_at
from attrbank.resolve.resolver import all_folders, all_results, by_key
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, checked, to_flat, within
from attrbank.store.cache import UNFINISHED, forget_absent, read_names, write_name
from attrbank.store.clean import (
    Entry,
    Plan,
    list_entries,
    plan_removal,
    remove_entry,
    remove_free_locks,
    spare_needed,
)
from attrbank.store.files import folder_size
from attrbank.store.keys import Lineage, settings_of
from attrbank.store.kinds import KINDS, STAGES, sections_of
from attrbank.store.records import METRICS, read_metrics
from attrbank.store.result import Manifest, Result

Row = dict[str, Any]
ABSENT = object()
FIELDS = ("stage", "key", "dataset", "upstream", "created", "bytes")
COMPARISONS = {
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}

NEXT_STAGE = {"model": "stage2", "bank": "refit"}


def _distinguishing(results: list[Result]) -> list[Flat]:
    """For each result, its values of the settings that vary among those of its stage with the same upstream."""
    defaults = to_flat(Settings())
    owns, values = [], defaultdict[tuple[str, str | None, str], set[str]](set)
    for manifest in (result.manifest for result in results):
        sections = STAGES[manifest.stage].keyed_by if manifest.stage in STAGES else ()
        owns.append({name: manifest.settings.get(name, value) for name, value in within(defaults, *sections).items()})
        for name, value in owns[-1].items():
            values[manifest.stage, manifest.upstream, name].add(repr(value))
    return [
        {
            name: value
            for name, value in own.items()
            if len(values[result.manifest.stage, result.manifest.upstream, name]) > 1
        }
        for result, own in zip(results, owns, strict=True)
    ]


def _condition(text: str) -> Callable[[Row, Result], bool]:
    """From such text as `mA>80`, `refit.loss=bce` or `stage=refit`. A result with no such value fails it."""
    match = re.fullmatch(rf"\s*([\w.]+)\s*({'|'.join(COMPARISONS)})\s*(.*?)\s*", text)
    if not match:
        raise AttrbankError(f"--where cannot be {text!r}: expected such as mA>80 or refit.loss=bce.")
    name, sign, given = match.groups()
    value_of = _getter(name)
    wanted = checked(name, given) if "." in name else _number(given, text) if name in (*METRICS, "bytes") else given

    def holds(row: Row, result: Result) -> bool:
        value = value_of(row, result)
        try:
            return value is not ABSENT and bool(COMPARISONS[sign](value, wanted))
        except TypeError:  # such as none against a number
            return False

    return holds


def _ordered(pairs: list[tuple[Row, Result]], name: str) -> list[tuple[Row, Result]]:
    """Best first by a validation metric, and else rising. Results that have no such value come last."""
    value_of = _getter(name)

    def rank(pair: tuple[Row, Result]) -> tuple[int, float, str]:
        value = value_of(*pair)
        if value is ABSENT:
            return 2, 0, ""
        if isinstance(value, int | float):
            return 0, -value if name in METRICS else value, ""
        return 1, 0, str(value)

    return sorted(pairs, key=rank)


def _getter(name: str) -> Callable[[Row, Result], Any]:
    if name in METRICS:
        return lambda row, _: ABSENT if (row["val"] or {}).get(name) is None else row["val"][name]
    if name in FIELDS:
        return lambda row, _: ABSENT if row[name] is None else row[name]
    defaults = to_flat(Settings())
    if name not in defaults:
        raise AttrbankError(f"{name} is no metric, column or setting.{nearest(name, [*METRICS, *FIELDS, *defaults])}")

    def setting(_: Row, result: Result) -> Any:
        manifest = result.manifest
        describes = manifest.stage in STAGES and within({name: None}, *sections_of(manifest.stage))
        return manifest.settings.get(name, defaults[name]) if describes else ABSENT

    return setting


def _number(given: str, text: str) -> float:
    try:
        return float(given)
    except ValueError:
        raise AttrbankError(f"--where cannot be {text!r}: expected a number after the sign.") from None


class Status(TypedDict):
    cache: str
    results: list[dict[str, Any]]
    unfinished: list[dict[str, Any]]
    bytes: int
    next: list[str]


def cache_status(cache: PathLike | None = None, *, sort: str | None = None, where: str | Sequence[str] = ()) -> Status:
    """Returns `results` and `unfinished` work with their sizes, the total `bytes`, and the `next` commands.

    Each result has its `names`, a head's `val` metrics, the settings in which it `differs` from others on the same
    upstream result, and any reason why it is `outdated`. `sort` is a validation metric, a column or a setting, and
    `where` has conditions on those, such as "mA>80" or "refit.loss=bce".
    """
    conditions = [_condition(text) for text in ([where] if isinstance(where, str) else where)]
    store = cache_at(cache)
    results = all_results(store)
    unfinished: list[dict[str, Any]] = [
        {"stage": folder.parent.name, "key": folder.stem, "path": str(folder), "bytes": folder_size(folder)}
        for folder in sorted(store.path.glob(f"*/*{UNFINISHED}"))
    ]
    lineage = Lineage(results)
    names = defaultdict(list)
    for name, key in read_names(store.path).items():
        names[key].append(name)
    rows = [
        _row(result) | {"names": names[result.key], "differs": differs, "outdated": lineage.outdated(result)}
        for result, differs in zip(results, _distinguishing(results), strict=True)
    ]
    chosen = [pair for pair in zip(rows, results, strict=True) if all(holds(*pair) for holds in conditions)]
    built_on = {digest for each in results for digest in (each.manifest.inputs.upstream, each.manifest.inputs.base)}
    commands = [
        ["attrbank", NEXT_STAGE[result.manifest.kind], "--from", result.key]
        for result in results
        if result.manifest.kind in NEXT_STAGE
        and result.manifest.digest not in built_on
        and not (lineage.outdated(result) or result.manifest.base)
    ]
    if not unfinished and all(result.manifest.kind in ("pixels", "features") for result in results):
        commands = [["attrbank", "run", "--dataset", "demo"]]
    option = ["--cache", str(store.path)] if cache else []
    return {
        "cache": str(store.path),
        "results": [row for row, _ in (_ordered(chosen, sort) if sort else chosen)],
        "unfinished": unfinished,
        "bytes": sum(row["bytes"] for row in rows + unfinished),
        "next": [shlex.join(command + option) for command in commands],
    }


def _row(result: Result) -> dict[str, Any]:
    manifest = result.manifest
    return {
        "stage": manifest.stage,
        "key": manifest.key,
        "dataset": manifest.settings.get("data.name"),
        "upstream": manifest.upstream,
        "created": manifest.created,
        "bytes": manifest.size,
        "path": result.where,
        "val": _validation_metrics(result),
    }


def _validation_metrics(result: Result) -> dict[str, float | None] | None:
    if result.manifest.kind != "head":
        return None
    try:
        *_, own = read_metrics(result).metrics.values()
    except AttrbankError as error:  # one damaged head must not hide the rest
        log.warning(str(error))
        return None
    return own.get("val")


class Shown(TypedDict):
    key: str
    names: list[str]
    kind: str
    stage: str
    path: str
    created: str
    bytes: int
    outdated: str | None
    settings: dict[str, Any]
    changed: dict[str, Any]
    lineage: list[dict[str, Any]]
    metrics: Metrics | None


def show_result(key: PathLike, *, cache: PathLike | None = None) -> Shown:
    """Describe the result with this key, name or folder.

    `settings` are those that describe it, and `changed` those of them that are not the defaults. `lineage` has what it
    was built on, nearest first, with a `path` where that is in the cache. `metrics` are a head's or a sweep's best.
    """
    store = cache_at(cache)
    result, cached = by_key(store, os.fspath(key)), all_results(store)
    manifest, defaults = result.manifest, to_flat(Settings())
    settings = within(settings_of(manifest), *sections_of(manifest.stage)) if manifest.stage in STAGES else {}
    return {
        "key": result.key,
        "names": [name for name, named in read_names(store.path).items() if named == result.key],
        "kind": manifest.kind,
        "stage": manifest.stage,
        "path": result.where,
        "created": manifest.created,
        "bytes": manifest.size,
        "outdated": Lineage(cached).outdated(result),
        "settings": settings,
        "changed": {name: value for name, value in settings.items() if value != defaults[name]},
        "lineage": list(_ancestors(manifest, {each.key: each for each in cached})),
        "metrics": _metrics(result),
    }


def _ancestors(manifest: Manifest, cached: dict[str, Result]) -> Iterator[dict[str, Any]]:
    is_snapshot = manifest.kind == "bank" and manifest.base
    key, kind = (manifest.base, "bank") if is_snapshot else (manifest.upstream, KINDS[manifest.kind].upstream)
    if key is None:
        return
    found = cached.pop(key, None)
    yield {"kind": kind, "key": key, "stage": found and found.manifest.stage, "path": found and found.where}
    if found:
        yield from _ancestors(found.manifest, cached)
    elif is_snapshot:
        yield from _ancestors(with_fields(manifest, base=None), cached)


def _metrics(result: Result) -> Metrics | None:
    if result.manifest.kind == "sweep":
        return result.read_json("sweep.json", dict[str, Any])["table"][0]["mean"] or None
    return read_metrics(result).metrics if result.manifest.kind == "head" else None


class Naming(TypedDict):
    key: str
    name: str
    was: str | None


def name_result(key: str, name: str, *, cache: PathLike | None = None, force: bool = False) -> Naming:
    """Give the cached result `key` a name. One that another result has is refused, unless `force` moves it."""
    store = cache_at(cache)
    result = by_key(store, by_key(store, key).key)  # it must be in this cache, to be found by its name
    was = read_names(store.path).get(name)
    if was not in (None, result.key) and not force:
        raise AttrbankError(f"{name} is the name of {was}. Choose another, or move it with --force.")
    write_name(store.path, name, result.key)
    return {"key": result.key, "name": name, "was": was}


class Removal(TypedDict):
    cache: str
    remove: list[dict[str, Any]]
    corrections: list[str]
    bytes: int
    kept: list[dict[str, Any]]
    removed: bool


def clean_cache(
    keys: str | Sequence[str] = (),
    *,
    cache: PathLike | None = None,
    answers: PathLike | None = None,
    everything: bool = False,
    dependents: bool = False,
    confirm: bool | Callable[[Removal], bool] = False,
) -> Removal:
    """Remove these results, or `everything`, or else unfinished work and decoded images.

    `dependents` also takes what is built on them. Returns `remove` with its `bytes`, `kept` with each one's `reason`,
    and `removed`. `corrections` lists the kept banks in which an earlier release has answers that `answers` lacks.
    Nothing goes unless `confirm` is true, or is a function that accepts that plan.
    """
    root = cache_at(cache).path.resolve()
    keys = [keys] if isinstance(keys, str) else list(keys)
    if keys and everything:
        raise AttrbankError("Name keys or give --all, not both.")
    taken_in = {row.bank for row in answers_at(cache, answers, False).rows(TakenIn)}
    entries, names = list_entries(root, all_folders(root), taken_in), read_names(root)
    plan = plan_removal(root, entries, [names.get(key, key) for key in keys], everything, dependents)
    answer = _removal(root, plan)
    if not plan.going or not (confirm(answer) if callable(confirm) else confirm):
        return answer
    # A stage may have started while the user was deciding.
    now = spare_needed(root, list_entries(root, all_folders(root), taken_in), plan.going)
    answer = _removal(root, Plan(now.going, plan.kept | now.kept))
    for entry in now.going:
        remove_entry(entry)
    remove_free_locks(root)
    forget_absent(root, {entry.key for entry in now.going} - {entry.key for entry in set(entries) - set(now.going)})
    return answer | {"removed": True}


def _removal(root: Path, plan: Plan) -> Removal:
    def row(entry: Entry) -> dict[str, Any]:
        return {
            "kind": entry.kind,
            "key": entry.key,
            "path": str(entry.path),
            "bytes": folder_size(entry.path, shared=False),
        }

    rows = [row(entry) for entry in plan.going]
    return {
        "cache": str(root),
        "remove": rows,
        "corrections": sorted(entry.key for entry in plan.kept if entry.holds_answers),
        "bytes": sum(row["bytes"] for row in rows),
        "kept": [row(entry) | {"reason": reason} for entry, reason in plan.kept.items()],
        "removed": False,
    }
