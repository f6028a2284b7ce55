"""A description such as "hat or cap, not backpack", and how likely it is given each attribute's probability."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from attrbank.core.messages import AttrbankError, nearest
from attrbank.data.tables.sheets import plain_name

EXAMPLE = 'Write attributes with commas between them, as in --where "hat, not backpack".'
# Predictions have six decimals, so a 0 means only "less than this", and must not make all such rows tie.
LEAST_PROBABILITY = 5e-7
_NEGATED = re.compile(r"(?:not|no)\s+(.+)", re.IGNORECASE | re.DOTALL)
_CONJUNCTION = re.compile(r"\s(and|or)\s|[;&|]", re.IGNORECASE)


@dataclass(frozen=True)
class Query:
    wanted: dict[str, bool]  # by attribute
    clauses: list[list[str]]  # all must hold, each by any of its attributes

    @classmethod
    def parse(cls, text: str, attributes: Sequence[str]) -> "Query":
        """Parse a description such as "hat or cap, not backpack"."""
        wanted: dict[str, bool] = {}
        clauses = {}
        for term in _terms(text, attributes):
            meanings = [_meaning(each, attributes) for each in _alternatives(term, attributes)]
            for name, is_wanted in meanings:
                if wanted.setdefault(name, is_wanted) != is_wanted:
                    raise AttrbankError(f"The query asks for both {name} and not {name}.")
            if len(meanings) > 1 and not meanings[0][1] and any(is_wanted for _, is_wanted in meanings):
                raise AttrbankError(
                    f"{term!r} could mean neither. For that, write each with `not` and a comma between. "
                    "Or else put the one with `not` last."
                )
            clauses[frozenset(meanings)] = list(dict(meanings))
        if not wanted:
            raise AttrbankError(f"The query is empty. {EXAMPLE}")
        return cls(wanted, list(clauses.values()))

    def log_likelihood(self, probabilities: np.ndarray) -> np.ndarray:
        """Score each row of (rows, attributes of the query), with the attributes taken as independent."""
        agreement = np.where(list(self.wanted.values()), probabilities, 1 - probabilities)
        if any(len(clause) > 1 for clause in self.clauses):
            against = dict(zip(self.wanted, 1 - agreement.T, strict=True))
            agreement = np.transpose([1 - np.prod([against[name] for name in each], axis=0) for each in self.clauses])
        return np.log(np.maximum(agreement, LEAST_PROBABILITY)).sum(axis=1)

    def holds(self, decisions: Mapping[str, bool]) -> bool:
        """Return whether these answers fit it."""
        return all(any(decisions[name] == self.wanted[name] for name in clause) for clause in self.clauses)

    def __str__(self) -> str:
        return ", ".join(
            " or ".join(name if self.wanted[name] else f"not {name}" for name in each) for each in self.clauses
        )


def _alternatives(term: str, attributes: Sequence[str]) -> list[str]:
    """Split at `or`, unless that is part of an attribute's name."""
    negated = _NEGATED.fullmatch(term)
    is_a_name = _named(term, attributes) or (negated and _named(negated[1], attributes))
    return [term] if is_a_name else re.split(r"\s+or\s+", term, flags=re.IGNORECASE)


def _terms(text: str, attributes: Sequence[str]) -> list[str]:
    """Split at commas, but not at those within an attribute's name."""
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
        raise AttrbankError(f"The predictions have no attribute {word!r}.{nearest(word, attributes)}{advice}")
    return readings[0]


def _named(word: str, attributes: Sequence[str]) -> list[str]:
    """Return the attribute of this name, or else those that differ in letter case, spaces and punctuation alone."""
    if word in attributes:
        return [word]
    if re.search(r"^\W|[<>=+]", word):  # signs such as the one of -hat have a meaning, and must not be dropped
        return [name for name in attributes if name.casefold() == word.casefold()]
    return [name for name in attributes if plain_name(name) == plain_name(word)]
