"""A head: how any fitted classifier gets its scores, baseline and warnings, and how it is stored."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace as with_fields
from safetensors import SafetensorError
from safetensors.numpy import load, save

from attrbank.bank.format import WindowMeta
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Bank, Batch, Draws
from attrbank.core.labels import (
    LEAST_TO_SCORE,
    SPLITS,
    TEST,
    VAL,
    has_enough_labels,
    has_label,
    restricted,
    unseen_in_validation,
)
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import exclusive_numbers
from attrbank.evaluation.operating import OperatingPoint, fit_operating_point, parse_point
from attrbank.evaluation.scores import Scored, Scores, attribute_rows, score, score_baselines
from attrbank.heads.classifiers import CUSTOM, Classifier, FeatureKind, reads_phrases, restore_classifier, stored_kind
from attrbank.heads.embedding import blocks
from attrbank.settings.schema import RefitSettings
from attrbank.store.files import write_json, write_records
from attrbank.store.known_images import KnownImages
from attrbank.store.records import METRICS_FILE, HeadMetrics
from attrbank.store.result import Result

META, TABLE = "head.json", "attributes.csv"
WEIGHTS, SCORES = "head.safetensors", "scores.safetensors"
LEAST_UNSEEN = 100  # labelled images of unseen people, for choices to be made on them alone
SCORED_AT_ONCE, PATCHES_AT_ONCE = 512, 128  # images; their patches are far larger than their other features

T = TypeVar("T")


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
    backbone: str | None  # the digest of the stage-1 model, or of a student's own weights
    attributes: list[str]
    groups: dict[str, list[str]] = {}
    exclusive: list[str] = []
    unchecked: list[str] = []  # described attributes with too few held-out labels to be scored
    taught_by: str | None = None  # for a student, the kind of the head that it goes back to

    @property
    def is_from_words(self) -> bool:
        """Whether it starts from phrases, or was taught by a head that does."""
        return reads_phrases(self.taught_by or self.kind)

    @property
    def runs_on_images(self) -> bool:
        """Whether attrbank has the network that gives its features. Imported ones have none."""
        return self.feature != "external"

    @property
    def operating_point(self) -> str:
        """The rule by which its thresholds were chosen on validation."""
        return self.details.get("chosen", {}).get("operating_point", "default")


@dataclass(frozen=True)
class Head:
    meta: HeadMeta
    tensors: dict[str, np.ndarray]
    scores: Scores

    @property
    def classifier(self) -> Classifier:
        """The classifier that its tensors define. A user's own cannot be rebuilt, and is refused."""
        return restore_classifier(self.meta.kind, self.meta.feature, self.tensors)

    def logits_in(self, bank: BankReader, rows: np.ndarray) -> np.ndarray:
        """Score its bank's images, whose `rows` must be sorted. A logit is NaN where the bank lacks its features.

        A bank has none of a student's, and holds windows only after a PCA that a head's weights leave out.
        """
        if self.meta.taught_by or self.meta.windows:
            return np.full((len(rows), len(self.meta.attributes)), np.nan, np.float32)
        return bank_logits(bank, self.classifier, self.meta.attributes, rows)

    def heat_map(self, bank: BankReader, image: int, attribute: str) -> np.ndarray | None:
        """Return where an attribute's query or phrase looked in an image of its bank, or None if that is everywhere."""
        if not reads_phrases(self.meta.kind):
            return bank.heat_map(image, attribute)
        classifier = self.classifier
        maps = classifier.heat_maps(
            {kind: image_features(bank, kind, np.array([image])) for kind in classifier.reads}, np
        )
        if maps is None:
            return None
        weights = maps[0, self.meta.attributes.index(attribute)]
        return weights.reshape(bank.array("images/heat_maps").shape[2:]) if np.ptp(weights) else None

    def shifted(self, amounts: np.ndarray | float) -> "Head":
        """Return it with every logit of each attribute higher by its amount."""
        tensors = dict(self.tensors)
        if self.meta.kind != CUSTOM:
            tensors[self.classifier.BIAS] = tensors[self.classifier.BIAS] + amounts
        lines = zip(self.meta.calibration, np.broadcast_to(amounts, len(self.meta.attributes)).tolist(), strict=False)
        meta = with_fields(self.meta, calibration=[(slope, start - slope * amount) for (slope, start), amount in lines])
        return Head(meta, tensors, self.scores.with_logits(self.scores.logits + amounts))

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
        least=np.full(len(attributes), 0 if bank.phrases is None else LEAST_TO_SCORE, np.int32),
    ).weighted(bank.label_weights()[rows][:, attributes])


