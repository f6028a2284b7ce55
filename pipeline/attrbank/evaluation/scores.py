"""A head's logits on the validation and test images, with all that scoring them needs."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from attrbank.core.labels import (
    LEAST_LABELS,
    LEAST_TO_SCORE,
    TEST,
    UNKNOWN,
    VAL,
    has_enough_labels,
    has_label,
    is_single_class,
    label_counts,
)
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import (
    Summary,
    attribute_metrics,
    decide,
    is_pooled,
    log_odds,
    mean_accuracy_and_f1,
    ratio,
    summary,
    weighted,
)

PER_ATTRIBUTE = ("logits", "stage1", "labels", "rates", "exclusive", "least")
SHARES = np.linspace(-1.5, 1.5, 61)


@dataclass(frozen=True)
class Scores:
    logits: np.ndarray  # float32 (images, attributes)
    stage1: np.ndarray  # the logits of the classifier trained at natural rates
    labels: np.ndarray
    rates: np.ndarray  # (attributes,), in train
    images: np.ndarray  # (images,), rows of the bank's image arrays
    split: np.ndarray
    exclusive: np.ndarray  # (attributes,), see `exclusive_numbers`
    identities: np.ndarray | None = None
    unseen: np.ndarray | None = None
    digests: np.ndarray | None = None  # of a bank with added images, whose row numbers a sibling may share
    choosing: np.ndarray | None = None  # the validation images of unseen people, where choices are made on those alone
    least: np.ndarray | None = None  # (attributes,): the labels of each side that a split needs to score it
    weights: np.ndarray | None = None  # (images, attributes): how many images each label stands for, if not always 1

    def __post_init__(self) -> None:
        if self.least is None:
            object.__setattr__(self, "least", np.zeros(len(self.rates), np.int32))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.ascontiguousarray(value) for name, value in vars(self).items() if value is not None}

    def with_logits(self, logits: np.ndarray) -> "Scores":
        return replace(self, logits=logits)

    def weighted(self, weights: np.ndarray) -> "Scores":
        """With these weights of its labels. A label with no weight becomes unknown."""
        labels = np.where(weights > 0, self.labels, UNKNOWN).astype(np.int8)
        weights = np.where(labels >= 0, weights, 1).astype(np.float32)
        return replace(self, labels=labels, weights=weights if (weights != 1).any() else None)

    @property
    def label_weights(self) -> np.ndarray:
        return np.ones(self.labels.shape, np.float32) if self.weights is None else self.weights

    def weights_in(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    @property
    def people(self) -> np.ndarray:
        """A number for each image, which is equal for those of one person."""
        return self.images if self.identities is None else self.identities

    def columns(self, attributes: list[int]) -> "Scores":
        narrowed = {name: getattr(self, name)[..., attributes] for name in PER_ATTRIBUTE}
        return replace(self, weights=None if self.weights is None else self.weights[:, attributes], **narrowed)

    def rows(self, kept: np.ndarray) -> "Scores":
        per_image = self.arrays().keys() - {"rates", "exclusive", "least"}
        return replace(self, **{name: getattr(self, name)[kept] for name in per_image})

    def joined(self, other: "Scores") -> "Scores":
        """With the attributes of another head that was scored on the same images."""
        if not np.array_equal(self.images, other.images):
            raise AttrbankError(
                "These heads were scored on different images, so they cannot be joined. Fit them on one bank."
            )
        other = replace(other, exclusive=np.where(other.exclusive < 0, -1, other.exclusive + self.exclusive.max() + 1))
        joined = {name: np.concatenate([getattr(self, name), getattr(other, name)], axis=-1) for name in PER_ATTRIBUTE}
        return replace(self, **joined).weighted(np.hstack([self.label_weights, other.label_weights]))

    def splits(self) -> dict[str, np.ndarray]:
        """The labelled rows of each split that has any."""
        masks = {"val": self.split == VAL, "test": self.split == TEST}
        if self.unseen is not None and self.identities is not None:
            masks |= {"test_seen": masks["test"] & (self.identities >= 0) & ~self.unseen, "test_unseen": self.unseen}
        labelled = {name: mask & has_label(self.labels) for name, mask in masks.items()}
        # A split with no label at all stays, to be reported as having no metrics.
        return {
            name: np.flatnonzero(labelled[name] if labelled[name].any() else mask)
            for name, mask in masks.items()
            if mask.any()
        }

    def rates_in(self, rows: np.ndarray) -> np.ndarray:
        """Return how common each attribute is among these rows' labels; NaN where it has none.

        Show these to a user, and not `rates`: training labels that `suggest` asked for are no random sample.
        """
        labels, weights = self.labels[rows], self.weights_in(rows)
        positives, known = (weighted(cells, weights).sum(axis=0) for cells in (labels == 1, labels >= 0))
        return np.where(known > 0, ratio(positives, known), np.nan)

    def is_tuning(self) -> np.ndarray:
        """Whether each image is one that blends and thresholds are chosen on."""
        return self.split == VAL if self.choosing is None else self.choosing

    def tuning_labels(self) -> np.ndarray:
        """Validation's labels of the tuning images. An attribute with too few of those has all of validation's."""
        labels = self.labels[self.split == VAL]
        preferred = np.where(self.is_tuning()[self.split == VAL, None], labels, UNKNOWN)
        return np.where(label_counts(preferred).min(axis=1) >= LEAST_LABELS, preferred, labels)

    def checked(self) -> "Scores":
        """With an attribute's labels unknown in a split that has too few of them to score it."""
        if not np.any(self.least):
            return self
        labels = self.labels.copy()
        for rows in (self.split == VAL, self.split == TEST):
            labels[np.ix_(rows, label_counts(labels[rows]).min(axis=1) < self.least)] = UNKNOWN
        return replace(self, labels=labels)

    def unchecked(self, attributes: list[str]) -> list[str]:
        """The attributes that need some positives for a precision and a recall, and have them in no split."""
        positives = np.max([(self.labels[self.split == split] == 1).sum(axis=0) for split in (VAL, TEST)], axis=0)
        return [attributes[index] for index in np.flatnonzero(positives < self.least)]

    def is_pooled(self, labels: np.ndarray) -> bool:
        """Whether the headline counts these of its labels together. Only described attributes have a `least`."""
        return self.weights is not None or is_pooled(labels, is_described=bool(np.any(self.least)))

    def remarks(self, attributes: list[str]) -> list[str]:
        """Say what a reader of its metrics must know: which attributes have none, and which splits are pooled."""
        labels, remarks = self.checked().labels, []
        if unchecked := ", ".join(self.unchecked(attributes)):
            remarks.append(
                f"Unchecked, since a score takes {LEAST_TO_SCORE} blind answers of yes: {unchecked}. "
                "`attrbank suggest --measure NAME` asks for them."
            )
        if pooled := ", ".join(name for name, rows in self.splits().items() if self.is_pooled(labels[rows])):
            remarks.append(
                f"On {pooled}, accuracy, precision, recall and F1 count all known labels together. "
                "The images there have too few labels or positives to be scored one by one."
            )
        return remarks

    def can_choose(self, least: int) -> bool:
        """Whether validation has enough labels to choose anything on."""
        return has_enough_labels(self.labels[self.split == VAL], least)

    def headline_split(self) -> str | None:
        """The split to show where there is room for one: test, or else validation."""
        splits = self.splits()
        present = [name for name in ("test", "val") if name in splits]
        return max(present, key=lambda name: has_label(self.labels[splits[name]]).any(), default=None)

    def baselines(self) -> dict[str, np.ndarray]:
        return {"stage1": self.stage1, "prior_shift": self.stage1 - log_odds(self.rates)}

    def left_out(self, attributes: list[str], splits: dict[str, np.ndarray] | None = None) -> dict[str, list[str]]:
        """The attributes that have a single class in a split, and so no part in its mA and mAP."""
        splits = splits or self.splits()
        is_named = self.least == 0  # the others are called unchecked
        lacking = {
            split: np.flatnonzero(is_single_class(self.labels[rows]) & is_named) for split, rows in splits.items()
        }
        return {split: [attributes[index] for index in indices] for split, indices in lacking.items() if len(indices)}


