"""What the public functions return: each command's JSON, as a typed dict."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from attrbank.resolve.resolver import Resolved
from attrbank.store.records import read_metrics
from attrbank.store.result import Result

Metrics = dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric, in percent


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
        "csv": str(Path(result.where) / TABLE),
    }
    return cast(HeadAnswer, answer | meta.details)
