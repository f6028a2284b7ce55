"""What the page shows: the matches of a phrase, grids of guesses, blind questions, and how good a model is."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from attrbank.answers.labels import Labels
from attrbank.answers.questions import BlindQuestions
from attrbank.app.crops import Crops
from attrbank.app.lessons import Lesson
from attrbank.app.loading import Ready
from attrbank.app.project import Project, Standing
from attrbank.core.labels import TEST, TRAIN, UNKNOWN, has_label
from attrbank.curation import advice
from attrbank.curation.choices import Question
from attrbank.curation.questions import Asker, Guesses
from attrbank.data.video_crops import CROPS_A_TRACK
from attrbank.evaluation.verdicts import AttributeScores, scores_of
from attrbank.heads.phrase_scores import PhraseScores
from attrbank.inference.search import CHANCE_SHARE

BLIND_ROUND, LEAST_BLIND_ROUND = 30, 10  # questions for one question, and for each member of a group
FIRST_ON_CURVE = 24  # answers; each later point has twice as many
NEAREST_ON_CURVE = 0.7  # of the answers that there are now


class Tile(TypedDict):
    pictures: list[str]  # the ids of a crop, or of several of one track
    name: str
    has_moment: bool
    value: NotRequired[str]  # the guess, or the answer that stands


def tile_of(crops: Crops, rows: list[int]) -> Tile:
    """A crop goes by its file's name, and a track by its video and the time at which it starts."""
    name, footage = crops.dataset.images[rows[0]], crops.footage_of(rows[0])
    if footage:
        track = crops.dataset.tracks[rows[0]].rpartition("/")[2]
        start = footage.tracks[track].start if track in footage.tracks else None
        name = f"{Path(footage.file).name} #{track}" + ("" if start is None else f" at {timedelta(seconds=int(start))}")
    return Tile(pictures=list(dict.fromkeys(map(crops.id_of, rows))), name=name, has_moment=bool(footage))


def matches(ready: Ready, vector: np.ndarray, plain: np.ndarray, count: int) -> dict[str, Any]:
    """Return the best `count` crops for a phrase, one of each track, and how many of all get a yes."""
    scores = PhraseScores.of(ready.images, vector[None], plain)
    logits, crops = ready.coded.phrase_logits(ready.count, scores.tensors)[:, 0], ready.crops
    best = _one_of_each_track(crops, np.argsort(-logits, kind="stable"))[:count]
    tiles = [tile_of(crops, [row]) | {"value": "yes" if logits[row] > 0 else "no"} for row in best.tolist()]
    matched = int((logits > 0).sum())
    may_be_chance = 0 < matched <= CHANCE_SHARE * ready.count
    return {"tiles": tiles, "matched": matched, "searched": ready.count, "may_be_chance": may_be_chance}


def _one_of_each_track(crops: Crops, rows: np.ndarray) -> np.ndarray:
    """Keep the first row of each track, and of each picture that has copies."""
    for groups in (crops.tracks, crops.digests):
        rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]
    return rows


