"""MATLAB files read by field name, with errors that name the file and the field."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.errors import AttrbankError, listing
from attrbank.data.limits import check_file_size


@dataclass(frozen=True)
class Fields:
    """A struct of a label file."""

    file: Path
    content: Mapping[str, Any]
    prefix: str = ""

    def __contains__(self, name: str) -> bool:
        return name in self.content

    def fault(self, name: str, text: str) -> AttrbankError:
        return AttrbankError(f"{self.file}: {self.prefix}{name} {text}")

    def value(self, name: str) -> Any:
        if name not in self.content:
            present = ", ".join(str(field) for field in self.content if not str(field).startswith("__"))
            raise self.fault(name, f"is missing. The file has: {present}.")
        return self.content[name]

    def struct(self, name: str, index: int | None = None) -> "Fields":
        """The struct `name`, or with `index` one of the partitions in the cell array `name`."""
        value = self.value(name)
        if index is not None:
            cells = [value] if isinstance(value, Mapping) else list(np.atleast_1d(value))
            if index >= len(cells):
                raise self.fault(name, f"has {len(cells)} partitions, counted from 0; data.partition is {index}.")
            value = cells[index]
        if not isinstance(value, Mapping):
            raise self.fault(name, f"is {type(value).__name__}, expected a struct.")
        return Fields(self.file, value, f"{self.prefix}{name}.")

    def names(self, name: str) -> list[str]:
        entries = np.atleast_1d(np.asarray(self.value(name), dtype=object)).ravel()
        problems = [
            f"row {row}: found {'an empty cell' if np.size(entry) == 0 else repr(entry)}, expected a name"
            for row, entry in enumerate(entries, 1)
            if not (isinstance(entry, str) and entry.strip())
        ]
        if problems:
            raise self.fault(name, listing("has entries that are not names:", problems))
        return [entry.strip() for entry in entries]

    def numbers(self, name: str) -> np.ndarray:
        try:
            array = np.asarray(self.value(name))
        except ValueError as error:
            raise self.fault(name, "has rows of different lengths.") from error
        if array.dtype.kind not in "biuf":
            raise self.fault(name, "holds something other than numbers.")
        return array

    def matrix(self, name: str, rows: int | None, columns: int) -> np.ndarray:
        array = self.numbers(name)
        if array.ndim < 2 and (columns == 1 or array.size == columns):  # a single row or column loses its axis
            array = array.reshape(-1, columns)
        if array.ndim != 2 or array.shape[1] != columns or rows not in (None, len(array)):
            expected = f"a column for each of {columns} names" + (
                f" and a row for each of {rows} images" if rows else ""
            )
            raise self.fault(name, f"has shape {array.shape}, expected {expected}.")
        return array

    def indices(self, name: str, count: int, first: int = 1) -> np.ndarray:
        """Positions among `count` things, numbered from `first` in the file and from 0 here."""
        indices = self.numbers(name).astype(np.int64).ravel() - first
        outside = indices[(indices < 0) | (indices >= count)]
        if len(outside):
            raise self.fault(name, f"holds {outside[0] + first}, expected {first} to {count - 1 + first}.")
        return indices


def read_matlab(file: Path) -> Fields:
    from scipy.io import loadmat

    check_file_size(file)
    try:
        return Fields(file, loadmat(file, simplify_cells=True))
    except Exception as error:  # SciPy fails on a damaged file in many ways
        raise AttrbankError(f"{file} cannot be read as a MATLAB file of version 5 to 7: {error}") from error
