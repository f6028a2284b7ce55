"""The questions of a round about described attributes: most to learn from, and some blind ones to measure by."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from attrbank.answers.questions import BlindQuestions, Draw, even_order
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_TO_SCORE, TEST, TRAIN, UNKNOWN, VAL
from attrbank.curation.blind import answers_needed, draw_by_rank, expected_estimates
from attrbank.curation.suggest import CANDIDATES_PER_PICK, Suggester
from attrbank.evaluation.estimates import Estimates
from attrbank.evaluation.metrics import decide, sigmoid
from attrbank.heads.classifiers.base import unit_vectors
from attrbank.heads.head import Head
from attrbank.heads.logistic import Standardiser

BLIND_SHARE = 0.25


class Guesses(NamedTuple):
    """What a model says of all images. The arrays have the shape (images, attributes)."""

    attributes: list[str]
    logits: np.ndarray  # calibrated
    decisions: np.ndarray

    @classmethod
    def of(cls, head: Head, bank: BankReader) -> "Guesses":
        logits = head.logits_in(bank, np.arange(len(bank.split)))
        slopes, intercepts = np.transpose(head.meta.calibration)
        calibrated = slopes * logits + intercepts
        return cls(head.meta.attributes, calibrated, decide(logits, 0.0, head.scores.exclusive, calibrated))


@dataclass(frozen=True)
class Asker:
    """Picks the images to ask about, and gathers in `draws` the blind questions that must be recorded."""

    guesses: Guesses
    blind: BlindQuestions
    split: np.ndarray
    embeddings: Callable[[np.ndarray], np.ndarray]  # those of whole crops, for sorted rows
    seed: int
    draws: dict[int, Draw] = field(default_factory=dict)  # by the column of the labels

    @classmethod
    def of(cls, bank: BankReader, head: Head, blind: BlindQuestions, seed: int) -> "Asker":
        width = bank.read("phrases/vectors").shape[1]
        guesses = Guesses.of(head, bank)
        return cls(guesses, blind, bank.split, lambda rows: image_features(bank, "pooled", rows)[:, :width], seed)

    def ask(self, count: int) -> dict[str, np.ndarray]:
        """Pick `count` images for each attribute, or all that lack its label if those are fewer."""
        is_open = self._is_open_in_train()
        suggester, asked = self._suggester(is_open, count), {}
        for own, attribute in enumerate(self.guesses.attributes):
            blind = self._blind(attribute, max(round(BLIND_SHARE * count), count - int(is_open[:, own].sum())))
            asked[attribute] = self.shuffled([blind, suggester.pick([own], count - len(blind))[0]])
        return {attribute: images for attribute, images in asked.items() if len(images)}

    def teach(self, count: int) -> np.ndarray:
        """Pick `count` training images in all, for which the attributes take turns."""
        suggester = self._suggester(self._is_open_in_train(), count)
        return suggester.pick(range(len(self.guesses.attributes)), count)[0]

    def measure(self, attribute: str, count: int) -> np.ndarray:
        """Pick only blind questions."""
        return self.shuffled([self._blind(attribute, count)])

    def shuffled(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Join images in a fixed random order, so that whoever stops early has still answered a fair part."""
        order = even_order(len(self.split))
        return order[np.isin(order, np.concatenate(parts))]

    def needed(self, attribute: str, weights: np.ndarray, people: np.ndarray, within: float) -> dict[str, int | None]:
        """Return the blind answers that each interval still needs. Until there are a few, the model's guesses count.

        `weights` are those of the attribute's labels in a score, and `people` are equal for images of one person.
        """
        own, column, is_test = self.guesses.attributes.index(attribute), self._column(attribute), self.blind.is_test
        logits, said = self.guesses.logits[:, own], self.guesses.decisions[:, own]
        labels = np.where(is_test & (weights > 0), self.blind.labels.standing[:, column], UNKNOWN)
        if (labels >= 0).sum() >= LEAST_TO_SCORE:
            found = Estimates.of(labels, said, weights, people)
        else:
            found = expected_estimates(sigmoid(logits[is_test]), said[is_test])
        return answers_needed(found, logits, is_test, ~self.blind.is_answered[:, column], said, within)

    def _column(self, attribute: str) -> int:
        return self.blind.labels.attributes.index(attribute)

    def _is_open_in_train(self) -> np.ndarray:
        columns = list(map(self._column, self.guesses.attributes))
        return ~self.blind.is_answered[:, columns] & (self.split == TRAIN)[:, None]

    def _suggester(self, is_open: np.ndarray, count: int) -> Suggester:
        def likenesses(rows: np.ndarray) -> np.ndarray:
            embeddings = self.embeddings(rows)
            return unit_vectors(Standardiser.of(embeddings).apply(embeddings)) if len(rows) else embeddings

        return Suggester(self.guesses.logits, is_open, CANDIDATES_PER_PICK * count, likenesses)

    def _blind(self, attribute: str, count: int) -> np.ndarray:
        """Repeat the unanswered ones, draw new ones from test, and take validation's images once those run out."""
        column, logits = self._column(attribute), self.guesses.logits[:, self.guesses.attributes.index(attribute)]
        order, is_open = even_order(len(self.split)), ~self.blind.is_answered[:, column]
        rows = self.shuffled([self.blind.unanswered(column)])
        is_open[rows] = False
        if self.blind.file.path and len(rows) < count and (is_open & self.blind.is_test).any():
            rng = np.random.default_rng([self.seed, zlib.crc32(attribute.encode()), len(self.blind.rounds(column))])
            draw = draw_by_rank(logits, self.blind.is_test, is_open, count - len(rows), rng)
            self.draws[column], is_open[draw.rows] = draw, False
            rows = np.concatenate([rows, draw.rows])
        evenly = [order[is_open[order] & (self.split[order] == split)] for split in (TEST, VAL)]
        return np.concatenate([rows, *evenly])[:count]
