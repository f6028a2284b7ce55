"""A study as its TOML file states it: the rows of a table, its columns, and the runs that each row spans."""

from collections import Counter
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from attrbank.core.messages import AttrbankError
from attrbank.report.study_tables import AT_COMMON_F1, COLUMNS, COMPARABLE, USUAL_COLUMNS
from attrbank.settings.schema import Settings, Whole
from attrbank.settings.values import Flat, find_toml, read_toml

USUAL_SEEDS = 3

Seeds = Annotated[int, msgspec.Meta(ge=1, le=100)]


class Backbone(NamedTuple):
    """Which of a study's backbones a run is on, counted from 0."""

    partition: int
    seed: int


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    latex: str | None = None  # the name in LaTeX, which is not escaped
    head: Literal["refit", "stage1", "prior_shift"] = "refit"
    settings: dict[str, Any] = {}
    published: dict[str, dict[Literal["mA", "F1"], float]] = {}  # by data set


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    rows: Annotated[list[Row], msgspec.Meta(min_length=1)]
    note: str = ""
    datasets: list[str] = []
    settings: dict[str, Any] = {}  # of every row
    seeds: Seeds | None = None  # of a refit, on each backbone
    stage1_seeds: Seeds = 1
    seed_every_stage: bool = False  # whether the seeds of stage 2 and of the refit change with stage 1's
    partitions: Annotated[list[Whole], msgspec.Meta(max_length=100)] = []
    columns: Annotated[list[str], msgspec.Meta(min_length=1)] | None = None
    reference: str | None = None  # a row's name; the first by default
    compare: list[str] = msgspec.field(default_factory=lambda: ["mA", "F1"])  # with the reference
    common_f1: float | None = None

    @property
    def backbones(self) -> list[Backbone]:
        return [Backbone(*each) for each in product(range(len(self.partitions) or 1), range(self.stage1_seeds))]

    @property
    def refit_seeds(self) -> int:
        return self.seeds or (USUAL_SEEDS if len(self.backbones) == 1 else 1)

    @property
    def shown_columns(self) -> list[str]:
        return self.columns or [*USUAL_COLUMNS, *[AT_COMMON_F1] * bool(self.common_f1), "published"]

    @property
    def reference_name(self) -> str:
        return self.rows[0].name if self.reference is None else self.reference

    def runs(self, row: Row, first: Settings) -> list[tuple[Backbone, Flat]]:
        """Return each run of a row, with what it changes in the row's `first` settings. Seeds count on from those."""
        runs = []
        for backbone, draw in product(self.backbones, range(self.refit_seeds if row.head == "refit" else 1)):
            later = backbone.seed * self.seed_every_stage
            changes = {
                "data.partition": self.partitions[backbone.partition] if self.partitions else first.data.partition,
                "stage1.seed": first.stage1.seed + backbone.seed,
                "stage2.seed": first.stage2.seed + later,
                "refit.seed": first.refit.seed + later * self.refit_seeds + draw,
            }
            runs.append((backbone, changes))
        return runs

    def spread(self) -> str:
        """Say what the runs of a row differ in."""
        if len(self.backbones) == 1:
            return f"{self.refit_seeds} refit seeds on one backbone" if self.refit_seeds > 1 else ""
        varied = [f"{len(self.partitions)} partitions"] * (len(self.partitions) > 1)
        stages = "every stage" if self.seed_every_stage else "the backbone"
        varied += [f"{self.stage1_seeds} seeds of {stages}"] * (self.stage1_seeds > 1)
        averaged = f", with {self.refit_seeds} refit seeds averaged on each" if self.refit_seeds > 1 else ""
        return " × ".join(varied) + averaged

    def check(self) -> None:
        """Refuse names that stand for nothing, or for two things."""
        names = [row.name for row in self.rows]
        for what, values in (("row", names), ("partition", self.partitions), ("column", self.shown_columns)):
            if repeated := [value for value, count in Counter(values).items() if count > 1]:
                raise AttrbankError(f"it has the {what} {repeated[0]!r} twice.")
        asked = [("reference", self.reference_name, names)]
        asked += [("columns", name, list(COLUMNS)) for name in self.shown_columns]
        asked += [("compare", name, list(COMPARABLE)) for name in self.compare]
        for key, name, known in asked:
            if name not in known:
                raise AttrbankError(f"{key} cannot have {name!r}: expected one of {', '.join(known)}.")


def read_study(name: str) -> tuple[Study, Path]:
    """Read a preset or a TOML file, and return the study and its path."""
    path, _ = find_toml(name, "studies")
    content = read_toml(path)
    try:
        study = msgspec.convert(content, Study)
        study.check()
    except (msgspec.ValidationError, AttrbankError) as error:
        raise AttrbankError(f"{path} is not a valid study: {str(error).removesuffix('.')}.") from error
    return study, path
