"""Blind questions as the answers file records them, and the weights by which their answers stand for a test split.

Each round estimates the whole split: pictures that had a label by then count once, and a drawn one counts 1 / chance
times. That holds whatever ranking the round was drawn by, so any average of the rounds is unbiased too.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from attrbank.answers.file import AnswersFile, Eligible, Question, Row, now
from attrbank.answers.labels import Labels
from attrbank.data.copies import first_places

LEAST_ANSWERED = 1 / 3  # of a round; fewer answers may have been given for other reasons than its questions


class Draw(NamedTuple):
    """Pictures that were drawn together for one attribute."""

    rows: np.ndarray
    chances: np.ndarray
    pool: int  # the number of pictures that they were drawn from


class Round(NamedTuple):
    draw: Draw
    known: np.ndarray  # the rows whose labels had come in other ways since the round before
    is_eligible: np.ndarray  # whether each picture was held out by then


def even_order(count: int) -> np.ndarray:
    """Return the fixed random order in which pictures are asked about where no chances are recorded."""
    return np.random.default_rng(0).permutation(count)


def combined_weights(rounds: list[Round], is_answered: np.ndarray) -> np.ndarray | None:
    """Return how many pictures each answer stands for, or None if no round has answers enough."""
    sums, worths = np.zeros((2, len(is_answered)))
    settled = np.zeros(len(is_answered))  # the weight of each picture that later rounds no longer draw from
    for (rows, chances, pool), known, is_eligible in rounds:
        settled[known] = 1
        count = int(is_answered[rows].sum())
        if not count or count < LEAST_ANSWERED * len(rows):
            settled[rows] = 1
            continue
        estimate = settled.copy()
        settled[rows] = len(rows) / count  # questions come in random order, so the answered ones stand for the rest
        estimate[rows] = settled[rows] / chances
        # With this worth, rounds that were drawn evenly give every answer the same weight.
        worth = count / (pool * max(pool - count, 1e-3)) * is_eligible
        sums += worth * estimate
        worths += worth
    return np.divide(sums, worths, out=np.zeros_like(sums), where=worths > 0) if worths.any() else None


@dataclass(frozen=True)
class BlindQuestions:
    """Those that the file has about the test pictures among some labels."""

    file: AnswersFile
    labels: Labels
    is_test: np.ndarray

    @cached_property
    def is_answered(self) -> np.ndarray:
        return (self.labels.standing >= 0) | self.labels.cannot_tell

    def rounds(self, column: int) -> list[Round]:
        """Return an attribute's rounds, oldest first."""
        rounds = []
        for time, group in groupby(self._questions[self.labels.attributes[column].casefold()], lambda each: each[0]):
            _, rows, chances, pools = zip(*group, strict=True)
            places, values = np.array(rows), np.array(chances, float)
            is_drawn = ~np.isnan(values)
            draw = Draw(places[is_drawn], values[is_drawn], pools[0])
            rounds.append(Round(draw, places[~is_drawn], self._eligible_since <= time))
        return rounds

    def unanswered(self, column: int) -> np.ndarray:
        """Return the rows that were drawn and still lack an answer. They must be asked before any others."""
        rows = self._recorded(column)
        return rows[~self.is_answered[rows, column]]

    def new_rounds(self, draws: Mapping[int, Draw]) -> list[Row]:
        """Return the file's rows for a draw of each of these columns."""
        time, pictures, rows = now(), self.labels.pictures.view(np.int64), list[Row]()
        if len(new := self.labels.pictures[self.is_test & (self._eligible_since > time)]) and draws:
            rows.append(Eligible(new.astype("<u8").tobytes(), time))
        for column, draw in draws.items():
            known = np.setdiff1d(np.flatnonzero(self.is_test & self.is_answered[:, column]), self._recorded(column))
            chances = draw.chances.tolist() + [None] * len(known)
            asked = zip(pictures[np.concatenate([draw.rows, known])].tolist(), chances, strict=True)
            name = self.labels.attributes[column]
            rows += [Question(picture, name, chance, draw.pool, time) for picture, chance in asked]
        return rows

    def weights(self, is_described: bool, earlier: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
        """Return each label's weight in a score: 1, but for test labels of an attribute that has only some.

        `earlier` are a bank's own labels and weights. Those stand where the file lacks the questions behind them.
        """
        has_label = self.labels.standing >= 0
        weights = np.ones(has_label.shape, np.float32)
        for column in np.flatnonzero(~self.is_answered[self.is_test].all(axis=0)).tolist():
            found = combined_weights(self.rounds(column), self.is_answered[:, column])
            if found is None and earlier is not None:
                found = _still_valid(earlier[0][:, column], earlier[1][:, column], has_label[:, column])
            if found is None and is_described and not self._was_asked_evenly(column):
                found = self.labels.stated[:, column] >= 0  # nothing says how the other pictures were chosen
            if found is not None:
                weights[:, column] = np.where(self.is_test & has_label[:, column], found, 1)
        return weights

    def _was_asked_evenly(self, column: int) -> bool:
        order = even_order(len(self.is_test))
        order = order[self.is_test[order] & (self.labels.stated[order, column] < 0)]
        is_answered = self.is_answered[order, column]
        return bool(is_answered[: is_answered.sum()].all())

    def _recorded(self, column: int) -> np.ndarray:
        return np.array([row for _, row, *_ in self._questions[self.labels.attributes[column].casefold()]], np.intp)

    @cached_property
    def _questions(self) -> dict[str, list[tuple[str, int, float | None, int]]]:
        """By attribute, the time, row, chance and pool of the first question about each test picture."""
        questions, by_attribute, met = self.file.rows(Question), defaultdict(list), set()
        pictures = np.array([each.picture for each in questions], np.int64).view(np.uint64)
        for each, row in zip(questions, first_places(self.labels.pictures, pictures).tolist(), strict=True):
            if row >= 0 and self.is_test[row] and (cell := (row, each.attribute.casefold())) not in met:
                met.add(cell)
                by_attribute[cell[1]].append((each.asked_at, row, each.chance, each.pool))
        return by_attribute

    @cached_property
    def _eligible_since(self) -> np.ndarray:
        """When each picture could first be drawn. For one that never could, a text that sorts after every time."""
        rows = self.file.rows(Eligible)
        pictures = [np.frombuffer(row.pictures, "<u8") for row in rows]
        times = np.repeat([*(row.since for row in rows), "never"], [*map(len, pictures), 1])
        return times[first_places(np.concatenate([np.empty(0, "<u8"), *pictures]), self.labels.pictures)]


def _still_valid(labels: np.ndarray, weights: np.ndarray, has_label: np.ndarray) -> np.ndarray | None:
    """Return an attribute's earlier weights if they came from a draw whose answers all stand. Later labels get none."""
    is_drawn = (weights != 0) & (weights != 1)
    return weights * (labels >= 0) if is_drawn.any() and has_label[is_drawn].all() else None
