"""The regions of a standing person, and where `model.pooling=regions` puts their embeddings in a pooled feature."""

from fractions import Fraction
from math import ceil, floor

# From where to where each region reaches, as shares of the crop's height. Neighbours overlap, since people vary.
REGION_SHARES = {
    "whole": (Fraction(0), Fraction(1)),
    "head": (Fraction(0), Fraction(3, 12)),
    "top": (Fraction(2, 12), Fraction(7, 12)),
    "legs": (Fraction(6, 12), Fraction(1)),
    "feet": (Fraction(10, 12), Fraction(1)),
}
REGIONS = tuple(REGION_SHARES)


def region_rows(rows: int) -> list[slice]:
    """Return the rows that each of `REGIONS` touches in a grid of patches with this many rows."""
    return [slice(floor(top * rows), ceil(bottom * rows)) for top, bottom in REGION_SHARES.values()]


def embedding_columns(pooling: str, pooled_dim: int, width: int) -> list[slice]:
    """Return the columns of a pooled feature that hold the embeddings of `REGIONS`, each `width` long.

    The whole crop's embedding starts the feature, and the others end it. Only `regions` pooling has those others.
    """
    others = len(REGIONS) - 1 if pooling == "regions" else 0
    starts = [0, *range(pooled_dim - others * width, pooled_dim, width)]
    return [slice(start, start + width) for start in starts]
