"""A head's figures, which can be read without NumPy."""

import msgspec

from attrbank.store.result import Result

METRICS = ("mA", "accuracy", "precision", "recall", "F1", "mAP")
FIGURES = "metrics.json"


class HeadFigures(msgspec.Struct, frozen=True):
    metrics: dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric; the head's own come last
    left_out: dict[str, list[str]]


def read_figures(result: Result) -> HeadFigures:
    return result.read_json(FIGURES, HeadFigures)
