"""What the public functions share: their options, and the JSON that describes a result."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import (
    Annotated,
    Any,
    NamedTuple,
    NotRequired,
    ParamSpec,
    TypedDict,
    TypeVar,
    cast,
    get_args,
    get_type_hints,
)

from attrbank.core.messages import nearest
from attrbank.resolve.request import PathLike
from attrbank.resolve.resolver import Resolved
from attrbank.store.records import read_metrics
from attrbank.store.result import Result

P = ParamSpec("P")
R = TypeVar("R")

Metrics = dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric, in percent


class Option(NamedTuple):
    """What `help()` and `--help` say of an option that commands share."""

    flag: str
    metavar: str | None  # None for a switch
    meaning: str
    is_repeatable: bool = False


class DataOptions(TypedDict, total=False):
    dataset: Annotated[
        PathLike | None, Option("--dataset", "NAME|FILE|FOLDER", "A preset, label file, video, or folder of either.")
    ]
    describe: Annotated[
        str | Sequence[str] | Mapping[str, str] | None,
        Option("--describe", "NAME[=PHRASE]", "An attribute by its words.", True),
    ]
    boxes: Annotated[PathLike | None, Option("--boxes", "PATH", "A tracker's boxes, where the data set is a video.")]
    first_frame: Annotated[int | None, Option("--first-frame", "0|1", "What the boxes call the first frame.")]
    detect: Annotated[
        str | None, Option("--detect", "CLASS|nothing", "What to find in whole photos or videos: in a video, person.")
    ]
    detector: Annotated[
        PathLike | None, Option("--detector", "NAME|FOLDER", "One of transformers' detectors: DETR by default.")
    ]
    data: Annotated[
        PathLike | None, Option("--data", "DIR", "The folder of its files: data/NAME, or the label file's own.")
    ]
    config: Annotated[
        PathLike | Sequence[PathLike] | None,
        Option("--config", "NAME|FILE", "A recipe, such as cpu, or a TOML file.", True),
    ]
    settings: Annotated[
        Mapping[str, Any] | None, Option("--set", "SECTION.KEY=VALUE", "One setting, such as refit.lr.", True)
    ]
    precision: Annotated[
        str | None,
        Option("--precision", "NAME", "What a backbone computes in: run.precision, such as int8 or float32."),
    ]
    cache: Annotated[PathLike | None, Option("--cache", "DIR", "Where results go: ./cache by default.")]
    answers: Annotated[
        PathLike | None, Option("--answers", "FILE", "The answers file: CACHE.answers.sqlite by default.")
    ]
    no_answers: Annotated[bool, Option("--no-answers", None, "Neither read nor write an answers file.")]


class Stage1Options(DataOptions, total=False):
    force: Annotated[bool, Option("--force", None, "Compute again though the result is cached.")]


class RunOptions(Stage1Options, total=False):
    workers: Annotated[
        int | None, Option("--workers", "N", "Local workers: one a core for a refit, and one for a pass.")
    ]
    scheduler: Annotated[str | None, Option("--scheduler", "ADDRESS", "Work on this Dask cluster.")]


class BankOptions(DataOptions, total=False):
    bank: Annotated[
        PathLike | None, Option("--bank", "PATH|URL", "Use this bank, with the settings that it was made with.")
    ]
    from_key: Annotated[str | None, Option("--from", "KEY", "Build on this cached result: its key, name or folder.")]


class FitOptions(BankOptions, Stage1Options, total=False):
    """Those of a command that fits a head in this process."""


class Options(BankOptions, RunOptions, total=False):
    """All of them."""


def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """Return the type and description of each keyword in a class of options."""
    return {name: get_args(hint) for name, hint in get_type_hints(options, include_extras=True).items()}


def takes_options(function: Callable[P, R]) -> Callable[P, R]:
    """Make each key of `**options: Unpack[...]` a keyword of its own: listed in `help()`, and no other accepted."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    (used,) = get_args(rest.annotation)
    keywords, lines = [], []
    for name, (kind, option) in declared(used).items():
        default = False if kind is bool else None
        keywords.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=default, annotation=kind))
        lines.append(f"    {name}: {option.meaning}")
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


class StageJson(TypedDict):
    key: str
    path: str
    reused: bool
    resolved: NotRequired[Resolved]


class SnapshotJson(StageJson):
    parent: str


class HeadJson(StageJson):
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


def stage_json(result: Result, reused: bool) -> StageJson:
    """Return the JSON that every stored result has."""
    return {"key": result.key, "path": result.where, "reused": reused}


def snapshot_json(result: Result, reused: bool, parent: Result, resolved: Resolved) -> SnapshotJson:
    """Return the JSON of a snapshot, and of the bank that stood before it."""
    return {**stage_json(result, reused), "parent": parent.key, "resolved": resolved}


def head_json(result: Result, reused: bool, bank: Result) -> HeadJson:
    """Return the JSON of a stored head."""
    from attrbank.heads.head import TABLE, read_meta

    meta, stored = read_meta(result), read_metrics(result)
    answer: HeadJson = {
        **stage_json(result, reused),
        "bank": bank.key,
        "metrics": stored.metrics,
        "left_out": stored.left_out,
        "kept_stage1": meta.kept_stage1,
        "remarks": meta.remarks,
        "unchecked": meta.unchecked,
        "csv": str(Path(result.where) / TABLE),
    }
    return cast(HeadJson, answer | meta.details)
