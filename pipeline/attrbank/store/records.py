"""The JSON files of models and heads, which can be read without NumPy."""

from typing import Annotated, Literal

import msgspec

from attrbank.settings.schema import Pixels, Pooling
from attrbank.store.result import Result

SPEC = "model.json"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"
FEATURES = "features.npy"  # of a frozen model: every image's pooled feature, so that stage 2 needs no second pass

Channels = Annotated[list[float], msgspec.Meta(min_length=3, max_length=3)]
Width = Annotated[int, msgspec.Meta(ge=1, le=65536)]

METRICS = ("mA", "accuracy", "precision", "recall", "F1", "mAP")
METRICS_FILE = "metrics.json"


class NetworkSpec(msgspec.Struct, frozen=True):
    backbone: str
    height: Pixels
    width: Pixels
    mean: Channels
    std: Channels
    pooled_dim: Width
    feature_dim: Width
    projection: Literal["bn-relu", "linear", "shared"]  # a frozen model's is shared by all attributes
    attributes: list[str]
    pooling: Pooling = "backbone"
    flip_average: bool = False


class Epoch(msgspec.Struct, frozen=True):
    """Mean BCE per known label."""

    train_loss: float
    val_loss: float | None


class HeadMetrics(msgspec.Struct, frozen=True):
    metrics: dict[str, dict[str, dict[str, float | None]]]  # by head, split and metric; the head's own come last
    left_out: dict[str, list[str]]


def read_metrics(result: Result) -> HeadMetrics:
    """Read a head's stored metrics."""
    return result.read_json(METRICS_FILE, HeadMetrics)
