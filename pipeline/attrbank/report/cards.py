"""The questions of a review page."""

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, UNKNOWN
from attrbank.heads.audit import Audit
from attrbank.heads.memory.embedding import Embedding
from attrbank.heads.memory.neighbours import nearest_training_images
from attrbank.heads.suggest import Suggestions
from attrbank.report.review import NEIGHBOURS, Card


def suspect_cards(bank: BankReader, embedding: Embedding, audit: Audit, places: np.ndarray) -> list[Card]:
    """One for each suspect, or where labels were given by identity, for each person and attribute."""
    groups = np.arange(len(bank.split)) if audit.groups is None else audit.groups
    first: dict[tuple[int, int], tuple[int, int]] = {}
    for image, attribute in places.tolist():
        first.setdefault((groups[image], attribute), (image, attribute))
    shown = np.array([image for image, _ in first.values()], np.intp)
    nearest = nearest_training_images(bank, embedding, shown, NEIGHBOURS, groups=groups)
    cards = []
    for (image, attribute), near in zip(first.values(), nearest.tolist(), strict=True):
        labels = bank.labels[:, attribute]
        alike = np.flatnonzero((groups == groups[image]) & (labels == labels[image])).tolist()
        images = [image, *(other for other in alike if other != image)]
        neighbours = [(row, int(labels[row])) for row in near]
        cards.append(
            Card(images, attribute, int(labels[image]), float(audit.probabilities[image, attribute]), neighbours)
        )
    return cards


def suggestion_cards(bank: BankReader, embedding: Embedding, labels: np.ndarray, picks: Suggestions) -> list[Card]:
    """One for each image and each attribute that it lacks, beside the most similar of those with a label."""
    labelled = np.flatnonzero((bank.split == TRAIN) & (labels >= 0).any(axis=1))
    nearest = nearest_training_images(bank, embedding, picks.images, NEIGHBOURS, among=labelled)
    return [
        Card(
            [image], attribute, UNKNOWN, float(beliefs[attribute]), [(row, int(labels[row, attribute])) for row in near]
        )
        for image, beliefs, near in zip(picks.images.tolist(), picks.probabilities, nearest.tolist(), strict=True)
        for attribute in np.flatnonzero(labels[image] < 0).tolist()
    ]
