"""The training images to label next: those that a classifier is least sure of, and that are unlike each other."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN, positive_rates
from attrbank.evaluation.metrics import sigmoid
from attrbank.heads.embedding import Embedding, blocks
from attrbank.heads.extend import NewLabels
from attrbank.heads.logistic import linear
from attrbank.heads.ridge import by_known_images, ridge_regression, scaled_targets

CANDIDATES_PER_PICK = 10
VARIETY = 0.5  # what a similarity of 1 to an earlier pick costs, where the surest candidate costs 1


class Suggester:
    """Picks among the images whose logits lie nearest to 0. It works on arrays in memory, and knows no bank."""

    def __init__(
        self, logits: np.ndarray, is_open: np.ndarray, candidates: int, embed: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Keep each attribute's `candidates` least sure images, among those whose label `is_open`.

        Both arrays have shape (images, attributes). `embed` gives the unit vectors of sorted rows, and is called once.
        """
        sureness = np.where(is_open, np.abs(logits), np.inf)
        ranked = np.argsort(sureness, axis=0, kind="stable")[:candidates].T
        self._ranked = [rows[is_open[rows, attribute]] for attribute, rows in enumerate(ranked)]
        self._embedded = np.unique(np.concatenate(self._ranked))
        self._vectors = embed(self._embedded)

    def pick(self, attributes: Iterable[int], count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `count` distinct rows in the order of picking, and the attribute that each was picked for.

        The attributes take turns. Each pick raises the cost of the candidates that look like it.
        """
        ranked = {attribute: self._ranked[attribute] for attribute in attributes}
        rows = np.unique(np.concatenate(list(ranked.values())))
        vectors = self._vectors[np.searchsorted(self._embedded, rows)]
        costs = {attribute: np.full(len(rows), np.inf) for attribute in ranked}
        for attribute, order in ranked.items():
            costs[attribute][np.searchsorted(rows, order)] = np.linspace(0, 1, len(order))
        picks: list[int] = []
        reasons = []
        likeness, turns = np.zeros(len(rows)), deque(ranked)
        while turns and len(picks) < min(count, len(rows)):
            attribute = turns.popleft()
            total = costs[attribute] + VARIETY * likeness
            if np.isfinite(total[pick := int(total.argmin())]):
                picks.append(pick)
                reasons.append(attribute)
                turns.append(attribute)
                likeness = np.maximum(likeness, vectors @ vectors[pick])
                likeness[pick] = np.inf  # so that it is not picked again
        return rows[picks], np.array(reasons, np.intp)


@dataclass(frozen=True)
class Suggestions:
    images: np.ndarray  # in the order of picking
    reasons: np.ndarray  # the attribute for which each was picked
    probabilities: np.ndarray  # (images, attributes), label-balanced


def suggest_images(bank: BankReader, embedding: Embedding, new: NewLabels, count: int) -> Suggestions:
    """Pick `count` training images for a table's attributes, or all that lack a label if those are fewer."""
    labelled, train = new.training_images(bank), np.flatnonzero(bank.split == TRAIN)
    features = embedding.pooled.take(labelled).astype(np.float32)
    units = embedding.projection(features, length=1)
    parameters = units.to_original(balanced_ridge(units.apply(features), new.labels[labelled]))
    batches = (embedding.pooled.take(train[part]).astype(np.float32) for part in blocks(len(train)))
    logits = np.concatenate([linear(parameters, batch) for batch in batches])
    # Every attribute keeps `count` spare candidates, since the others may pick some of its best.
    candidates = CANDIDATES_PER_PICK * -(-count // len(new.attributes)) + count
    suggester = Suggester(logits, new.is_open()[train], candidates, lambda rows: embedding.rows(train[rows]))
    rows, reasons = suggester.pick(range(len(new.attributes)), count)
    return Suggestions(train[rows], reasons, sigmoid(logits[rows]))


def balanced_ridge(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit parameters whose logits are 0 midway between the two classes, of which each attribute must have both."""
    rates = positive_rates(labels)
    targets, parameters = scaled_targets(labels, rates), np.zeros((len(rates), features.shape[1] + 1), np.float32)
    for rows, columns in by_known_images(labels >= 0):
        ridge = ridge_regression(features[rows], targets[np.ix_(rows, columns)], np.ones(len(rows), np.float32))
        parameters[columns] = ridge.parameters
    parameters /= np.sqrt(rates * (1 - rates))[:, None]  # from scaled targets to logits, to first order
    negative, positive = (linear(parameters, features).mean(axis=0, where=labels == label) for label in (0, 1))
    parameters[:, -1] -= (negative + positive) / 2
    return parameters
