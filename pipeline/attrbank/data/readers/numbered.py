"""The whitespace-separated text files of CUB, AwA and aPY."""

from pathlib import Path

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.limits import check_file_size
from attrbank.data.text import numbered_lines


def names_by_number(file: Path) -> dict[int, str]:
    """Lines of a number and then a name."""
    lines = [(number, line.split(maxsplit=1)) for number, line in numbered_lines(file)]
    wrong = [
        f"row {number}: found {' '.join(words)[:60]!r}"
        for number, words in lines
        if len(words) < 2 or not words[0].isdecimal()
    ]
    if wrong or not lines:
        raise AttrbankError(listing(f"{file} must have a number and then a name on each line.", wrong))
    return {int(words[0]): words[1] for _, words in lines}


def number_table(file: Path, columns: int | None = None) -> np.ndarray:
    """Rows of numbers. With `columns`, any further fields are ignored: a few of CUB's lines have one too many."""
    check_file_size(file)
    try:
        return np.loadtxt(file, usecols=range(columns) if columns else None, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise AttrbankError(f"{file} must hold rows of numbers: {error}") from error


def positions(numbers: np.ndarray, known: dict[int, str], file: Path) -> np.ndarray:
    """Where each of `numbers` stands among the keys of `known`."""
    distinct, places = np.unique(numbers, return_inverse=True)
    position = {number: index for index, number in enumerate(known)}
    if strangers := [f"{number:g}" for number in distinct.tolist() if number not in position]:
        raise AttrbankError(listing(f"{file} uses numbers that are not defined:", strangers))
    return np.array([position[number] for number in distinct.tolist()], np.intp)[places]
