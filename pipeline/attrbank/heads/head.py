"""A head on disk: linear classifiers, their scores on the held-out images, and their figures."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.bank.meta import WindowMeta
from attrbank.evaluation.metrics import Figures
from attrbank.evaluation.scores import Scored, Scores, attribute_rows, score, score_baselines
from attrbank.store.files import write_json
from attrbank.store.result import Result
from attrbank.store.spreadsheet import write_records

META, FIGURES, TABLE = "head.json", "metrics.json", "attributes.csv"
WEIGHTS, SCORES = "head.safetensors", "scores.safetensors"

FeatureKind = Literal["attribute", "pooled", "window", "external"]


class HeadMeta(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # its key in `metrics`
    feature: FeatureKind
    backbone: str | None  # the digest of the stage-1 model
    attributes: list[str]
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []
    kept_stage1: list[str] = []  # attributes with nothing to draw on one side
    curve: list[tuple[int, float]] = []  # step and mean training loss
    windows: WindowMeta | None = None
    details: dict[str, Any] = {}  # what its command adds to the JSON


class HeadFigures(msgspec.Struct, frozen=True):
    metrics: dict[str, dict[str, Figures]]
    left_out: dict[str, list[str]]


@dataclass(frozen=True)
class Head:
    meta: HeadMeta
    weight: np.ndarray  # float32 (attributes, features), in dequantised units
    bias: np.ndarray
    scores: Scores
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # a baseline of its own, or codebooks

    @property
    def tensors(self) -> dict[str, np.ndarray]:
        return {"weight": self.weight, "bias": self.bias, **self.extras}

    def write(self, folder: Path, baselines: dict[str, Scored] | None = None) -> None:
        """`baselines` saves scoring stage 1 again where many heads share it."""
        scores, attributes = self.scores, self.meta.attributes
        heads = (baselines or score_baselines(scores)) | {self.meta.name: score(scores, scores.logits)}
        tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in self.tensors.items()}
        (folder / WEIGHTS).write_bytes(save(tensors))
        (folder / SCORES).write_bytes(save(scores.arrays()))
        write_json(folder / META, self.meta)
        summaries = {name: scored.summary for name, scored in heads.items()}
        write_json(folder / FIGURES, HeadFigures(summaries, scores.left_out(attributes)))
        write_records(folder / TABLE, attribute_rows(scores, attributes, heads))

    @classmethod
    def read(cls, result: Result) -> "Head":
        try:
            weights, scores = load(result.read(WEIGHTS)), Scores(**load(result.read(SCORES)))
            return cls(result.read_json(META, HeadMeta), weights.pop("weight"), weights.pop("bias"), scores, weights)
        except (SafetensorError, TypeError, KeyError) as error:
            raise result.damaged(f"its tensors do not follow the format ({error})") from error


def describe_head(result: Result, reused: bool) -> dict[str, Any]:
    """The JSON of the command that made this head."""
    meta, figures = result.read_json(META, HeadMeta), result.read_json(FIGURES, HeadFigures)
    return {
        "key": result.key,
        "path": result.where,
        "reused": reused,
        "bank": result.manifest.upstream,
        "metrics": figures.metrics,
        "left_out": figures.left_out,
        "kept_stage1": meta.kept_stage1,
        "csv": str(Path(result.where) / TABLE),
        **meta.details,
    }
