"""The questions of a round on a bank with phrases: most to learn from, and some blind ones to measure by."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from attrbank.answers.questions import BlindQuestions, Draw, even_order
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_TO_SCORE, TEST, TRAIN, VAL
from attrbank.curation.blind import answers_needed, draw_by_rank, expected_estimates
from attrbank.curation.suggest import CANDIDATES_PER_PICK, Suggester
from attrbank.evaluation.estimates import Estimates
from attrbank.evaluation.metrics import decide, sigmoid
from attrbank.heads.classifiers.base import unit_vectors
from attrbank.heads.head import Head
from attrbank.heads.logistic import Standardiser

BLIND_SHARE = 0.25


@dataclass(frozen=True)
class Questions:
    """Those about one attribute, in random order, so that whoever stops early has still answered a fair part."""

    attribute: str
    images: np.ndarray
    probabilities: np.ndarray
    guesses: np.ndarray

    def likeliest_first(self, most: int) -> "Questions":
        """Sort them within each of the equal grids, of at most `most` questions, that they fill."""
        grids = np.array_split(np.arange(len(self.images)), -(-len(self.images) // most))
        order = np.concatenate([grid[np.argsort(-self.probabilities[grid], kind="stable")] for grid in grids])
        return Questions(self.attribute, self.images[order], self.probabilities[order], self.guesses[order])


@dataclass(frozen=True)
class Asker:
    """Picks questions about a head's attributes, and gathers in `draws` those that must be recorded."""

    bank: BankReader
    head: Head
    blind: BlindQuestions
    seed: int
    draws: dict[int, Draw] = field(default_factory=dict)  # by the bank's column

    def ask(self, count: int) -> list[Questions]:
        """Pick `count` images for each attribute, or all that lack its label if those are fewer."""
        columns = [self.bank.index(name) for name in self.head.meta.attributes]
        is_open = ~self.blind.is_answered[:, columns] & (self.bank.split == TRAIN)[:, None]
        suggester = Suggester(self._calibrated, is_open, CANDIDATES_PER_PICK * count, self._embeddings)
        asked = []
        for own, attribute in enumerate(self.head.meta.attributes):
            blind = self._blind(attribute, max(round(BLIND_SHARE * count), count - int(is_open[:, own].sum())))
            asked.append(self._about(attribute, np.concatenate([blind, suggester.pick([own], count - len(blind))[0]])))
        return [each for each in asked if len(each.images)]

    def measure(self, attribute: str, count: int) -> Questions:
        """Pick only blind questions."""
        return self._about(attribute, self._blind(attribute, count))

    def needed(self, attribute: str, within: float) -> dict[str, int | None]:
        """Return the blind answers that each interval still needs. Until there are a few, the head's guesses count."""
        own, is_test, scores = self.head.meta.attributes.index(attribute), self.blind.is_test, self.head.scores
        said, scores = self._decisions[:, own], scores.rows(scores.split == TEST).columns([own])
        if (scores.labels >= 0).sum() >= LEAST_TO_SCORE:
            found = Estimates.of(scores.labels[:, 0], said[scores.images], scores.label_weights[:, 0], scores.people)
        else:
            found = expected_estimates(sigmoid(self._calibrated[is_test, own]), said[is_test])
        is_open = ~self.blind.is_answered[:, self.bank.index(attribute)]
        return answers_needed(found, self._logits[:, own], is_test, is_open, said, within)

    def _blind(self, attribute: str, count: int) -> np.ndarray:
        """Repeat the unanswered ones, draw new ones from test, and take validation's images once those run out."""
        column, own = self.bank.index(attribute), self.head.meta.attributes.index(attribute)
        order, is_open = even_order(len(self.bank.split)), ~self.blind.is_answered[:, column]
        rows = order[np.isin(order, self.blind.unanswered(column))]
        is_open[rows] = False
        if self.blind.file.path and len(rows) < count and (is_open & self.blind.is_test).any():
            rng = np.random.default_rng([self.seed, zlib.crc32(attribute.encode()), len(self.blind.rounds(column))])
            draw = draw_by_rank(self._logits[:, own], self.blind.is_test, is_open, count - len(rows), rng)
            self.draws[column], is_open[draw.rows] = draw, False
            rows = np.concatenate([rows, draw.rows])
        evenly = [order[is_open[order] & (self.bank.split[order] == split)] for split in (TEST, VAL)]
        return np.concatenate([rows, *evenly])[:count]

    def _about(self, attribute: str, images: np.ndarray) -> Questions:
        order, own = even_order(len(self.bank.split)), self.head.meta.attributes.index(attribute)
        images = order[np.isin(order, images)]
        return Questions(attribute, images, sigmoid(self._calibrated[images, own]), self._decisions[images, own])

    @cached_property
    def _logits(self) -> np.ndarray:
        return self.head.logits_in(self.bank, np.arange(len(self.bank.split)))

    @cached_property
    def _calibrated(self) -> np.ndarray:
        slopes, intercepts = np.transpose(self.head.meta.calibration)
        return slopes * self._logits + intercepts

    @cached_property
    def _decisions(self) -> np.ndarray:
        return decide(self._logits, 0.0, self.head.scores.exclusive, self._calibrated)

    def _embeddings(self, rows: np.ndarray) -> np.ndarray:
        """Return unit vectors whose products say how alike two whole crops are."""
        embeddings = image_features(self.bank, "pooled", rows)[:, : self.bank.read("phrases/vectors").shape[1]]
        return unit_vectors(Standardiser.of(embeddings).apply(embeddings)) if len(rows) else embeddings
