"""`status`: what is cached, its size, and what to run next."""

import os
import shlex
from pathlib import Path
from typing import Any

from attrbank.store.cache import UNFINISHED, Cache
from attrbank.store.files import folder_size
from attrbank.store.result import Result

NEXT_STAGE = {"model": "stage2", "bank": "refit"}


def cache_status(cache: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Gives `results` and `unfinished` work with their sizes, the total `bytes`, and the `next` commands."""
    root = Path(cache or "cache").expanduser()
    results = Cache(root).results()
    unfinished = [
        {"stage": folder.parent.name, "key": folder.stem, "path": str(folder), "bytes": folder_size(folder)}
        for folder in sorted(root.glob(f"*/*{UNFINISHED}"))
    ]
    rows = [_row(result) for result in results]
    built_on = {result.manifest.upstream for result in results}
    commands = [
        ["attrbank", NEXT_STAGE[result.manifest.kind], "--from", result.key]
        for result in results
        if result.manifest.kind in NEXT_STAGE and result.key not in built_on
    ]
    if not unfinished and all(result.manifest.kind == "pixels" for result in results):
        commands = [["attrbank", "run", "--dataset", "demo"]]
    return {
        "cache": str(root),
        "results": rows,
        "unfinished": unfinished,
        "bytes": sum(row["bytes"] for row in rows + unfinished),
        "next": [shlex.join(command + (["--cache", str(root)] if cache else [])) for command in commands],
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
    }