def _unseen_for_tuning(bank: BankReader, scores: Scores) -> np.ndarray | None:
    """Return validation's images of unseen people, if they are enough to choose on and not the whole of it."""
    if bank.identities is None:
        return None
    unseen = unseen_in_validation(bank.identities, bank.split)[bank.held_out]
    labels = scores.labels[unseen]
    is_enough = has_label(labels).sum() >= LEAST_UNSEEN and has_enough_labels(labels)
    return unseen if is_enough and (unseen != (scores.split == VAL)).any() else None


def point_of(heads: list[Head], scores: Scores, asked: str, calibrate: bool) -> OperatingPoint:
    """Fit the operating point of `heads`, whose `scores` stand side by side. By default each keeps its own."""
    attributes = [name for head in heads for name in head.meta.attributes]
    if parse_point(asked)[0] == "count" and all(head.meta.is_from_words for head in heads):
        asked = "default"  # the thresholds of such heads are for counting already
    lines = [head.meta.calibration or np.full((len(head.meta.attributes), 2), np.nan) for head in heads]
    point = fit_operating_point(scores, attributes, asked, calibrate, np.concatenate(lines))
    if parse_point(asked)[0] != "default":
        return point
    chosen = [head.meta.details.get("chosen", {}) for head in heads]
    rules = dict.fromkeys(head.meta.operating_point for head in heads)
    too_few, unreachable = (
        [name for choice in chosen for name in choice.get(key, [])] for key in ("too_few", "unreachable")
    )
    return with_fields(
        point, asked=" and ".join(rules), too_few=list(dict.fromkeys(point.too_few + too_few)), unreachable=unreachable
    )


class Diverged(AttrbankError):
    """A fit's loss grew, or its logits are not finite."""


class Fit(FitNotes, frozen=True, kw_only=True):
    """What a fit returns in place of a bare classifier, if it has notes and has scored the held-out images itself."""

    classifier: Classifier
    logits: np.ndarray  # (held-out images, attributes)


class _RunRows(Bank):
    """A bank whose batches are those of one run, but for the keywords that a caller gives."""

    def __init__(self, reader: BankReader, draws: Draws) -> None:
        super().__init__(reader)
        self._draws = draws

    def batches(self, attribute: str, **settings: Any) -> Iterator[Batch]:
        return super().batches(attribute, **asdict(self._draws) | settings)


@dataclass(frozen=True)
class TrainingBank:
    """A bank as a head's fit sees it: narrowed to the head's attributes."""

    reader: BankReader
    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    labels: np.ndarray  # (images, attributes)
    baseline: Scores  # of the held-out images, by the classifier trained at natural rates
    remarks: list[str]
    train_linear: Callable[[], Fit] | None = None
    settings: RefitSettings = field(default_factory=RefitSettings)  # of the fit that is given this bank
    chosen: dict[str, Any] = field(default_factory=dict)  # see `choose`
    shared: dict[Any, Any] = field(default_factory=dict)  # what the fits of one command compute only once

    @classmethod
    def of(cls, reader: BankReader, columns: list[int], choose_on: str = "all") -> "TrainingBank":
        """Narrow a bank to some of its own attributes."""
        names = [reader.meta.attributes[column] for column in columns]
        groups, exclusive = restricted(reader.meta.groups, reader.meta.exclusive, names)
        baseline = stage1_scores(reader, columns)
        if choose_on == "unseen":
            baseline = replace(baseline, choosing=_unseen_for_tuning(reader, baseline))
        return cls(reader, names, groups, exclusive, reader.labels[:, columns], baseline, _relabel_remarks(reader))

    @property
    def has_new_attributes(self) -> bool:
        """Whether `extend` brought its attributes, so that the bank has only pooled features for them."""
        return not set(self.attributes) <= set(self.reader.meta.attributes)

    @property
    def is_described(self) -> bool:
        """Whether its attributes are those of a bank with phrases."""
        return self.reader.phrases is not None and not self.has_new_attributes

    @property
    def rows(self) -> Bank:
        """Each attribute's own rows as `open_bank` returns them, and the batches that this fit's settings draw."""
        return _RunRows(self.reader, Draws.of(self.settings))

    def features(self, kind: FeatureKind, rows: np.ndarray) -> np.ndarray:
        """Return the features of these sorted images, as a classifier's `logits` gets them."""
        return image_features(self.reader, kind, rows, self.attributes)

    def pooled(self, split: Literal["train", "val"] = "train") -> tuple[np.ndarray, np.ndarray]:
        """Return a split's pooled features (images, D) and labels (images, attributes), -1 where unknown."""
        if split not in ("train", "val"):
            raise AttrbankError(f'A head is fitted on "train" and "val" alone, not on {split!r}.')
        images = np.flatnonzero(self.reader.split == SPLITS.index(split))
        return self.features("pooled", images), self.labels[images]

    def linear(self) -> Fit:
        """Return the linear head of this fit's settings. A sweep's are trained together when the first is needed."""
        assert self.train_linear, "only a fit function is given one"
        return self.train_linear()

    def choose(self, name: str, on_validation: Callable[[], T]) -> T:
        """Return what `on_validation` chooses, or the value that this choice has been fixed at."""
        if name not in self.chosen:
            self.chosen[name] = on_validation()
        return self.chosen[name]


