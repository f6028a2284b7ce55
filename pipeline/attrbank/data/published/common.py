"""What the readers of published data sets share: partitions, groups, and the structs of MATLAB files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from attrbank.core.labels import SPLITS
from attrbank.core.messages import SHOWN_PROBLEMS, AttrbankError, listing
from attrbank.data.dataset import Dataset
from attrbank.data.tables.codings import numeric_labels
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.data.text import check_file_size
from attrbank.settings.schema import DataSettings


def labels_with_uncertain(
    values: np.ndarray, attributes: Sequence[str], file: Path, settings: DataSettings
) -> np.ndarray:
    """Convert labels in RAP's coding, where 2 is uncertain and means what `data.uncertain` says."""
    if settings.coding != "0/1":
        return numeric_labels(values, attributes, file, settings.coding)
    meaning = np.nan if settings.uncertain == "unknown" else 0
    return numeric_labels(np.where(values == 2, meaning, values), attributes, file, settings.coding)


def numbered_attributes(count: int) -> list[str]:
    """Return names for attributes that have none."""
    return [f"attribute_{index}" for index in range(count)]


def with_partition(dataset: Dataset, parts: Mapping[str, np.ndarray]) -> Dataset:
    """Keep the images that `parts` lists for each split, in its order."""
    order = np.concatenate(list(parts.values()))
    repeated = np.flatnonzero(np.bincount(order) > 1)
    if len(repeated):
        names = [dataset.images[index] for index in repeated[:SHOWN_PROBLEMS]]
        heading = f"{dataset.label_files[0]} lists these images twice in one partition:"
        raise AttrbankError(listing(heading, names, len(repeated)))
    return replace(dataset.take_images(order), split=split_codes({name: len(part) for name, part in parts.items()}))


def split_codes(counts: Mapping[str, int]) -> np.ndarray:
    """Return the split of each row, for consecutive splits of these sizes."""
    return np.repeat([SPLITS.index(name) for name in counts], list(counts.values())).astype(np.int8)


def groups_by_prefix(attributes: Sequence[str], pattern: str) -> dict[str, list[str]]:
    """Group attributes by what `pattern` matches at the start of their names."""
    groups: dict[str, list[str]] = {}
    for name in attributes:
        if match := re.match(pattern, name):
            groups.setdefault(match[0], []).append(name)
    return groups


def groups_in_names(attributes: Sequence[str]) -> dict[str, list[str]]:
    """Group attributes such as colour::blue by the part before the mark."""
    return groups_by_prefix(attributes, f".+?(?={GROUP_MARK})")


@dataclass(frozen=True)
class Fields:
    """A struct of a MATLAB file or a pickle, whose accessors check what they return and name the field at fault."""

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
            and_rows = f" and a row for each of {rows} images" if rows else ""
            raise self.fault(name, f"has shape {array.shape}, expected a column for each of {columns} names{and_rows}.")
        return array

    def indices(self, name: str, count: int, first: int = 1) -> np.ndarray:
        """Positions among `count` things, numbered from `first` in the file and from 0 here."""
        indices = self.numbers(name).astype(np.int64).ravel() - first
        outside = indices[(indices < 0) | (indices >= count)]
        if len(outside):
            raise self.fault(name, f"holds {outside[0] + first}, expected {first} to {count - 1 + first}.")
        return indices


def read_matlab(file: Path) -> Fields:
    """Read a MATLAB file of version 5 to 7."""
    from scipy.io import loadmat

    check_file_size(file)
    try:
        return Fields(file, loadmat(file, simplify_cells=True))
    except Exception as error:  # SciPy fails on a damaged file in many ways
        raise AttrbankError(f"{file} cannot be read as a MATLAB file of version 5 to 7: {error}") from error
