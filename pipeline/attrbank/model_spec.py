"""What is needed to rebuild a network and feed it. It travels with the weights."""

from typing import Literal

import msgspec

from attrbank.settings.schema import Pixels

SPEC = "model.json"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"


class NetworkSpec(msgspec.Struct, frozen=True):
    backbone: str
    height: Pixels
    width: Pixels
    mean: list[float]
    std: list[float]
    pooled_dim: int
    feature_dim: int
    projection: Literal["bn-relu", "linear"]
    attributes: list[str]


class Epoch(msgspec.Struct, frozen=True):
    """Mean BCE per known label."""

    train_loss: float
    val_loss: float | None
