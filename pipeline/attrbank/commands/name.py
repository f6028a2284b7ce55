"""`name`: a word that serves wherever a result's key does."""

from typing import TypedDict

from attrbank.commands.options import PathLike
from attrbank.commands.request import cache_at
from attrbank.commands.resolver import by_key
from attrbank.core.errors import AttrbankError
from attrbank.store.names import read_names, write_name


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
