"""The seam of heads: `fit(bank, settings)` returns a classifier, and `make_head` adds its scores and metadata."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.sampler import Bank
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import SPLITS, TEST, VAL, restricted
from attrbank.evaluation.scores import Scores
from attrbank.heads.classifiers import Classifier, FeatureKind, stored_kind
from attrbank.heads.embedding import blocks, pooled_of
from attrbank.heads.head import FitNotes, Head, HeadMeta, stage1_scores
from attrbank.settings.schema import RefitSettings

T = TypeVar("T")


class Diverged(AttrbankError):
    """A fit's loss grew, or its logits are not finite."""


class Fit(FitNotes, frozen=True, kw_only=True):
    """What a fit returns in place of a bare classifier, if it has notes and has scored the held-out images itself."""

    classifier: Classifier
    logits: np.ndarray  # (held-out images, attributes)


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
    chosen: dict[str, Any] = field(default_factory=dict)  # see `choose`
    shared: dict[Any, Any] = field(default_factory=dict)  # what the fits of one command compute only once

    @classmethod
    def of(cls, reader: BankReader, columns: list[int]) -> "TrainingBank":
        """Narrow a bank to some of its own attributes."""
        names = [reader.meta.attributes[column] for column in columns]
        groups, exclusive = restricted(reader.meta.groups, reader.meta.exclusive, names)
        baseline = stage1_scores(reader, columns)
        return cls(reader, names, groups, exclusive, reader.labels[:, columns], baseline, _relabel_remarks(reader))

    @property
    def rows(self) -> Bank:
        """Each attribute's own training rows and balanced batches, as `open_bank` returns them."""
        return Bank(self.reader)

    def pooled(self, split: Literal["train", "val"] = "train") -> tuple[np.ndarray, np.ndarray]:
        """Return a split's pooled features (images, D) and labels (images, attributes), -1 where unknown."""
        if split not in ("train", "val"):
            raise AttrbankError(f'A head is fitted on "train" and "val" alone, not on {split!r}.')
        images = np.flatnonzero(self.reader.split == SPLITS.index(split))
        return pooled_of(self.reader, "This head").take(images).astype(np.float32), self.labels[images]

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
    notes["remarks"] = bank.remarks + fit.remarks
    meta = HeadMeta(
        name=name,
        kind=stored_kind(fit.classifier),
        feature="external" if bank.reader.meta.feature == "external" else fit.classifier.feature,
        backbone=bank.reader.meta.backbone,
        attributes=bank.attributes,
        groups=bank.groups,
        exclusive=bank.exclusive,
        **notes,
    )
    return Head(meta, tensors, bank.baseline.with_logits(fit.logits))


def _held_out_logits(bank: TrainingBank, classifier: Classifier) -> np.ndarray:
    if not isinstance(classifier, Classifier):
        raise AttrbankError(f"A head's fit returned a {type(classifier).__name__}, expected an attrbank.Classifier.")
    logits = np.empty(bank.baseline.labels.shape, np.float32)
    for part in blocks(len(logits), 512):
        found = classifier.logits({kind: _held_out_features(bank, kind, part) for kind in classifier.reads}, np)
        if np.shape(found) != logits[part].shape:
            raise AttrbankError(f"A head's logits have shape {np.shape(found)}, expected {logits[part].shape}.")
        logits[part] = found
    if not np.isfinite(logits).all():
        raise Diverged
    return logits


def _held_out_features(bank: TrainingBank, kind: FeatureKind, part: slice) -> np.ndarray:
    reader, images = bank.reader, bank.reader.held_out[part]
    if kind == "pooled":
        return pooled_of(reader, "This head").take(images).astype(np.float32)
    if kind not in ("attribute", reader.meta.feature):
        raise AttrbankError(f'A head reads {kind!r} features, expected "pooled" or "attribute".')
    if reader.meta.shared_features:
        return reader.common_features().take(images).astype(np.float32)[:, None].repeat(len(bank.attributes), axis=1)
    rows, columns = part.start + np.arange(len(images)), map(reader.index, bank.attributes)
    return np.stack([reader.quantiser(k).decode(reader.held_out_codes(k).take(rows)) for k in columns], axis=1)


def _relabel_remarks(bank: BankReader) -> list[str]:
    if bank.changes is None:
        return []
    counts = np.bincount(bank.split[bank.changes[:, 0]], minlength=len(SPLITS))
    if not (counts[VAL] or counts[TEST]):
        return []
    return [
        f"`relabel` changed {counts[VAL]:,} validation and {counts[TEST]:,} test labels. If a model's advice led to "
        "that, these metrics flatter models like it, and do not compare with those on the first labels."
    ]
