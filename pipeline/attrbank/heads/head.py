"""A head on disk: its classifier, its scores on the held-out images, and its figures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.bank.meta import WindowMeta
from attrbank.evaluation.scores import Scored, Scores, attribute_rows, score, score_baselines
from attrbank.heads.classifier import Classifier, FeatureKind
from attrbank.heads.registry import restore_classifier
from attrbank.store.figures import FIGURES, HeadFigures
from attrbank.store.files import write_json
from attrbank.store.result import Result
from attrbank.store.spreadsheet import write_records

META, TABLE = "head.json", "attributes.csv"
WEIGHTS, SCORES = "head.safetensors", "scores.safetensors"


class HeadMeta(msgspec.Struct, frozen=True, kw_only=True):
    name: str  # its key in `metrics`
    kind: str = "linear"
    feature: FeatureKind
    backbone: str | None  # the digest of the stage-1 model
    attributes: list[str]
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []
    kept_stage1: list[str] = []  # attributes with nothing to draw on one side
    curve: list[tuple[int, float]] = []  # step and mean training loss
    windows: WindowMeta | None = None
    calibration: list[tuple[float, float]] = []  # slope and intercept, where its own validation cannot give them
    remarks: list[str] = []  # what a user of it must be told, in its figures and its model card
    details: dict[str, Any] = {}  # what its command adds to the JSON


@dataclass(frozen=True)
class Head:
    meta: HeadMeta
    classifier: Classifier
    scores: Scores

    def shifted(self, amounts: np.ndarray) -> "Head":
        """With every logit of each attribute higher by its amount."""
        return Head(self.meta, self.classifier.shifted(amounts), self.scores.with_logits(self.scores.logits + amounts))

    def write(self, folder: Path, baselines: dict[str, Scored] | None = None) -> None:
        """`baselines` saves scoring stage 1 again where many heads share it."""
        scores, attributes = self.scores, self.meta.attributes
        heads = (baselines or score_baselines(scores)) | {self.meta.name: score(scores, scores.logits)}
        tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in self.classifier.tensors.items()}
        (folder / WEIGHTS).write_bytes(save(tensors))
        (folder / SCORES).write_bytes(save(scores.arrays()))
        write_json(folder / META, self.meta)
        summaries = {name: scored.summary for name, scored in heads.items()}
        write_json(folder / FIGURES, HeadFigures(summaries, scores.left_out(attributes)))
        write_records(folder / TABLE, attribute_rows(scores, attributes, heads))

    @classmethod
    def read(cls, result: Result) -> "Head":
        meta = read_meta(result)
        try:
            classifier = restore_classifier(meta.kind, meta.feature, load(result.read(WEIGHTS)))
            return cls(meta, classifier, Scores(**load(result.read(SCORES))))
        except (SafetensorError, TypeError) as error:
            raise result.damaged(f"its tensors do not follow the format ({error})") from error


def read_meta(result: Result) -> HeadMeta:
    return result.read_json(META, HeadMeta)
