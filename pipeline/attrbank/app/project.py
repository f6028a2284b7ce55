"""A data set's phrases and answers while the app is open. Commands may add to both at any time."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.answers.datasets import DatasetRecord
from attrbank.answers.file import Answer, AnswersFile
from attrbank.answers.labels import Labels, with_corrected_labels
from attrbank.answers.vectors import recorded_vectors
from attrbank.app.crops import Crops
from attrbank.core.labels import NOT_GIVEN, check_names, exclusive_columns, restricted
from attrbank.core.messages import AttrbankError, needs_extra
from attrbank.curation.choices import Question, questions_of
from attrbank.data.copies import first_places
from attrbank.data.dataset import Dataset
from attrbank.data.described import check_groups_described, check_phrases, phrases_of, with_described
from attrbank.data.load import shaped
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.network.download import dual_encoder, weights_digest
from attrbank.settings.schema import DataSettings, Settings

if TYPE_CHECKING:
    from attrbank.network.text import TextTower

KEPT_PHRASES = 256


class PhraseReader:
    """The text tower, which loads when it is first needed. What is only searched for is not recorded."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._turn = settings, threading.Lock()
        self.vector = lru_cache(KEPT_PHRASES)(self._vector)

    @cached_property
    def encoder(self) -> str:
        """The name by which the answers file knows its weights."""
        return weights_digest(self.settings.model) or self.settings.model.backbone

    def _vector(self, phrase: str) -> np.ndarray:
        with self._turn:
            return self._tower.phrase_vectors([phrase])[0]

    @cached_property
    def _tower(self) -> "TextTower":
        with needs_extra("Reading phrases"):
            from attrbank.network.text import TextTower
        return TextTower(dual_encoder(self.settings))


@dataclass(frozen=True)
class Standing:
    """The attributes and labels of the crops at one moment."""

    crops: Crops
    data: DataSettings  # with the phrases and groups that are recorded
    labels: Labels
    questions: dict[str, Question]  # by attribute
    answers: int  # rows of the file that it has seen

    def question(self, attribute: str) -> Question:
        check_names([attribute], list(self.questions), "this data set")
        return self.questions[attribute]

    def columns(self, question: Question) -> list[int]:
        return list(map(self.labels.attributes.index, question.attributes))

    def is_answered(self, question: Question) -> np.ndarray:
        """A no to some members of a group is no answer to it yet."""
        columns = self.columns(question)
        return ((self.labels.standing[:, columns] >= question.is_group) | self.labels.cannot_tell[:, columns]).any(
            axis=1
        )

    def phrases(self, question: Question) -> list[str]:
        return phrases_of(list(question.attributes), self.data.phrases)


