"""Classifiers for new attributes, on the pooled features of a finished bank."""

from dataclasses import dataclass, replace

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import (
    LEAST_LABELS,
    SPLITS,
    TEST,
    TRAIN,
    UNKNOWN,
    VAL,
    can_choose_on,
    one_sided,
    positive_rates,
    side_counts,
)
from attrbank.evaluation.metrics import attribute_figures, exclusive_numbers
from attrbank.heads.classifiers import TINY, Linear
from attrbank.heads.embedding import Embedding, pooled_of
from attrbank.heads.head import Head, HeadMeta, stage1_scores
from attrbank.heads.logistic import LogisticLoss, Projection, Standardiser, fit_ridge, linear
from attrbank.heads.refit.fit import FITTERS
from attrbank.settings.schema import RefitSettings

PENALTIES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3)
USUAL_PENALTY = 2  # the index of the one that stands unless validation prefers another
FEW_IMAGES = 2000  # up to here, the bank's unlabelled images help by giving the axes
FEW_LENGTH = 5.0  # of the projected features, at which the same penalties suit them
LEAST_TO_SCORE = 5  # labels on each side of a split


@dataclass(frozen=True)
class NewLabels:
    """New attributes, with a row of labels for every image of the bank."""

    attributes: list[str]
    groups: dict[str, list[str]]
    exclusive: list[str]
    labels: np.ndarray

    def check(self, bank: BankReader) -> None:
        lacking = np.flatnonzero(one_sided(self.labels[bank.split == TRAIN]))
        if len(lacking):
            names = ", ".join(self.attributes[index] for index in lacking)
            raise AttrbankError(
                f"These attributes need a positive and a negative among the bank's training images: {names}."
            )

    def training_images(self, bank: BankReader) -> np.ndarray:
        return np.flatnonzero((bank.split == TRAIN) & (self.labels >= 0).any(axis=1))

    def too_few(self, bank: BankReader) -> dict[int, np.ndarray]:
        """By held-out split, whether each attribute has too few labels there for a figure."""
        present = [split for split in (VAL, TEST) if (bank.split == split).any()]
        return {split: side_counts(self.labels[bank.split == split]).min(axis=1) < LEAST_TO_SCORE for split in present}

    def is_scarce(self, bank: BankReader) -> bool:
        return len(self.training_images(bank)) <= FEW_IMAGES or any(few.any() for few in self.too_few(bank).values())


def few_label_units(embedding: Embedding, features: np.ndarray) -> Projection:
    length = np.linalg.norm(Projection(embedding.axes).apply(features), axis=1).mean()
    return Projection(embedding.axes * np.float32(FEW_LENGTH / max(length, TINY)))


def fit_new_attributes(bank: BankReader, new: NewLabels, settings: RefitSettings) -> Head:
    pooled, train = pooled_of(bank, "`extend`"), new.training_images(bank)
    labels, remarks = _without_scarce_figures(bank, new)
    features, held_out = (pooled.take(rows).astype(np.float32) for rows in (train, bank.held_out))
    is_few = len(train) <= FEW_IMAGES
    units = few_label_units(Embedding.of(bank, "`extend`"), features) if is_few else Standardiser.of(features)
    is_val = bank.split[bank.held_out] == VAL
    validation = units.apply(held_out[is_val]), labels[bank.held_out][is_val]
    fits = [
        _best_on_validation(LogisticLoss(units.apply(features), labels[train], weighted), *validation)
        for weighted in (True, False)
    ]
    balanced, natural = (units.to_original(parameters) for parameters, _ in fits)
    if not all(converged for _, converged in fits):
        remarks.append("The fit has not converged, so these figures may be too low.")
    kind = settings.head
    if kind != "linear" and not can_choose_on(validation[1], settings.least_labels):
        remarks.append(f"The head is linear: refit.head={kind} is weighed on validation labels, and there are too few.")
        kind = "linear"
    scores = replace(
        stage1_scores(bank, []),
        logits=linear(balanced, held_out),
        stage1=linear(natural, held_out),
        labels=labels[bank.held_out],
        rates=positive_rates(labels[train]),
        exclusive=exclusive_numbers(new.attributes, new.groups, new.exclusive),
    )
    meta = HeadMeta(
        name="extended",
        feature="external" if bank.meta.feature == "external" else "pooled",
        backbone=bank.meta.backbone,
        attributes=new.attributes,
        groups=new.groups,
        exclusive=new.exclusive,
        remarks=remarks,
    )
    return FITTERS[kind](bank, labels, settings)(
        Head(meta, Linear.of(meta.feature, balanced, baseline=natural), scores)
    )


def _without_scarce_figures(bank: BankReader, new: NewLabels) -> tuple[np.ndarray, list[str]]:
    """The labels, unknown wherever a split has so few that a figure or a choice would be chance; and what to say."""
    labels, remarks = new.labels.copy(), []
    for split, few in new.too_few(bank).items():
        if few.any():
            labels[np.ix_(bank.split == split, few)] = UNKNOWN
            names = ", ".join(new.attributes[index] for index in np.flatnonzero(few))
            remarks.append(
                f"Too few {SPLITS[split]} labels for a figure, which takes {LEAST_TO_SCORE} on each side: {names}."
            )
    return labels, remarks


def _best_on_validation(loss: LogisticLoss, features: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, bool]:
    """For each attribute, the parameters at the penalty with the best average precision; and whether they converged."""
    path: list[np.ndarray] = []
    converged = []
    for penalty in PENALTIES:
        parameters, has_converged = fit_ridge(loss, penalty, path[-1] if path else None)
        path.append(parameters)
        converged.append(has_converged)
    logits = [linear(parameters, features) for parameters in path]
    merits = np.nan_to_num([attribute_figures(scores, labels, scores > 0)["AP"] for scores in logits])
    merits *= side_counts(labels).min(axis=1) >= LEAST_LABELS
    merits[USUAL_PENALTY] += 1e-9  # wins ties, as where validation has too few labels
    best = merits.argmax(axis=0)
    return np.array(path)[best, np.arange(labels.shape[1])], bool(np.array(converged)[best].all())
