"""The rows of `status`: how each result differs from its neighbours, and choosing and ordering them."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from attrbank.core.errors import AttrbankError, nearest
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, checked, to_flat, within
from attrbank.store.figures import METRICS
from attrbank.store.kinds import STAGES, sections_of
from attrbank.store.result import Result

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


def distinguishing(results: list[Result]) -> list[Flat]:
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


def condition(text: str) -> Callable[[Row, Result], bool]:
    """From such text as `mA>80`, `refit.loss=bce` or `stage=refit`. A result with no such value fails it."""
    match = re.fullmatch(rf"\s*([\w.]+)\s*({'|'.join(COMPARISONS)})\s*(.*?)\s*", text)
    if not match:
        raise AttrbankError(f"--where cannot be {text!r}: expected such as mA>80 or refit.loss=bce.")
    name, sign, given = match.groups()
    value_of = getter(name)
    wanted = checked(name, given) if "." in name else _number(given, text) if name in (*METRICS, "bytes") else given

    def holds(row: Row, result: Result) -> bool:
        value = value_of(row, result)
        try:
            return value is not ABSENT and bool(COMPARISONS[sign](value, wanted))
        except TypeError:  # such as none against a number
            return False

    return holds


def ordered(pairs: list[tuple[Row, Result]], name: str) -> list[tuple[Row, Result]]:
    """Best first by a validation metric, and else rising. Results that have no such value come last."""
    value_of = getter(name)

    def rank(pair: tuple[Row, Result]) -> tuple[int, float, str]:
        value = value_of(*pair)
        if value is ABSENT:
            return 2, 0, ""
        if isinstance(value, int | float):
            return 0, -value if name in METRICS else value, ""
        return 1, 0, str(value)

    return sorted(pairs, key=rank)


def getter(name: str) -> Callable[[Row, Result], Any]:
    if name in METRICS:
        return lambda row, _: ABSENT if (row["val"] or {}).get(name) is None else row["val"][name]
    if name in FIELDS:
        return lambda row, _: ABSENT if row[name] is None else row[name]
    defaults = to_flat(Settings())
    if name not in defaults:
        raise AttrbankError(f"{name} is no metric, column or setting.{nearest(name, [*METRICS, *FIELDS, *defaults])}")

    def setting(_: Row, result: Result) -> Any:
        manifest = result.manifest
        describes = manifest.stage in STAGES and name.partition(".")[0] in sections_of(manifest.stage)
        return manifest.settings.get(name, defaults[name]) if describes else ABSENT

    return setting


def _number(given: str, text: str) -> float:
    try:
        return float(given)
    except ValueError:
        raise AttrbankError(f"--where cannot be {text!r}: expected a number after the sign.") from None
