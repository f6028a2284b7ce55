"""The JSON files of models, heads and sweeps, which can be read without NumPy."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from attrbank.settings.schema import Pixels, Pooling
from attrbank.settings.values import Flat
from attrbank.store.files import write_json, write_records
from attrbank.store.result import Result

SPEC = "model.json"
WEIGHTS = "model.safetensors"
QUERIES = "queries.safetensors"  # apart from the weights, which a model with queries shares with its features
PROJECTION = "projection.safetensors"  # and the same for a frozen model's projection and classifier
INT8_TOWER = "tower.onnx"  # of features in int8: the graph that made them
HISTORY = "history.json"
FEATURES = "features.npy"  # of a frozen model: every image's pooled feature, so that stage 2 needs no second pass

Channels = Annotated[list[float], msgspec.Meta(min_length=3, max_length=3)]
Width = Annotated[int, msgspec.Meta(ge=1, le=65536)]

METRICS = ("mA", "accuracy", "precision", "recall", "F1", "mAP")
METRICS_FILE = "metrics.json"

SUMMARY, TABLE = "sweep.json", "sweep.csv"


class NetworkSpec(msgspec.Struct, frozen=True):
    backbone: str
    height: Pixels
    width: Pixels
    mean: Channels
    std: Channels
    pooled_dim: Width
    feature_dim: Width
    projection: Literal["bn-relu", "linear", "shared", "queries", "joined", "none"]  # none for a bare tower
    attributes: list[str]
    pooling: Pooling = "backbone"
    flip_average: bool = False
    licence: str | None = None  # of the pretrained weights, where they came from the hub
    grid: tuple[int, int] = (0, 0)  # rows and columns of the patches, where they are kept
    precision: str | None = None  # in which a frozen backbone's features were computed
    has_projection_file: bool = False  # or else its projection lies among the weights
    members: list["NetworkSpec"] = []  # of a joined network

    @property
    def towers(self) -> "list[NetworkSpec]":
        return self.members or [self]

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """The height and width to which an image is resized for each tower."""
        return [(tower.height, tower.width) for tower in self.towers]

    @property
    def has_heat_maps(self) -> bool:
        return any(tower.projection == "queries" for tower in self.towers)

    @property
    def own_file(self) -> str:
        """The file with the tensors that follow the backbone."""
        return QUERIES if self.projection == "queries" else PROJECTION if self.has_projection_file else WEIGHTS

    def weight_files(self) -> list[list[str]]:
        """Name the files of each tower's weights."""
        return [
            [f"member-{number}.{name}" if self.members else name for name in dict.fromkeys([WEIGHTS, tower.own_file])]
            for number, tower in enumerate(self.towers, 1)
        ]


class Epoch(msgspec.Struct, frozen=True):
    """Mean BCE per known label."""

    train_loss: float
    val_loss: float | None

    def describe(self, number: int, count: int) -> str:
        validation = "" if self.val_loss is None else f", validation {self.val_loss:.4f}"
        return f"Epoch {number} of {count}: training loss {self.train_loss:.4f}{validation}"


class HeadMetrics(msgspec.Struct, frozen=True):
    metrics: dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric; the head's own come last
    left_out: dict[str, list[str]]


def read_metrics(result: Result) -> HeadMetrics:
    """Read a head's stored metrics."""
    return result.read_json(METRICS_FILE, HeadMetrics)


class SweepRow(msgspec.Struct, frozen=True):
    """One point of the grid, over its seeds. `mean` and `std` are shaped as a head's metrics."""

    settings: Flat
    keys: list[str]
    diverged: int
    mean: dict[str, Any]
    std: dict[str, Any]


class Sweep(msgspec.Struct, frozen=True):
    rank_by: str
    table: list[SweepRow]

    def write(self, folder: Path) -> None:
        write_json(folder / SUMMARY, self)
        write_records(folder / TABLE, [_record(row) for row in self.table])


def _record(row: SweepRow) -> dict[str, Any]:
    record = row.settings | {"seeds": len(row.keys), "diverged": row.diverged, "keys": " ".join(row.keys)}
    for split, metrics in row.mean.get("refit", {}).items():
        for metric, mean in metrics.items():
            record |= {f"{split}_{metric}": mean, f"{split}_{metric}_std": row.std["refit"][split][metric]}
        record |= {f"prior_shift_{split}_{name}": row.mean["prior_shift"][split][name] for name in ("mA", "F1")}
    return record
