"""`show`: a result's settings, lineage and figures."""

import os
from collections.abc import Iterator
from typing import Any, TypedDict

from msgspec.structs import replace as with_fields

from attrbank.commands.answers import Metrics
from attrbank.commands.options import PathLike
from attrbank.commands.request import cache_at
from attrbank.commands.resolver import all_results, by_key
from attrbank.settings.schema import Settings
from attrbank.settings.values import to_flat, within
from attrbank.store.figures import read_figures
from attrbank.store.keys import settings_of
from attrbank.store.kinds import KINDS, STAGES, sections_of
from attrbank.store.lineage import Lineage
from attrbank.store.manifest import Manifest
from attrbank.store.names import read_names
from attrbank.store.result import Result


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
    has_parent = manifest.kind == "bank" and manifest.parent
    key, kind = (manifest.parent, "bank") if has_parent else (manifest.upstream, KINDS[manifest.kind].upstream)
    if key is None:
        return
    found = cached.pop(key, None)
    yield {"kind": kind, "key": key, "stage": found and found.manifest.stage, "path": found and found.where}
    if found:
        yield from _ancestors(found.manifest, cached)
    elif has_parent:
        yield from _ancestors(with_fields(manifest, parent=None), cached)


def _metrics(result: Result) -> Metrics | None:
    if result.manifest.kind == "sweep":
        return result.read_json("sweep.json", dict[str, Any])["table"][0]["mean"] or None
    return read_figures(result).metrics if result.manifest.kind == "head" else None
