"""A head on disk: its classifier, its scores on the held-out images beside stage 1's, and its metrics."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace as with_fields
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.bank.format import WindowMeta
from attrbank.bank.reader import BankReader
from attrbank.core.labels import restricted
from attrbank.evaluation.metrics import exclusive_numbers
from attrbank.evaluation.operating import OperatingPoint, fit_operating_point, parse_point
from attrbank.evaluation.scores import Scored, Scores, attribute_rows, score, score_baselines
from attrbank.heads.classifiers import CUSTOM, Classifier, FeatureKind, restore_classifier
from attrbank.store.files import write_json
from attrbank.store.known_images import KnownImages
from attrbank.store.records import METRICS_FILE, HeadMetrics
from attrbank.store.result import Result
from attrbank.store.spreadsheet import write_records

META, TABLE = "head.json", "attributes.csv"
WEIGHTS, SCORES = "head.safetensors", "scores.safetensors"


class FitNotes(msgspec.Struct, frozen=True, kw_only=True):
    """What a fit adds to its head's metadata."""

    kept_stage1: list[str] = []  # attributes with no positive or no negative to draw
    curve: list[tuple[int, float]] = []  # step and mean training loss
    windows: WindowMeta | None = None
    calibration: list[tuple[float, float]] = []  # slope and intercept, where its own validation cannot supply them
    remarks: list[str] = []  # shown beside its metrics and in its model card
    details: dict[str, Any] = {}  # what its command adds to the JSON


class HeadMeta(FitNotes, frozen=True, kw_only=True):
    name: str  # its key in `metrics`
    kind: str = "linear"
    feature: FeatureKind
    backbone: str | None  # the digest of the stage-1 model
    attributes: list[str]
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []


@dataclass(frozen=True)
class Head:
    meta: HeadMeta
    tensors: dict[str, np.ndarray]
    scores: Scores

    @property
    def classifier(self) -> Classifier:
        """The classifier that its tensors define. A user's own cannot be rebuilt, and is refused."""
        return restore_classifier(self.meta.kind, self.meta.feature, self.tensors)

    def shifted(self, amounts: np.ndarray | float) -> "Head":
        """Return it with every logit of each attribute higher by its amount."""
        tensors = dict(self.tensors)
        if self.meta.kind != CUSTOM:
            tensors[self.classifier.BIAS] = tensors[self.classifier.BIAS] + amounts
        return Head(self.meta, tensors, self.scores.with_logits(self.scores.logits + amounts))

    def noting(self, remarks: list[str], details: dict[str, Any], **notes: Any) -> "Head":
        """Return it with these remarks and details added, and any other of its `FitNotes` replaced."""
        meta = with_fields(self.meta, remarks=self.meta.remarks + remarks, details=self.meta.details | details, **notes)
        return replace(self, meta=meta)

    def digest(self) -> str:
        """Return a digest of all that was fitted."""
        content = msgspec.json.encode(self.meta) + save(self.tensors) + self.scores.logits.tobytes()
        return hashlib.sha256(content).hexdigest()

    def write(self, folder: Path, baselines: dict[str, Scored] | None = None) -> None:
        """Write its files. `baselines` saves scoring stage 1 again where many heads share it."""
        scores, attributes = self.scores, self.meta.attributes
        heads = (baselines or score_baselines(scores)) | {self.meta.name: score(scores, scores.logits)}
        (folder / WEIGHTS).write_bytes(save(self.tensors))
        (folder / SCORES).write_bytes(save(scores.arrays()))
        write_json(folder / META, self.meta)
        summaries = {name: scored.summary for name, scored in heads.items()}
        write_json(folder / METRICS_FILE, HeadMetrics(summaries, scores.left_out(attributes)))
        write_records(folder / TABLE, attribute_rows(scores, attributes, heads))

    @classmethod
    def read(cls, result: Result) -> "Head":
        """Read a stored head. One of a kind that only a later release knows is refused."""
        meta = read_meta(result)
        try:
            tensors = load(result.read(WEIGHTS))
            if meta.kind != CUSTOM:
                restore_classifier(meta.kind, meta.feature, tensors)
            return cls(meta, tensors, Scores(**load(result.read(SCORES))))
        except (SafetensorError, TypeError) as error:
            raise result.damaged(f"its tensors do not follow the format ({error})") from error


def read_meta(result: Result) -> HeadMeta:
    """Read a stored head's metadata alone."""
    return result.read_json(META, HeadMeta)


def stage1_scores(bank: BankReader, attributes: list[int]) -> Scores:
    """Return stage 1's scores of these attributes on the held-out images."""
    rows, unseen = bank.held_out, bank.unseen()
    names = [bank.meta.attributes[attribute] for attribute in attributes]
    logits = bank.stage1_logits[rows][:, attributes]
    known = KnownImages.read(bank.result) if bank.has_added_images else None
    return Scores(
        logits=logits,
        stage1=logits,
        labels=bank.labels[rows][:, attributes],
        rates=bank.rates[attributes],
        images=rows,
        split=bank.split[rows],
        exclusive=exclusive_numbers(names, *restricted(bank.meta.groups, bank.meta.exclusive, names)),
        identities=None if bank.identities is None else bank.identities[rows],
        unseen=None if unseen is None else unseen[rows],
        digests=known.digests[rows] if known else None,
    )


def point_of(heads: list[Head], scores: Scores, asked: str, calibrate: bool) -> OperatingPoint:
    """Fit the operating point of `heads`, whose `scores` stand side by side. By default each keeps its own."""
    attributes = [name for head in heads for name in head.meta.attributes]
    lines = [head.meta.calibration or np.full((len(head.meta.attributes), 2), np.nan) for head in heads]
    point = fit_operating_point(scores, attributes, asked, calibrate, np.concatenate(lines))
    if parse_point(asked)[0] != "default":
        return point
    chosen = [head.meta.details.get("chosen", {}) for head in heads]
    own = dict.fromkeys(choice.get("operating_point", "default") for choice in chosen)
    too_few, unreachable = (
        [name for choice in chosen for name in choice.get(key, [])] for key in ("too_few", "unreachable")
    )
    return with_fields(
        point, asked=" and ".join(own), too_few=list(dict.fromkeys(point.too_few + too_few)), unreachable=unreachable
    )