FitFunction = Callable[[TrainingBank, RefitSettings], Classifier | Fit]


def make_head(name: str, bank: TrainingBank, fitted: Classifier | Fit) -> Head:
    """Wrap any fitted classifier with its held-out scores, its baseline's, its warnings and its metadata."""
    fit = fitted if isinstance(fitted, Fit) else Fit(classifier=fitted, logits=_held_out_logits(bank, fitted))
    try:
        tensors = {key: np.ascontiguousarray(tensor, np.float32) for key, tensor in fit.classifier.tensors.items()}
    except (TypeError, ValueError) as error:
        raise AttrbankError(f"A classifier's tensors must be arrays of numbers: {error}.") from error
    notes = {key: getattr(fit, key) for key in FitNotes.__struct_fields__}
    notes["remarks"] = bank.remarks + fit.remarks + bank.baseline.remarks(bank.attributes)
    meta = HeadMeta(
        name=name,
        kind=stored_kind(fit.classifier),
        feature="external" if bank.reader.meta.feature == "external" else fit.classifier.feature,
        backbone=bank.reader.meta.backbone,
        attributes=bank.attributes,
        groups=bank.groups,
        exclusive=bank.exclusive,
        unchecked=bank.baseline.unchecked(bank.attributes),
        **notes,
    )
    return Head(meta, tensors, bank.baseline.with_logits(fit.logits))


def _held_out_logits(bank: TrainingBank, classifier: Classifier) -> np.ndarray:
    """Score the held-out images by a classifier that may be a user's own, and so may be faulty."""
    if not isinstance(classifier, Classifier):
        raise AttrbankError(f"A head's fit returned a {type(classifier).__name__}, expected an attrbank.Classifier.")
    if unknown := classifier.reads - {"pooled", "attribute", bank.reader.meta.feature}:
        raise AttrbankError(f'A head reads {min(unknown)!r} features, expected "pooled" or "attribute".')
    logits = bank_logits(bank.reader, classifier, bank.attributes, bank.reader.held_out)
    if not np.isfinite(logits).all():
        raise Diverged
    return logits


def bank_logits(bank: BankReader, classifier: Classifier, attributes: list[str], rows: np.ndarray) -> np.ndarray:
    """Score a bank's images, whose `rows` must be sorted. A logit is NaN where the bank lacks the features for it."""
    logits = np.empty((len(rows), len(attributes)), np.float32)
    for part in blocks(len(rows), PATCHES_AT_ONCE if "patches" in classifier.reads else SCORED_AT_ONCE):
        features = {kind: image_features(bank, kind, rows[part], attributes) for kind in classifier.reads}
        found = classifier.logits(features, np)
        if np.shape(found) != logits[part].shape:
            raise AttrbankError(f"A head's logits have shape {np.shape(found)}, expected {logits[part].shape}.")
        logits[part] = found
    return logits


def _relabel_remarks(bank: BankReader) -> list[str]:
    if bank.changes is None:
        return []
    corrected = bank.changes[bank.changes[:, 2] >= 0, 0]  # a label that was unknown before is no correction
    counts = np.bincount(bank.split[corrected], minlength=len(SPLITS))
    if not (counts[VAL] or counts[TEST]):
        return []
    return [
        f"`relabel` changed {counts[VAL]:,} validation and {counts[TEST]:,} test labels. If a model's advice led to "
        "that, these metrics flatter models like it, and do not compare with those on the first labels."
    ]
