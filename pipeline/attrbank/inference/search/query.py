"""A description such as "hat, not backpack", and how likely it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.core.errors import AttrbankError, nearest
from attrbank.data.sheets import plain_name

EXAMPLE = 'Write attributes with commas between them, as in --where "hat, not backpack".'
# Predictions have six decimals, so a 0 means only "less than this", and must not make all such rows tie.
LEAST_PROBABILITY = 5e-7
_NEGATED = re.compile(r"(?:not|no)\s+(.+)", re.IGNORECASE | re.DOTALL)
_CONJUNCTION = re.compile(r"\s(and|or)\s|[;&|]", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    wanted: dict[str, bool]  # by attribute

    @classmethod
    def parse(cls, text: str, attributes: Sequence[str]) -> "Query":
        wanted: dict[str, bool] = {}
        for term in _terms(text, attributes):
            name, is_wanted = _meaning(term, attributes)
            if wanted.setdefault(name, is_wanted) != is_wanted:
                raise AttrbankError(f"The query asks for both {name} and not {name}.")
        if not wanted:
            raise AttrbankError(f"The query is empty. {EXAMPLE}")
        return cls(wanted)

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        """For each row of (rows, attributes of the query), with the attributes taken as independent."""
        agreement = np.where(list(self.wanted.values()), probabilities, 1 - probabilities)
        return np.log(np.maximum(agreement, LEAST_PROBABILITY)).sum(axis=1)

    def __str__(self) -> str:
        return ", ".join(name if is_wanted else f"not {name}" for name, is_wanted in self.wanted.items())


def _terms(text: str, attributes: Sequence[str]) -> list[str]:
    """The text between commas, but for commas within an attribute's name."""
    with_commas = sorted((name for name in attributes if "," in name), key=len, reverse=True)
    term = "|".join([*map(re.escape, with_commas), "[^,]"])
    return [found.strip() for found in re.findall(f"(?:{term})+", text, re.IGNORECASE) if found.strip()]


def _meaning(term: str, attributes: Sequence[str]) -> tuple[str, bool]:
    if term in attributes:
        return term, True
    negated = _NEGATED.fullmatch(term)
    readings = [(name, True) for name in _named(term, attributes)]
    readings += [(name, False) for name in _named(negated[1], attributes)] if negated else []
    if len(readings) > 1:
        choices = " or ".join(repr(name if is_wanted else f"not {name}") for name, is_wanted in readings)
        raise AttrbankError(f"In the query, {term!r} could mean {choices}. Spell it as the predictions do.")
    if not readings:
        word = negated[1] if negated else term
        advice = f" {EXAMPLE}" if _CONJUNCTION.search(word) or not word[0].isalnum() else ""
        raise AttrbankError(f"The predictions have no attribute {word!r}.{_suggestion(word, attributes)}{advice}")
    return readings[0]


def _named(word: str, attributes: Sequence[str]) -> list[str]:
    """The attribute of this name, or else those that differ from it in letter case, spaces and punctuation alone."""
    if word in attributes:
        return [word]
    if re.search(r"^\W|[<>=+]", word):  # signs such as the one of -hat have a meaning, and must not be dropped
        return [name for name in attributes if name.casefold() == word.casefold()]
    return [name for name in attributes if plain_name(name) == plain_name(word)]


def _suggestion(word: str, attributes: Sequence[str]) -> str:
    """Benchmarks' names have prefixes, so `hat` is nearer to accessoryHat than to a name of its own length."""
    ending = [name for name in attributes if plain_name(name).endswith(plain_name(word))]
    return nearest(word, ending or attributes)