@dataclass(frozen=True)
class Teacher:
    """Serves one request about one question, on the crops that are ready."""

    project: Project
    ready: Ready
    standing: Standing
    lesson: Lesson

    @property
    def question(self) -> Question:
        return self.lesson.question

    @cached_property
    def labels(self) -> Labels:
        return self.standing.labels.take(np.arange(self.ready.count), self.standing.columns(self.question))

    @cached_property
    def split(self) -> np.ndarray:
        return self.ready.crops.split[: self.ready.count]

    @cached_property
    def blind(self) -> BlindQuestions:
        return BlindQuestions(self.project.file, self.labels, self.split == TEST)

    @cached_property
    def taught(self) -> np.ndarray:
        """The labelled training rows, in the order in which they were first answered."""
        rows = np.flatnonzero(has_label(self.labels.standing) & (self.split == TRAIN))
        return rows[np.argsort(self.project.turns(self.question, self.labels.pictures[rows]), kind="stable")]

    @cached_property
    def guesses(self) -> Guesses:
        return self.lesson.guesses(self.taught, self.labels.standing[self.taught], self.ready.count)

    @cached_property
    def asker(self) -> Asker:
        coded = self.ready.coded

        def embeddings(rows: np.ndarray) -> np.ndarray:
            return coded.read(rows, coded.columns[0])

        return Asker(self.guesses, self.blind, self.split, embeddings, self.project.settings.refit.seed)

    def grid(self, count: int) -> list[Tile]:
        """Return the training crops that the model is least sure of, with its guesses. A track is one tile."""
        crops, (_, logits, decisions) = self.ready.crops, self.guesses
        spare = CROPS_A_TRACK if crops.dataset.tracks else 1
        picks = _one_of_each_track(crops, self.asker.teach(spare * count))[:count]
        is_open, tiles = ~self.blind.is_answered.all(axis=1) & (self.split == TRAIN), []
        for row in picks[self.question.order(logits[picks])].tolist():
            others = np.flatnonzero(is_open & (crops.tracks[: len(is_open)] == crops.tracks[row])).tolist()
            rows = list(dict.fromkeys([row, *others]))[:CROPS_A_TRACK]
            tiles.append(tile_of(crops, rows) | {"value": self.question.value_of(decisions[row])})
        return tiles

    def blind_questions(self) -> list[Tile]:
        """Return the held-out crops that await an answer, in random order. If there are none, draw and record more."""
        attributes, asker = self.question.attributes, self.asker
        rows = asker.shuffled([self.blind.unanswered(column) for column in range(len(attributes))])
        if not len(rows):
            count = max(BLIND_ROUND // len(attributes), LEAST_BLIND_ROUND)
            rows = asker.shuffled([asker.measure(attribute, count) for attribute in attributes])
            self.project.file.append(self.blind.new_rounds(asker.draws))
        return [tile_of(self.ready.crops, [row]) for row in rows[self.split[rows] == TEST].tolist()]

    def quality(self) -> list[dict[str, Any]]:
        """Score each attribute on its blind answers, now and after each doubling of those that taught it."""
        weights, taught = self.blind.weights(is_described=True), self.taught
        labels = np.where(self.blind.is_test[:, None] & (weights > 0), self.labels.standing, UNKNOWN)
        rows = np.flatnonzero(has_label(labels))
        doublings = (FIRST_ON_CURVE * 2**power for power in itertools.count())
        earlier = itertools.takewhile(lambda count: count <= NEAREST_ON_CURVE * len(taught), doublings)
        counts, curve = sorted({0, *earlier, len(taught)}), []
        for count in counts:
            model = self.lesson.model(taught[:count], self.labels.standing[taught[:count]])
            _, logits, decisions = self.lesson.guesses_of(model, rows, self.ready.count)
            columns = zip(logits.T, labels[rows].T, decisions.T, weights[rows].T, strict=True)
            curve.append([scores_of(*each, self.ready.crops.people[rows]) for each in columns])
        by_attribute = enumerate(zip(*curve, strict=True))
        return [self._quality_of(column, counts, list(scores), weights[:, column]) for column, scores in by_attribute]

    def _quality_of(
        self, column: int, counts: list[int], curve: list[AttributeScores], weights: np.ndarray
    ) -> dict[str, Any]:
        attribute, is_open = self.question.attributes[column], ~self.blind.is_answered[:, column]
        people = self.ready.crops.people[: self.ready.count]
        is_loading = self.ready.count < len(self.ready.crops)
        standing = advice.Standing(
            scores=curve[-1],
            earlier=curve[-2:][0],
            taught=counts[-1],
            taught_yes=int((self.labels.standing[self.taught, column] == 1).sum()),
            can_teach=is_loading or bool((is_open & (self.split == TRAIN)).any()),
            can_measure=is_loading or bool((is_open & self.blind.is_test).any()),
            needed=self.asker.needed(attribute, weights, people, advice.WITHIN)["precision"],
        )
        return {
            "attribute": attribute,
            "curve": [{"answers": count, **scores} for count, scores in zip(counts, curve, strict=True)],
            "said_yes": int(self.guesses.decisions[:, column].sum()),
            "crops": self.ready.count,
            "advice": advice.advise(standing)._asdict(),
        }


def answered_tiles(standing: Standing, question: Question, rows: Iterable[int]) -> list[Tile]:
    """Return tiles with the labels that stand. Crops of a track that have the same one share a tile."""
    crops, labels = standing.crops, standing.labels.standing[:, standing.columns(question)]
    together = defaultdict[tuple[int, str], list[int]](list)
    for row in rows:
        together[int(crops.tracks[row]), question.value_of(labels[row])].append(row)
    return [
        tile_of(crops, own[start : start + CROPS_A_TRACK]) | {"value": value}
        for (_, value), own in together.items()
        for start in range(0, len(own), CROPS_A_TRACK)
    ]
