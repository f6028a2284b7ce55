"""What the public functions share: their options, and the JSON that describes a result."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NotRequired, ParamSpec, TypedDict, TypeVar, cast, get_args, get_type_hints

from attrbank.core.messages import nearest
from attrbank.resolve.request import PathLike
from attrbank.resolve.resolver import Resolved
from attrbank.store.records import read_metrics
from attrbank.store.result import Result

P = ParamSpec("P")
R = TypeVar("R")

Metrics = dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric, in percent


class DataOptions(TypedDict, total=False):
    dataset: Annotated[PathLike | None, "a preset such as rap or demo, a TOML file, a label file, a folder or a video"]
    describe: Annotated[str | Sequence[str] | Mapping[str, str] | None, 'attributes by their words: "NAME=PHRASE"']
    boxes: Annotated[PathLike | None, "a tracker's boxes, where the data set is a video"]
    first_frame: Annotated[int | None, "what those boxes call the video's first frame: 0 or 1"]
    data: Annotated[PathLike | None, "the folder of its files; data/NAME, or the label file's own folder, if None"]
    config: Annotated[PathLike | Sequence[PathLike] | None, "recipes laid over the data set's: presets or TOML files"]
    settings: Annotated[Mapping[str, Any] | None, 'single settings, as --set gives them: {"refit.lr": 0.01}']
    cache: Annotated[PathLike | None, "the folder of results; ./cache if None"]


class Stage1Options(DataOptions, total=False):
    force: Annotated[bool, "compute again though the result is cached"]


class RunOptions(Stage1Options, total=False):
    workers: Annotated[int | None, "how many local workers; None gives a refit one a core, and stage 2 one"]
    scheduler: Annotated[str | None, "the address of a Dask cluster to work on"]


class BankOptions(DataOptions, total=False):
    bank: Annotated[PathLike | None, "the folder or URL of the bank to use"]
    from_key: Annotated[str | None, "the cached result to build on: its key, the start of its key or its folder"]


class FitOptions(BankOptions, Stage1Options, total=False):
    """Those of a command that fits a head in this process."""


class Options(BankOptions, RunOptions, total=False):
    """All of them."""


def takes_options(function: Callable[P, R]) -> Callable[P, R]:
    """Make each key of `**options: Unpack[...]` a keyword of its own: listed in `help()`, and no other accepted."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (used,) = get_args(rest.annotation)
    keywords, lines = [], []
    for name, hint in get_type_hints(used, include_extras=True).items():
        kind, meaning = get_args(hint)
        default = False if kind is bool else None
        keywords.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=default, annotation=kind))
        lines.append(f"    {name}: {meaning}")
    signature = signature.replace(parameters=[*own, *keywords])

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs.keys() - signature.parameters.keys():
            advice = nearest(name, signature.parameters)
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}.{advice}")
        return function(*args, **kwargs)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *lines])
    return checked


class StageAnswer(TypedDict):
    key: str
    path: str
    reused: bool
    resolved: NotRequired[Resolved]


class ChildAnswer(StageAnswer):
    parent: str


class HeadAnswer(StageAnswer):
    bank: str
    metrics: Metrics
    left_out: dict[str, list[str]]
    kept_stage1: list[str]
    csv: str
    remarks: list[str]
    unchecked: list[str]
    blend: NotRequired[dict[str, float]]
    first_round: NotRequired[dict[str, dict[str, float | None]]]  # by split, with validation held out
    chosen: NotRequired[dict[str, Any]]


def stage_answer(result: Result, reused: bool) -> StageAnswer:
    """Return the JSON that every stored result has."""
    return {"key": result.key, "path": result.where, "reused": reused}


def child_answer(result: Result, reused: bool, parent: Result, resolved: Resolved) -> ChildAnswer:
    """Return the JSON of a bank that was derived from `parent`."""
    return {**stage_answer(result, reused), "parent": parent.key, "resolved": resolved}


def head_answer(result: Result, reused: bool, bank: Result) -> HeadAnswer:
    """Return the JSON of a stored head."""
    from attrbank.heads.head import TABLE, read_meta

    meta, stored = read_meta(result), read_metrics(result)
    answer: HeadAnswer = {
        **stage_answer(result, reused),
        "bank": bank.key,
        "metrics": stored.metrics,
        "left_out": stored.left_out,
        "kept_stage1": meta.kept_stage1,
        "remarks": meta.remarks,
        "unchecked": meta.unchecked,
        "csv": str(Path(result.where) / TABLE),
    }
    return cast(HeadAnswer, answer | meta.details)
