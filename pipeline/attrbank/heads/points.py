"""The operating point of stored heads, which may have chosen one of their own when they were fitted."""

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.evaluation.operating import OperatingPoint, fit_operating_point, parse_point
from attrbank.evaluation.scores import Scores
from attrbank.heads.head import Head


def point_of(heads: list[Head], scores: Scores, asked: str, calibrate: bool) -> OperatingPoint:
    """`scores` are those of `heads` side by side. By default each keeps its own point, and is reported so."""
    attributes = [name for head in heads for name in head.meta.attributes]
    lines = [head.meta.calibration or np.full((len(head.meta.attributes), 2), np.nan) for head in heads]
    point = fit_operating_point(scores, attributes, asked, calibrate, np.concatenate(lines))
    if parse_point(asked)[0] != "default":
        return point
    chosen = [head.meta.details.get("chosen", {}) for head in heads]
    own = dict.fromkeys(choice.get("operating_point", "default") for choice in chosen)
    too_few, unreachable = (
        [name for choice in chosen for name in choice.get(key, [])] for key in ("too_few", "unreachable")
    )
    return with_fields(
        point, asked=" and ".join(own), too_few=list(dict.fromkeys(point.too_few + too_few)), unreachable=unreachable
    )