class Project:
    """It is used by one thread at a time."""

    def __init__(self, record: DatasetRecord, settings: Settings) -> None:
        self.file = AnswersFile(record.file.path)
        self.record, self.settings = replace(record, file=self.file), settings
        self.reader = PhraseReader(settings)
        self._standing: Standing | None = None

    def standing(self, crops: Crops) -> Standing:
        self.file.refresh()
        last, data, answers = self._standing, self._data(crops, self.record), self.file.rows(Answer)
        if last is None or last.crops is not crops or (last.data, last.answers) != (data, len(answers)):
            described = _described(crops, data)
            shape = described.attributes, described.groups, described.exclusive
            stated = Labels.of(crops.pictures, described.attributes, exclusive_columns(*shape), described.labels)
            last = Standing(crops, data, stated.after(stated.latest(answers)), questions_of(*shape), len(answers))
            self._standing = last
        return last

    def record_phrases(self, phrases: Mapping[str, str], exclusive: list[str]) -> None:
        """Record those that the options state."""
        check_phrases(phrases)
        rows = self.record.new_phrases(phrases, exclusive)
        self.file.append(rows and self.record.new_location() + rows)

    def describe(self, crops: Crops, name: str, phrase: str | None, is_exclusive: bool) -> None:
        """Add, reword or with no `phrase` remove an attribute. With `is_exclusive`, exactly one of its group holds."""
        known = {each.casefold(): each for each in [*self.standing(crops).labels.attributes, *self.record.phrases]}
        name = known.get(name.strip().casefold(), name.strip())
        if phrase is None:
            check_names([name], list(self.record.phrases), "this data set's phrases", "phrase")
        elif not name.isprintable() or "=" in name or not all(name.split(GROUP_MARK)):
            raise AttrbankError(f"{name!r} cannot be a name. Write a word or two, or GROUP{GROUP_MARK}MEMBER.")
        else:
            check_phrases({name: phrase})
            self.vectors([phrase])
        exclusive = [name.rpartition(GROUP_MARK)[0]] if is_exclusive and GROUP_MARK in name else []
        rows = self.record.new_phrases(self.record.phrases | {name: phrase}, exclusive)
        draft = replace(self.record, file=AnswersFile(None, draft_of=self.file))
        draft.file.append(rows)
        _described(crops, self._data(crops, draft))  # refuses a group that this would break
        self.file.append(self.record.new_location() + rows)

    def answer(
        self, crops: Crops, attribute: str, values: Mapping[str, str], replacing: Mapping[str, str]
    ) -> list[str]:
        """Record answers by the ids of their pictures, and return once they are on the disk.

        One that is `replacing` an answer counts only while that stands, so a stale page's guess or undo cannot overrule
        what was said elsewhere. Return the ids of those that did not count.
        """
        standing = self.standing(crops)
        question, rows = standing.question(attribute), np.array(list(map(crops.row_of, values)), np.intp)
        given = np.array(list(map(question.cells, values.values())), np.int8)
        labels = standing.labels.take(rows, standing.columns(question))
        present = list(map(question.value_of, labels.standing, labels.cannot_tell.max(axis=1)))
        is_stale = np.array([replacing.get(each, value) != value for each, value in zip(values, present, strict=True)])
        differs = [each != values[picture] for picture, each in zip(values, present, strict=True)]
        given[is_stale] = NOT_GIVEN
        self.file.append(with_corrected_labels(labels.answers_in(given, list(values)), self.file.rows(Answer)))
        return list(compress(values, is_stale & differs))

    def vectors(self, phrases: list[str]) -> np.ndarray:
        """Return the vectors of phrases that are kept, and zeros for an empty one. The plain phrase's comes last."""
        texts = [*phrases, self.settings.data.plain_phrase]

        def encode(new: list[str]) -> np.ndarray:
            return np.array(list(map(self.reader.vector, new)))

        found = recorded_vectors(self.file, self.reader.encoder, list(filter(None, texts)), encode)
        vectors = np.zeros((len(texts), found.shape[1]), np.float32)
        vectors[list(map(bool, texts))] = found
        return vectors

    def turns(self, question: Question, pictures: np.ndarray, since: int = 0) -> np.ndarray:
        """Return numbers that order pictures by their first answer from the file's row `since`. With none it is -1."""
        names = {name.casefold() for name in question.attributes}
        answered = [each.picture for each in self.file.rows(Answer)[since:] if each.attribute.casefold() in names]
        return first_places(np.array(answered, np.int64).view(np.uint64), pictures)

    def _data(self, crops: Crops, record: DatasetRecord) -> DataSettings:
        """A group that the settings state stays while it has all its members."""
        data, phrases = self.settings.data, record.phrases
        stated = [group for group in data.exclusive if group in data.groups]
        groups, exclusive = restricted(data.groups, stated, [*crops.dataset.attributes, *phrases])
        return with_fields(data, phrases=phrases, groups=groups, exclusive=exclusive + record.exclusive)


def _described(crops: Crops, data: DataSettings) -> Dataset:
    dataset = shaped(with_described(crops.dataset, list(data.phrases)), with_fields(data, attributes="all"))
    check_groups_described(dataset, data.phrases)
    return dataset
