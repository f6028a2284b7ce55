"""Classifiers for new attributes, on the pooled features of a finished bank."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import (
    LEAST_LABELS,
    LEAST_TO_SCORE,
    SPLITS,
    TEST,
    TRAIN,
    UNKNOWN,
    VAL,
    has_enough_labels,
    is_single_class,
    label_counts,
    positive_rates,
)
from attrbank.core.messages import AttrbankError
from attrbank.evaluation.metrics import attribute_metrics, exclusive_numbers
from attrbank.heads.classifiers import Linear
from attrbank.heads.embedding import Embedding
from attrbank.heads.head import Fit, Head, TrainingBank, make_head, stage1_scores
from attrbank.heads.logistic import LogisticLoss, Standardiser, fit_logistic, linear
from attrbank.heads.registry import HEADS
from attrbank.settings.schema import RefitSettings

PENALTIES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3)
USUAL_PENALTY = 2  # the index of the one that stands unless validation prefers another
FEW_IMAGES = 2000  # up to here, the bank's unlabelled images help by supplying the axes
FEW_LENGTH = 5.0  # of the projected features, at which the same penalties suit them
READ_BY_HEAD = {"memory": ("memory", "least_labels"), "blend": ("frame_discount", "least_labels")}


@dataclass(frozen=True)
class NewLabels:
    """New attributes, with a row of labels for every image of the bank."""

    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    labels: np.ndarray
    cannot_tell: np.ndarray | bool = False  # where somebody looked, and the picture could not tell

    def is_open(self) -> np.ndarray:
        """Return where an answer is still wanted."""
        return (self.labels < 0) & np.logical_not(self.cannot_tell)

    def cells(self, no: str, yes: str) -> np.ndarray:
        """Return the labels as a table has them."""
        return np.where(self.is_open(), "", np.array([no, yes, "unknown"])[self.labels])

    def check(self, bank: BankReader) -> None:
        lacking = np.flatnonzero(is_single_class(self.labels[bank.split == TRAIN]))
        if names := ", ".join(self.attributes[index] for index in lacking):
            raise AttrbankError(
                f"These attributes need a positive and a negative among the bank's training images: {names}."
            )

    def training_images(self, bank: BankReader) -> np.ndarray:
        return np.flatnonzero((bank.split == TRAIN) & (self.labels >= 0).any(axis=1))


def honoured_settings(settings: RefitSettings, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the refit settings on which a head for new attributes depends, by their full names.

    Any other refit setting among those `stated` is refused, since the fit would pass over it.
    """
    names = ["head", *READ_BY_HEAD.get(settings.head, ())]
    honoured = {f"refit.{name}": getattr(settings, name) for name in names}
    in_effect = honoured | {"refit.decay_choices": [], "refit.operating_point": "default", "refit.choose_on": "all"}
    ignored = [
        name
        for name, value in stated.items()
        if name.startswith("refit.") and (name not in in_effect or value != in_effect[name])
    ]
    if ignored:
        raise AttrbankError(
            f"`extend` fits a logistic regression, on which {', '.join(ignored)} would have no effect. With "
            f"refit.head={settings.head} it follows only {', '.join(honoured)}. Leave the others out, or add the new "
            "attributes to the data set's labels and use `attrbank run`. `export --operating-point` sets thresholds."
        )
    return honoured


def fit_new_attributes(bank: BankReader, new: NewLabels, settings: RefitSettings) -> Head:
    """Fit a head for new attributes, with each one's penalty chosen on validation."""
    train = new.training_images(bank)
    labels, remarks = _without_scarce_labels(bank, new)
    features, held_out = (image_features(bank, "pooled", rows) for rows in (train, bank.held_out))
    is_few = len(train) <= FEW_IMAGES
    units = Embedding.of(bank, "`extend`").projection(features, FEW_LENGTH) if is_few else Standardiser.of(features)
    is_val = bank.split[bank.held_out] == VAL
    validation = units.apply(held_out[is_val]), labels[bank.held_out][is_val]
    fits = [
        _best_on_validation(LogisticLoss(units.apply(features), labels[train], weighted), *validation)
        for weighted in (True, False)
    ]
    balanced, natural = (units.to_original(parameters) for parameters, _ in fits)
    if not all(converged for _, converged in fits):
        remarks.append("The fit has not converged, so these metrics may be too low.")
    kind = settings.head
    if kind != "linear" and not has_enough_labels(validation[1], settings.least_labels):
        remarks.append(f"The head is linear: refit.head={kind} is weighed on validation labels, and there are too few.")
        kind = "linear"
    baseline = replace(
        stage1_scores(bank, []),
        stage1=linear(natural, held_out),
        labels=labels[bank.held_out],
        least=None,
        rates=positive_rates(labels[train]),
        exclusive=exclusive_numbers(new.attributes, new.groups, new.exclusive),
    )
    fit = Fit(classifier=Linear.of("pooled", balanced, baseline=natural), logits=linear(balanced, held_out))
    training = TrainingBank(bank, new.attributes, new.groups, new.exclusive, labels, baseline, remarks, lambda: fit)
    return make_head("extended", training, HEADS[kind](training, settings))


def _without_scarce_labels(bank: BankReader, new: NewLabels) -> tuple[np.ndarray, list[str]]:
    """Return the labels, unknown where a split has so few that a metric would be chance, and remarks on those."""
    labels, remarks = new.labels.copy(), []
    for split in (VAL, TEST):
        few = label_counts(labels[bank.split == split]).min(axis=1) < LEAST_TO_SCORE
        if few.any() and split in bank.split:
            labels[np.ix_(bank.split == split, few)] = UNKNOWN
            names = ", ".join(new.attributes[index] for index in np.flatnonzero(few))
            remarks.append(
                f"Too few {SPLITS[split]} labels to score, which takes {LEAST_TO_SCORE} of each class: {names}."
            )
    return labels, remarks


def _best_on_validation(loss: LogisticLoss, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """For each attribute, the parameters at the penalty with the best average precision; and whether they converged."""
    path: list[np.ndarray] = []
    converged = []
    for penalty in PENALTIES:
        parameters, has_converged = fit_logistic(loss, penalty, path[-1] if path else None)
        path.append(parameters)
        converged.append(has_converged)
    logits = [linear(parameters, features) for parameters in path]
    merits = np.nan_to_num([attribute_metrics(scores, labels, scores > 0)["AP"] for scores in logits])
    merits *= label_counts(labels).min(axis=1) >= LEAST_LABELS
    merits[USUAL_PENALTY] += 1e-9  # wins ties, as where validation has too few labels
    best = merits.argmax(axis=0)
    return np.array(path)[best, np.arange(labels.shape[1])], bool(np.array(converged)[best].all())
