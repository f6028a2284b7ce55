"""`status`: what is cached, its size, and what to run next."""

import shlex
from typing import Any, TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.request import cache_at
from attrbank.commands.resolver import all_results
from attrbank.store.cache import UNFINISHED
from attrbank.store.files import folder_size
from attrbank.store.lineage import Lineage
from attrbank.store.result import Result

NEXT_STAGE = {"model": "stage2", "bank": "refit"}


class Status(TypedDict):
    cache: str
    results: list[dict[str, Any]]
    unfinished: list[dict[str, Any]]
    bytes: int
    next: list[str]


def cache_status(cache: PathLike | None = None) -> Status:
    """Gives `results` and `unfinished` work with their sizes, the total `bytes`, and the `next` commands.

    A result that commands no longer take unless it is named has the reason under `outdated`.
    """
    store = cache_at(cache)
    results = all_results(store)
    unfinished: list[dict[str, Any]] = [
        {"stage": folder.parent.name, "key": folder.stem, "path": str(folder), "bytes": folder_size(folder)}
        for folder in sorted(store.path.glob(f"*/*{UNFINISHED}"))
    ]
    lineage = Lineage(results)
    rows = [_row(result, lineage.outdated(result)) for result in results]
    built_on = {result.manifest.inputs.get("upstream") for result in results}
    commands = [
        ["attrbank", NEXT_STAGE[result.manifest.kind], "--from", result.key]
        for result in results
        if result.manifest.kind in NEXT_STAGE
        and result.manifest.digest not in built_on
        and not lineage.outdated(result)
    ]
    if not unfinished and all(result.manifest.kind == "pixels" for result in results):
        commands = [["attrbank", "run", "--dataset", "demo"]]
    option = ["--cache", str(store.path)] if cache else []
    return {
        "cache": str(store.path),
        "results": rows,
        "unfinished": unfinished,
        "bytes": sum(row["bytes"] for row in rows + unfinished),
        "next": [shlex.join(command + option) for command in commands],
    }


def _row(result: Result, outdated: str | None) -> dict[str, Any]:
    manifest = result.manifest
    return {
        "stage": manifest.stage,
        "key": manifest.key,
        "dataset": manifest.settings.get("data.name"),
        "upstream": manifest.upstream,
        "created": manifest.created,
        "bytes": manifest.size,
        "path": result.where,
        "outdated": outdated,
    }
