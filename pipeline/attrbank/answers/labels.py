"""From answers to the labels that stand, and from a table of labels to answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attrbank.answers.file import Answer, now
from attrbank.core.labels import NOT_GIVEN, UNKNOWN, WITHDRAWN
from attrbank.core.messages import AttrbankError, listing

GIVEN, CONFIRMED, IMPLIED = "given", "confirmed", "implied"


@dataclass(frozen=True)
class Labels:
    """The labels of some pictures, as their file states them and as they stand. Arrays are (pictures, attributes)."""

    pictures: np.ndarray  # uint64 (pictures,)
    attributes: list[str]
    exclusive: list[list[int]]  # the columns of each exclusive group
    stated: np.ndarray
    standing: np.ndarray
    cannot_tell: np.ndarray  # where somebody looked, and the picture does not show it
    confirmed: np.ndarray  # where somebody looked, and found the label right

    @classmethod
    def of(
        cls, pictures: np.ndarray, attributes: list[str], exclusive: list[list[int]], stated: np.ndarray
    ) -> "Labels":
        """Return labels that no answer has touched."""
        nowhere = np.zeros(stated.shape, bool)
        return cls(pictures, attributes, exclusive, stated, stated, nowhere, nowhere)

    def as_stated(self, stated: np.ndarray) -> "Labels":
        """Return them with no answer, and with these labels from their file."""
        return self.of(self.pictures, self.attributes, self.exclusive, stated)

    def take(self, rows: np.ndarray, columns: list[int]) -> "Labels":
        """Return those of some pictures and attributes. An exclusive group must come whole or not at all."""
        exclusive = [list(map(columns.index, members)) for members in self.exclusive if members[0] in columns]
        arrays = (each[rows][:, columns] for each in (self.stated, self.standing, self.cannot_tell, self.confirmed))
        return Labels(self.pictures[rows], [self.attributes[column] for column in columns], exclusive, *arrays)

    def differences(self, other: "Labels") -> np.ndarray:
        """Return where the answers that stand in `other` have another effect than its own."""
        differs = (self.standing != other.standing) | (self.cannot_tell != other.cannot_tell)
        return differs | (self.confirmed != other.confirmed)

    def latest(self, answers: Sequence[Answer]) -> "Latest":
        """Return the latest of `answers` for each of these pictures and attributes."""
        distinct, places = np.unique(self.pictures.view(np.int64), return_inverse=True)
        cells = np.full((4, len(distinct), len(self.attributes)), NOT_GIVEN, np.int8)
        columns = {name.casefold(): column for column, name in enumerate(self.attributes)}
        columns |= {name: column for column, name in enumerate(self.attributes)}
        rows = dict(zip(distinct.tolist(), range(len(distinct)), strict=True))
        found = {
            (rows[each.picture], column): (each.answer, each.stated, each.kind == CONFIRMED, each.kind == IMPLIED)
            for each in sorted(answers, key=lambda each: each.given_at)
            if each.picture in rows
            and (column := columns.get(each.attribute, columns.get(each.attribute.casefold()))) is not None
        }
        if found:
            cells[:, *np.transpose(list(found))] = np.transpose(list(found.values()))
        answer, stated, is_confirmed, is_implied = cells[:, places]
        return Latest(answer, stated, is_confirmed == 1, is_implied == 1)

    def after(self, latest: "Latest") -> "Labels":
        """Return them with these answers laid over their own."""
        stands = self._stands(latest)
        is_withdrawn = latest.answer == WITHDRAWN
        standing = np.where(stands, latest.answer, np.where(is_withdrawn, self.stated, self.standing))
        for members in self.exclusive:  # a member that was described after a yes to another is a no
            group = standing[:, members]
            has_yes = ((group == 1) & stands[:, members]).any(axis=1, keepdims=True)
            standing[:, members] = np.where(has_yes & (group == UNKNOWN), 0, group)
        is_kept = ~stands & ~is_withdrawn
        cannot_tell = (is_kept & self.cannot_tell) | (stands & ~latest.is_implied)
        confirmed = (is_kept & self.confirmed) | (stands & latest.is_confirmed)
        return replace(self, standing=standing, cannot_tell=cannot_tell & (standing == UNKNOWN), confirmed=confirmed)

    def count(self, latest: "Latest") -> int:
        """Count the answers that stand, without those that only follow from others."""
        return int(np.count_nonzero(self._stands(latest) & ~latest.is_implied))

    def _stands(self, latest: "Latest") -> np.ndarray:
        """An answer stands unless the file has since been given another label there, or in its exclusive group."""
        is_edited = latest.exists & (self.stated != UNKNOWN) & (self.stated != latest.stated)
        is_overruled = is_edited & (self.stated != latest.answer)
        for members in self.exclusive:
            is_overruled[:, members] = is_overruled[:, members].any(axis=1, keepdims=True)
        return latest.exists & ~is_overruled

    def answers_in(self, given: np.ndarray, names: Sequence[str]) -> list[Answer]:
        """Return a table's cells as answers, with the labels that follow from them in exclusive groups."""
        is_given = given != NOT_GIVEN
        implied = with_implied(self.standing, given, self.exclusive, self.attributes, names)
        is_recorded = is_given.copy()
        for members in self.exclusive:
            is_answered = is_given[:, members].any(axis=1, keepdims=True)
            is_open = ~self.cannot_tell[:, members] & ~self.confirmed[:, members]
            is_changed = implied[:, members] != self.standing[:, members]
            is_as_stated = self.standing[:, members] == self.stated[:, members]
            is_recorded[:, members] |= is_changed | (is_answered & is_open & is_as_stated)
        kinds = np.where(is_given, np.where((given == self.standing) & (given >= 0), CONFIRMED, GIVEN), IMPLIED)
        return self.answers_at(is_recorded, implied, kinds, now())

    def answers_at(self, is_answered: np.ndarray, answers: np.ndarray, kinds: np.ndarray, time: str) -> list[Answer]:
        """Return the rows of the answers file for some cells. The arrays have the shape of the labels."""
        rows, columns = np.nonzero(is_answered)
        cells = zip(
            self.pictures.view(np.int64)[rows].tolist(),
            np.array(self.attributes, object)[columns].tolist(),
            *(each[rows, columns].tolist() for each in (answers, self.stated, kinds)),
            strict=True,
        )
        return [Answer._make((*cell, time)) for cell in cells]


