"""What a cell or a number means as a label."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from attrbank.core.labels import UNKNOWN
from attrbank.core.messages import SHOWN_PROBLEMS, AttrbankError, listing

# Each is named no/yes or no/yes/unknown.
CODINGS: dict[str, dict[float, int]] = {
    "0/1": {0: 0, 1: 1},
    "0/1/-1": {0: 0, 1: 1, -1: UNKNOWN},
    "0/1/2": {0: 0, 1: 1, 2: UNKNOWN},
    "-1/1": {-1: 0, 1: 1},
    "-1/1/0": {-1: 0, 1: 1, 0: UNKNOWN},
    "1/2": {1: 0, 2: 1},
    "2/1": {2: 0, 1: 1},
}
# Spreadsheets write true and false in their own language.
WORDS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"), 1)
WORDS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), 0)
LETTERS = {"y": 1, "n": 0, "t": 1, "f": 0}  # but f may as well stand for female
DASHES = frozenset({"-", "--", "\u2013", "\u2014"})
UNKNOWN_WORDS = DASHES | {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", "unknown", "__undefined__"}

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)


def as_number(text: str) -> float | None:
    """Return the number in a cell, written with a decimal point or comma, or None."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def cell_label(text: str, coding: str) -> int | None:
    """Return 1, 0 or UNKNOWN, or None for a cell that is no label."""
    word = text.casefold()
    if word in UNKNOWN_WORDS or word == "none":
        return UNKNOWN
    number = as_number(text)
    return (WORDS | LETTERS).get(word) if number is None else CODINGS[coding].get(number)


def expected_values(coding: str) -> str:
    """Return a coding's numbers for a message, such as "0 or 1"."""
    return " or ".join(f"{value:g}" for value in CODINGS[coding])


def coding_advice(found: set[float | None]) -> str:
    """Return advice on `data.coding` if another coding would explain the numbers `found`."""
    if -1 in found:
        return (
            "-1 may mean no or unknown. Say which with data.coding, written no/yes/unknown: "
            "--set data.coding=-1/1 (or -1/1/0) if it means no, --set data.coding=0/1/-1 if it means unknown."
        )
    if 2 in found:
        return (
            "2 may mean yes, no or unknown. Say which with data.coding, written no/yes/unknown: "
            "--set data.coding=1/2, 2/1 or 0/1/2."
        )
    return ""


def numeric_labels(
    values: np.ndarray, attributes: Sequence[str], file: Path, coding: str | None, row_numbers: Sequence[int] = ()
) -> np.ndarray:
    """Convert numbers to int8 labels, NaN being unknown. `coding` is None where the format fixes it as 0/1."""
    labels = np.full(values.shape, UNKNOWN, np.int8)
    wrong = ~np.isnan(values) if values.dtype.kind == "f" else np.ones(values.shape, bool)
    for number, label in CODINGS[coding or "0/1"].items():
        matches = values == number
        labels[matches] = label
        wrong &= ~matches
    if wrong.any():
        problems = [
            f"row {row_numbers[row] if row_numbers else row + 1}, column {attributes[column]!r}: "
            f"found {values[row, column]:g}, expected {expected_values(coding or '0/1')}"
            for row, column in np.argwhere(wrong)[:SHOWN_PROBLEMS]
        ]
        advice = coding_advice(set(np.unique(values[wrong]).tolist())) if coding else ""
        message = listing(f"{file} has labels that cannot be read:", problems, int(wrong.sum()))
        raise AttrbankError(f"{message}\n{advice}".strip())
    return labels
