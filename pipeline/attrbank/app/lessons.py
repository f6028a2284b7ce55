"""The model of one question, which is fitted again whenever its answers have changed."""

from dataclasses import dataclass

import numpy as np

from attrbank.app.loading import Ready
from attrbank.curation.choices import Question
from attrbank.curation.questions import Guesses
from attrbank.evaluation.metrics import decide
from attrbank.heads.phrases import Labelled, PhraseFit, PhraseLearner


@dataclass(frozen=True)
class Model:
    """What the words head fits, but for the queries over patches that a refit adds after many answers."""

    fit: PhraseFit
    thresholds: np.ndarray


class Lesson:
    def __init__(self, ready: Ready, question: Question, vectors: np.ndarray, plain: np.ndarray) -> None:
        self.question, self.crops, self.coded = question, ready.crops, ready.coded
        self.learner = PhraseLearner(ready.images, vectors, plain, ready.coded.read)
        self._of_phrases = np.empty((0, len(vectors)), np.float32)
        self._latest: tuple[bytes, Guesses] | None = None

    def model(self, rows: np.ndarray, labels: np.ndarray) -> Model:
        """Fit the `labels` (rows, attributes) of training crops."""
        fit = self.learner.fit(Labelled(rows, labels, self.crops.weights[rows], self.crops.people[rows]))
        return Model(fit, fit.thresholds((labels >= 0).sum(axis=0), not self.question.is_group))

    def guesses(self, rows: np.ndarray, labels: np.ndarray, count: int) -> Guesses:
        """Return what the model of these labels says of the first `count` crops."""
        asked = rows.tobytes() + labels.tobytes() + count.to_bytes(8)
        if self._latest is None or self._latest[0] != asked:
            model = self.model(rows, labels)
            corrections = self.coded.products(count, model.fit.tensors["weight"])
            self._latest = asked, self._guesses(model, self._phrase_logits(count), corrections)
        return self._latest[1]

    def guesses_of(self, model: Model, rows: np.ndarray, count: int) -> Guesses:
        """Return what a model says of a few of the first `count` crops."""
        corrections = self.coded.read(rows) @ model.fit.tensors["weight"].T
        return self._guesses(model, self._phrase_logits(count)[rows], corrections)

    def _phrase_logits(self, count: int) -> np.ndarray:
        if len(self._of_phrases) != count:
            self._of_phrases = self.coded.phrase_logits(count, self.learner.phrases.tensors)
        return self._of_phrases

    def _guesses(self, model: Model, of_phrases: np.ndarray, corrections: np.ndarray) -> Guesses:
        logits = model.fit.gains * of_phrases + corrections + model.fit.tensors["bias"]
        groups = np.full(logits.shape[1], 0 if self.question.is_group else -1)
        return Guesses(list(self.question.attributes), logits, decide(logits, model.thresholds, groups, logits))
