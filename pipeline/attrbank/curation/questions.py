"""The questions of a round on a bank with phrases: most to learn from, and some at random to measure by."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST, TRAIN, VAL
from attrbank.curation.suggest import CANDIDATES_PER_PICK, varied
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.embedding import TINY, pooled_of
from attrbank.heads.head import Head
from attrbank.heads.logistic import Standardiser
from attrbank.heads.words import bank_logits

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
    logits = bank_logits(bank, head.classifier, np.arange(len(bank.split)))
    slopes, intercepts = np.transpose(head.meta.calibration)
    calibrated, pooled = slopes * logits + intercepts, pooled_of(bank, "`suggest`")
    # One order for all rounds and attributes: the answered images are then a random sample, whatever the head says.
    shuffled = np.random.default_rng(0).permutation(len(bank.split))
    held_out = np.concatenate([shuffled[bank.split[shuffled] == split] for split in (TEST, VAL)])
    is_unasked = (bank.labels < 0) & ~bank.is_untold()
    train, drawn, unsure = np.flatnonzero(bank.split == TRAIN), [], []
    for column, attribute in enumerate(head.meta.attributes):
        is_open = is_unasked[:, bank.index(attribute)]
        open_train = train[is_open[train]]
        drawn.append(held_out[is_open[held_out]][: max(round(RANDOM_SHARE * count), count - len(open_train))])
        unsure.append(open_train[np.argsort(np.abs(calibrated[open_train, column]))[: CANDIDATES_PER_PICK * count]])
    candidates = np.unique(np.concatenate(unsure))
    looks = _looks(pooled.take(candidates), head.classifier.tensors["phrases"].shape[1])
    rounds = []
    for column, (attribute, random, ranked) in enumerate(zip(head.meta.attributes, drawn, unsure, strict=True)):
        costs = np.linspace(0, 1, len(ranked))[None]
        picks, _ = varied(costs, looks[np.searchsorted(candidates, ranked)], min(count - len(random), len(ranked)))
        images = np.concatenate([random, ranked[picks]])
        images = images[np.argsort(-calibrated[images, column], kind="stable")]
        rounds.append(Questions(attribute, images, sigmoid(calibrated[images, column]), logits[images, column] > 0))
    return [each for each in rounds if len(each.images)]


def _looks(pooled: np.ndarray, width: int) -> np.ndarray:
    """Unit vectors of the embeddings, whose products say how alike two images are."""
    embeddings = pooled[:, :width].astype(np.float32)
    standard = Standardiser.of(embeddings).apply(embeddings) if len(embeddings) else embeddings
    return standard / (np.linalg.norm(standard, axis=1, keepdims=True) + TINY)
