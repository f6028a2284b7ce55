"""The metadata in a bank's root group. docs/formats.md specifies the whole format."""

from typing import Literal

import msgspec

META_KEY = "attrbank"
PLAIN_STEP = -1  # the step recorded for rows of the un-augmented pass
ADDED_STEP = -2  # and for un-augmented rows that joined a bank with augmented ones
SPARE = "unknown"  # beside the two sides: rows of training images whose label is not known


class SideRows(msgspec.Struct, frozen=True, omit_defaults=True):
    """A side holds its un-augmented rows first, then its augmented ones in order of step, then any added ones."""

    plain: int
    augmented: int
    added: int = 0  # un-augmented rows of images that joined a bank with augmented ones

    @property
    def total(self) -> int:
        return self.plain + self.augmented + self.added


class WindowMeta(msgspec.Struct, frozen=True, kw_only=True):
    """images/windows holds equally many dimensions for each window, one window after another."""

    source: Literal["backbone", "histograms"]
    layer: int  # of the backbone's feature maps
    names: list[str]
    boxes: list[tuple[float, float, float, float]] | None  # left, top, right, bottom as shares; None for parts


class BankMeta(msgspec.Struct, frozen=True, kw_only=True):
    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    feature: Literal["attribute", "external"]
    feature_dim: int
    dtype: Literal["uint8", "float16"]
    backbone: str | None  # the digest of the stage-1 model
    rows: list[tuple[SideRows, SideRows]]  # per attribute: negative, positive
    clipped_share: float  # of the stored values that lay outside the un-augmented training range
    shared_features: bool = (
        False  # every attribute reads images/shared, or else images/pooled, so there is no held_out array
    )
    windows: WindowMeta | None = None
    first_added: int | None = None  # the row of the first image that `bank add` brought

    @property
    def has_augmented(self) -> bool:
        return any(side.augmented for pair in self.rows for side in pair)
