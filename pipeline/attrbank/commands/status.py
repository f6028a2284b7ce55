"""`status`: what is cached, its size, and what to run next."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.ranking import condition, distinguishing, ordered
from attrbank.commands.request import cache_at
from attrbank.commands.resolver import all_results
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.store.cache import UNFINISHED
from attrbank.store.figures import read_figures
from attrbank.store.files import folder_size
from attrbank.store.lineage import Lineage
from attrbank.store.names import read_names
from attrbank.store.result import Result

NEXT_STAGE = {"model": "stage2", "bank": "refit"}


class Status(TypedDict):
    cache: str
    results: list[dict[str, Any]]
    unfinished: list[dict[str, Any]]
    bytes: int
    next: list[str]


def cache_status(cache: PathLike | None = None, *, sort: str | None = None, where: str | Sequence[str] = ()) -> Status:
    """Gives `results` and `unfinished` work with their sizes, the total `bytes`, and the `next` commands.

    Each result has its `names`, a head's `val` figures, the settings in which it `differs` from others on the same
    upstream result, and any reason why it is `outdated`. `sort` is a validation metric, a column or a setting, and
    `where` has conditions on those, such as "mA>80" or "refit.loss=bce".
    """
    conditions = [condition(text) for text in ([where] if isinstance(where, str) else where)]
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
        for result, differs in zip(results, distinguishing(results), strict=True)
    ]
    chosen = [pair for pair in zip(rows, results, strict=True) if all(holds(*pair) for holds in conditions)]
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
        "results": [row for row, _ in (ordered(chosen, sort) if sort else chosen)],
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
        "val": _validation_figures(result),
    }


def _validation_figures(result: Result) -> dict[str, float | None] | None:
    if result.manifest.kind != "head":
        return None
    try:
        *_, own = read_figures(result).metrics.values()
    except AttrbankError as error:  # one damaged head must not hide the rest
        log.warning(str(error))
        return None
    return own.get("val")
