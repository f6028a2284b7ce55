"""Classifiers for new attributes, on the pooled features of a finished bank."""

from dataclasses import replace

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN, UNKNOWN, VAL, one_sided, positive_rates
from attrbank.data.dataset import Dataset
from attrbank.data.matching import PathIndex
from attrbank.evaluation.decisions import exclusive_numbers
from attrbank.evaluation.metrics import attribute_figures
from attrbank.heads.baseline import stage1_scores
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.linear import Linear
from attrbank.heads.logistic import LogisticLoss, Standardiser, fit_ridge, linear

PENALTIES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3)
USUAL_PENALTY = 2  # the index of the one that stands unless validation prefers another


def labels_in_bank(bank: BankReader, new: Dataset) -> np.ndarray:
    """The labels of `new` for every image of the bank, unknown where it has none."""
    if bank.shared("pooled") is None or bank.names is None:
        raise AttrbankError(
            "New attributes need a bank with pooled features and image names. Import N × M features with --images."
        )
    if taken := [name for name in new.attributes if name in bank.meta.attributes]:
        raise AttrbankError(
            f"The bank already has {', '.join(taken)}. Rename those columns, or list them in data.ignore_columns."
        )
    labels = np.full((len(bank.names), len(new.attributes)), UNKNOWN, np.int8)
    labels[PathIndex(bank.names.tolist()).find_all(new.images, "the bank")] = new.labels
    if lacking := [new.attributes[k] for k in np.flatnonzero(one_sided(labels[bank.split == TRAIN]))]:
        raise AttrbankError(
            f"These attributes need a positive and a negative among the bank's training images: {', '.join(lacking)}."
        )
    return labels


def fit_new_attributes(bank: BankReader, new: Dataset, labels: np.ndarray) -> Head:
    pooled = bank.shared("pooled")
    assert pooled is not None
    train = np.flatnonzero((bank.split == TRAIN) & (labels >= 0).any(axis=1))
    features, held_out = (pooled.take(rows).astype(np.float32) for rows in (train, bank.held_out))
    units = Standardiser.of(features)
    standardised = units.apply(features)
    is_val = bank.split[bank.held_out] == VAL
    validation = units.apply(held_out[is_val]), labels[bank.held_out][is_val]
    balanced, natural = (
        units.to_original(_best_on_validation(LogisticLoss(standardised, labels[train], weighted), *validation))
        for weighted in (True, False)
    )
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
    )
    return Head(meta, Linear.of(meta.feature, balanced, baseline=natural), scores)


def _best_on_validation(loss: LogisticLoss, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each attribute, the parameters at the penalty with the best average precision."""
    path: list[np.ndarray] = []
    for penalty in PENALTIES:
        path.append(fit_ridge(loss, penalty, path[-1] if path else None)[0])
    logits = [linear(parameters, features) for parameters in path]
    merits = np.nan_to_num([attribute_figures(scores, labels, scores > 0)["AP"] for scores in logits])
    merits[USUAL_PENALTY] += 1e-9  # wins ties, as where validation has no labels
    return np.array(path)[merits.argmax(axis=0), np.arange(labels.shape[1])]
