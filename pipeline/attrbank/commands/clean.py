"""`clean`: free space in the cache, and nowhere else."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.request import cache_at
from attrbank.commands.resolver import all_folders
from attrbank.core.errors import AttrbankError
from attrbank.store.clean import (
    Entry,
    Plan,
    last_corrections,
    list_entries,
    plan_removal,
    remove_entry,
    remove_free_locks,
    spare_needed,
)
from attrbank.store.files import folder_size
from attrbank.store.names import forget_absent, read_names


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
    everything: bool = False,
    dependents: bool = False,
    confirm: bool | Callable[[Removal], bool] = False,
) -> Removal:
    """Remove these results, or `everything`, or else unfinished work and decoded images.

    `dependents` also takes what is built on them. Gives `remove` with its `bytes`, `kept` with each one's `reason`,
    the keys of banks whose `corrections` would go with them, and `removed`.
    Nothing goes unless `confirm` is true, or is a function that accepts that plan.
    """
    root = cache_at(cache).path.resolve()
    keys = [keys] if isinstance(keys, str) else list(keys)
    if keys and everything:
        raise AttrbankError("Name keys or give --all, not both.")
    entries, names = list_entries(root, all_folders(root)), read_names(root)
    plan = plan_removal(root, entries, [names.get(key, key) for key in keys], everything, dependents)
    answer = _described(root, entries, plan)
    if not plan.going or not (confirm(answer) if callable(confirm) else confirm):
        return answer
    # A stage may have started while the user was deciding.
    now = spare_needed(root, list_entries(root, all_folders(root)), plan.going)
    answer = _described(root, entries, Plan(now.going, plan.kept | now.kept))
    for entry in now.going:
        remove_entry(entry)
    remove_free_locks(root)
    forget_absent(root, {entry.key for entry in now.going} - {entry.key for entry in set(entries) - set(now.going)})
    return answer | {"removed": True}


def _described(root: Path, entries: list[Entry], plan: Plan) -> Removal:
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
        "corrections": sorted(entry.key for entry in last_corrections(entries, plan.going)),
        "bytes": sum(row["bytes"] for row in rows),
        "kept": [row(entry) | {"reason": reason} for entry, reason in plan.kept.items()],
        "removed": False,
    }
