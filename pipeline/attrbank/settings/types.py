"""The ranges that settings share."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]
NonNegative = Annotated[float, Meta(ge=0, le=1e38)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Exponent = Annotated[float, Meta(ge=0, le=4)]
Pixels = Annotated[int, Meta(ge=8, le=4096)]
BatchSize = Annotated[int, Meta(ge=2, le=65536)]
Pooling = Literal["backbone", "token+patches", "stripes"]
Reweighting = Literal["none", "li", "tan", "disalign"]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a TOML file."""
