"""A study file: the rows of a table, each a set of settings and the head whose figures it shows."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from attrbank.core.errors import AttrbankError
from attrbank.settings.presets import find_toml, read_toml
from attrbank.settings.values import Flat, flatten

Seeds = Annotated[int, msgspec.Meta(ge=1, le=100)]


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    head: Literal["refit", "stage1", "prior_shift"] = "refit"
    settings: dict[str, Any] = {}
    published: dict[str, dict[Literal["mA", "F1"], float]] = {}  # by data set


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    rows: Annotated[list[Row], msgspec.Meta(min_length=1)]
    note: str = ""
    datasets: list[str] = []
    seeds: Seeds = 3  # of a refit, on one bank
    stage1_seeds: Seeds = 1  # of a row that shows stage 1 or its prior shift
    common_f1: float | None = None

    def seeded(self, row: Row) -> list[Flat]:
        """The row's settings for each of its seeds."""
        name, count = ("refit.seed", self.seeds) if row.head == "refit" else ("stage1.seed", self.stage1_seeds)
        settings = flatten(row.settings, f"In the row {row.name!r}: ")
        return [settings] if name in settings or count == 1 else [settings | {name: seed} for seed in range(count)]


def read_study(name: str) -> tuple[Study, Path]:
    path, _ = find_toml(name, "studies")
    try:
        return msgspec.convert(read_toml(path), Study), path
    except msgspec.ValidationError as error:
        raise AttrbankError(f"{path} is not a valid study: {error}.") from error