@dataclass(frozen=True)
class Latest:
    """The latest answer in each cell, or NOT_GIVEN, with what the label file then said."""

    answer: np.ndarray
    stated: np.ndarray
    is_confirmed: np.ndarray
    is_implied: np.ndarray

    @property
    def exists(self) -> np.ndarray:
        return self.answer >= UNKNOWN

    @property
    def exists_or_withdrawn(self) -> np.ndarray:
        return self.answer >= WITHDRAWN


def with_corrected_labels(new: list[Answer], earlier: Sequence[Answer]) -> list[Answer]:
    """Give each answer the label that an equal one corrects, in a copy of its picture or in another data set.

    Otherwise that label would pass for a later edit of its file, and overrule both answers.
    """
    latest = {(each.picture, each.attribute): each for each in sorted(earlier, key=lambda each: each.given_at)}
    corrected = {each[:3]: each.stated for each in [*latest.values(), *new] if _corrects(each)}
    return [each if _corrects(each) else each._replace(stated=corrected.get(each[:3], each.stated)) for each in new]


def _corrects(answer: Answer) -> bool:
    return answer.stated not in (UNKNOWN, answer.answer)


def with_implied(
    labels: np.ndarray, given: np.ndarray, exclusive: list[list[int]], attributes: list[str], names: Sequence[str]
) -> np.ndarray:
    """Lay the `given` cells over `labels`, and add what follows from them in exclusive groups."""
    plain = np.where(given == NOT_GIVEN, labels, given)
    new = plain.copy()
    for members in exclusive:
        rows = np.flatnonzero((plain != labels)[:, members].any(axis=1))
        cells = np.ix_(rows, np.array(members))
        if len(twice := rows[(given[cells] == 1).sum(axis=1) > 1]):
            group = ", ".join(attributes[member] for member in members)
            problem = f"The table gives these images more than one of {group}, which are exclusive:"
            raise AttrbankError(listing(problem, [names[row] for row in twice]))
        new[cells] = _with_one_positive(labels[cells], plain[cells], given[cells])
    return new


def _with_one_positive(old: np.ndarray, new: np.ndarray, given: np.ndarray) -> np.ndarray:
    """A yes makes the others no. Taking the yes away opens the others, and a lone other is then the one."""
    is_free = given == NOT_GIVEN
    new = np.where((given == 1).any(axis=1, keepdims=True) & is_free, 0, new)
    has_lost = ((old == 1).any(axis=1) & ~(new == 1).any(axis=1))[:, None]
    new = np.where(has_lost & is_free, UNKNOWN, new)
    is_last = (
        has_lost & is_free & ((new == UNKNOWN).sum(axis=1, keepdims=True) == 1) & (new != WITHDRAWN).all(1)[:, None]
    )
    new = np.where(is_last, 1, new)
    return np.where((given == WITHDRAWN).any(axis=1, keepdims=True) & is_free, WITHDRAWN, new)
