"""The training images to label next: those that a classifier is least sure of, and that are unlike each other."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.core.messages import log
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.embedding import Embedding, blocks
from attrbank.heads.extend import PENALTIES, USUAL_PENALTY, NewLabels, few_label_units
from attrbank.heads.logistic import LogisticLoss, fit_ridge, linear

CANDIDATES_PER_PICK = 10
VARIETY = 0.5  # what a similarity of 1 to an earlier pick costs, where the surest candidate costs 1


@dataclass(frozen=True)
class Suggestions:
    images: np.ndarray  # in the order of picking
    reasons: np.ndarray  # the attribute for which each was picked
    probabilities: np.ndarray  # (images, attributes), label-balanced


def suggest_images(bank: BankReader, embedding: Embedding, new: NewLabels, count: int) -> Suggestions:
    """Pick `count` images, or all that lack a label if those are fewer. The attributes take turns."""
    labelled, train = new.training_images(bank), np.flatnonzero(bank.split == TRAIN)
    features = embedding.pooled.take(labelled).astype(np.float32)
    units = few_label_units(embedding, features)
    loss = LogisticLoss(units.apply(features), new.labels[labelled], balanced=True)
    parameters, converged = fit_ridge(loss, PENALTIES[USUAL_PENALTY])
    if not converged:
        log.warning("The classifier that picks the images has not converged, so the picks may teach less.")
    parameters = units.to_original(parameters)
    parts = (embedding.pooled.take(train[part]).astype(np.float32) for part in blocks(len(train)))
    logits = np.concatenate([linear(parameters, part) for part in parts])

    sureness = np.where(new.is_open()[train], np.abs(logits), np.inf)
    considered = CANDIDATES_PER_PICK * -(-count // len(new.attributes)) + count
    ranked = np.argsort(sureness, axis=0, kind="stable")[:considered]
    candidates = np.unique(ranked)
    costs = np.full((len(new.attributes), len(candidates)), np.inf)
    for attribute, rows in enumerate(ranked.T):
        rows = rows[np.isfinite(sureness[rows, attribute])]
        costs[attribute, np.searchsorted(candidates, rows)] = np.arange(len(rows)) / len(ranked)
    picks, reasons = varied(costs, embedding.rows(train[candidates]), count)
    return Suggestions(train[candidates[picks]], reasons, sigmoid(logits[candidates[picks]]))


def varied(costs: np.ndarray, vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The cheapest candidates one by one, each raising the cost of those like it; and the row of `costs` of each."""
    picks: list[int] = []
    reasons = []
    likeness, turns = np.zeros(len(vectors)), deque(range(len(costs)))
    while turns and len(picks) < count:
        attribute = turns.popleft()
        pick = int(np.argmin(costs[attribute] + VARIETY * likeness))
        if np.isfinite(costs[attribute, pick]):
            picks.append(pick)
            reasons.append(attribute)
            turns.append(attribute)
            costs[:, pick] = np.inf
            likeness = np.maximum(likeness, vectors @ vectors[pick])
    return np.array(picks, np.intp), np.array(reasons, np.intp)
