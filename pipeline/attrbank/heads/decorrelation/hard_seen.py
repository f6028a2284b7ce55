"""Hard-seen images: per attribute, those of validation whose label goes against the training correlations."""

import numpy as np

from attrbank.core.labels import TRAIN, UNKNOWN, VAL, positive_rates, side_counts
from attrbank.heads.logistic import LogisticLoss, fit_ridge, linear

LEAST_HARD = 5  # on each side, for an attribute to be scored
PENALTY = 1e-3


def hard_seen_labels(
    labels: np.ndarray, split: np.ndarray, classes: np.ndarray | None, group_of: np.ndarray
) -> np.ndarray:
    """The validation images' labels, unknown wherever the image is not hard for that attribute or too few are."""
    train, val = labels[split == TRAIN], labels[split == VAL]
    if classes is None:
        expected = _from_other_groups(train, val, group_of)
    else:
        expected = _class_majority(train, classes[split == TRAIN], classes[split == VAL])
    hard = np.where((expected >= 0) & (expected != val), val, UNKNOWN).astype(np.int8)
    hard[:, side_counts(hard).min(axis=1) < LEAST_HARD] = UNKNOWN
    return hard


def _class_majority(train: np.ndarray, train_classes: np.ndarray, val_classes: np.ndarray) -> np.ndarray:
    expected = np.empty((len(val_classes), train.shape[1]), np.int8)
    for number in np.unique(val_classes):
        negatives, positives = side_counts(train[train_classes == number]).T
        expected[val_classes == number] = np.where(negatives == positives, UNKNOWN, positives > negatives)
    return expected


def _from_other_groups(train: np.ndarray, val: np.ndarray, group_of: np.ndarray) -> np.ndarray:
    """What a balanced logistic regression on the other groups' labels predicts."""
    rates = positive_rates(train)
    expected = np.full(val.shape, UNKNOWN, np.int8)
    for group in np.unique(group_of):
        own = group_of == group
        if not own.all():
            known, asked = (np.where(part >= 0, part - rates, 0)[:, ~own].astype(np.float32) for part in (train, val))
            parameters, _ = fit_ridge(LogisticLoss(known, train[:, own], balanced=True), PENALTY)
            expected[:, own] = linear(parameters, asked) > 0
    return expected
