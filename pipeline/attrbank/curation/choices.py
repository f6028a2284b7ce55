"""A question as a person sees it: yes or no for a lone attribute, and which one for an exclusive group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from attrbank.core.labels import NOT_GIVEN, UNKNOWN, WITHDRAWN, check_names
from attrbank.data.tables.columns import GROUP_MARK

YES, NO, CANNOT_TELL, NO_ANSWER = "yes", "no", "unknown", "withdrawn"


class Choice(TypedDict):
    value: str
    text: str


@dataclass(frozen=True)
class Question:
    name: str
    attributes: tuple[str, ...]

    @property
    def is_group(self) -> bool:
        return len(self.attributes) > 1

    @property
    def values(self) -> tuple[str, ...]:
        return self.attributes if self.is_group else (YES, NO)

    @property
    def choices(self) -> list[Choice]:
        return [{"value": value, "text": value.removeprefix(self.name + GROUP_MARK)} for value in self.values]

    def cells(self, value: str) -> list[int]:
        """Return what an answer says of each attribute."""
        check_names([value], [*self.values, CANNOT_TELL, NO_ANSWER], f"the answers to {self.name}", "answer")
        if value in self.values:
            return [1 if each == value else NOT_GIVEN for each in self.values] if self.is_group else [int(value == YES)]
        return [UNKNOWN if value == CANNOT_TELL else WITHDRAWN] * len(self.attributes)

    def value_of(self, labels: np.ndarray, cannot_tell: bool = True) -> str:
        """Return the answer that one image's labels or decisions amount to. `cannot_tell` says why they are unknown."""
        if labels.max() == 1:
            return self.values[int(labels.argmax())]
        if not self.is_group and labels[0] == 0:
            return NO
        return CANNOT_TELL if cannot_tell else NO_ANSWER

    def order(self, logits: np.ndarray) -> np.ndarray:
        """Order images by their `logits`, so that like guesses stand together, each from the likeliest down."""
        return np.lexsort((-logits.max(axis=1), logits.argmax(axis=1)))


def questions_of(attributes: list[str], groups: Mapping[str, list[str]], exclusive: list[str]) -> dict[str, Question]:
    """Return the question that asks about each attribute."""
    of_groups = {name: Question(group, tuple(groups[group])) for group in exclusive for name in groups[group]}
    return {name: of_groups.get(name, Question(name, (name,))) for name in attributes}