@dataclass(frozen=True)
class Scored:
    """One head's metrics, by split."""

    summary: dict[str, Summary]
    per_attribute: dict[str, dict[str, np.ndarray]]


def score(
    scores: Scores, logits: np.ndarray, decisions: np.ndarray | None = None, splits: dict[str, np.ndarray] | None = None
) -> Scored:
    """Compute the metrics of these logits in each split. Without `decisions`, the thresholds are 0."""
    if decisions is None:
        decisions = decide(logits, 0.0, scores.exclusive)
    summaries, details, known = {}, {}, scores.checked().labels
    for split, rows in (splits or scores.splits()).items():
        # Column-major, since every sum and sort here runs down an attribute.
        part, labels, decided = (np.asfortranarray(array[rows]) for array in (logits, known, decisions))
        weights = scores.weights_in(rows)
        details[split] = attribute_metrics(part, labels, decided, weights)
        summaries[split] = summary(labels, decided, details[split], scores.is_pooled(labels), weights)
    return Scored(summaries, details)


def score_baselines(scores: Scores) -> dict[str, Scored]:
    """Score stage 1 and its prior shift."""
    return {name: score(scores, logits) for name, logits in scores.baselines().items()}


def attribute_rows(scores: Scores, attributes: list[str], heads: dict[str, Scored]) -> list[dict[str, Any]]:
    """Tabulate the metrics, with a row for each attribute, split and head."""
    table, rates = [], list(scores.rates.round(6))
    for split, rows in scores.splits().items():
        counts = label_counts(scores.labels[rows]).tolist()
        for head, scored in heads.items():
            rounded = {name: values.round(4).tolist() for name, values in scored.per_attribute[split].items()}
            for index, (negatives, positives) in enumerate(counts):
                row = {"attribute": attributes[index], "split": split, "head": head, "train_rate": rates[index]}
                row |= {"positives": positives, "negatives": negatives}
                row |= {name: None if np.isnan(values[index]) else values[index] for name, values in rounded.items()}
                table.append(row)
    return table


def sliding_curve(scores: Scores, logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Compute (mA, F1) at each share of the prior shift, from fewer rare positives to more."""
    part, labels = np.asfortranarray(logits[rows]), np.asfortranarray(scores.checked().labels[rows])
    decisions = (decide(part, share * log_odds(scores.rates), scores.exclusive) for share in SHARES)
    return mean_accuracy_and_f1(decisions, labels, scores.is_pooled(labels), scores.weights_in(rows))


def accuracy_at(curve: np.ndarray, f1: float) -> float | None:
    """Return the curve's mA where, past its peak, F1 falls to `f1`; None if it never passes there."""
    for (left_accuracy, left), (right_accuracy, right) in pairwise(curve[curve[:, 1].argmax() :].tolist()):
        if left >= f1 >= right and left > right:
            return left_accuracy + (right_accuracy - left_accuracy) * (left - f1) / (left - right)
    return None
