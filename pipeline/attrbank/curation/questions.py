"""The questions of a round on a bank with phrases: most to learn from, and some at random to measure by."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST, TRAIN, VAL
from attrbank.curation.suggest import CANDIDATES_PER_PICK, Suggester
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.classifiers.base import unit_vectors
from attrbank.heads.head import Head
from attrbank.heads.logistic import Standardiser

RANDOM_SHARE = 0.25


@dataclass(frozen=True)
class Questions:
    """Those about one attribute, likeliest first, so that the random ones cannot be told from the rest."""

    attribute: str
    images: np.ndarray
    probabilities: np.ndarray
    guesses: np.ndarray


def ask(bank: BankReader, head: Head, count: int) -> list[Questions]:
    """Pick `count` images for each of the head's attributes, or all that lack its label if those are fewer."""
    logits = head.logits_in(bank, np.arange(len(bank.split)))
    slopes, intercepts = np.transpose(head.meta.calibration)
    calibrated, columns = slopes * logits + intercepts, [bank.index(name) for name in head.meta.attributes]
    is_open = ((bank.labels < 0) & ~bank.cannot_tell())[:, columns]
    is_open_in_train = is_open & (bank.split == TRAIN)[:, None]
    embed = partial(_embeddings, bank, head.tensors["phrases"].shape[1])
    suggester = Suggester(calibrated, is_open_in_train, CANDIDATES_PER_PICK * count, embed)
    # One order for all rounds and attributes: the answered images are then a random sample, whatever the head says.
    shuffled = np.random.default_rng(0).permutation(len(bank.split))
    held_out = np.concatenate([shuffled[bank.split[shuffled] == split] for split in (TEST, VAL)])
    rounds = []
    for column, attribute in enumerate(head.meta.attributes):
        random_count = max(round(RANDOM_SHARE * count), count - is_open_in_train[:, column].sum())
        random = held_out[is_open[held_out, column]][:random_count]
        images = np.concatenate([random, suggester.pick([column], count - len(random))[0]])
        images = images[np.argsort(-calibrated[images, column], kind="stable")]
        rounds.append(Questions(attribute, images, sigmoid(calibrated[images, column]), logits[images, column] > 0))
    return [each for each in rounds if len(each.images)]


def _embeddings(bank: BankReader, width: int, rows: np.ndarray) -> np.ndarray:
    """Return unit vectors whose products say how alike two images are, from the first `width` pooled features."""
    embeddings = image_features(bank, "pooled", rows)[:, :width]
    return unit_vectors(Standardiser.of(embeddings).apply(embeddings)) if len(rows) else embeddings
