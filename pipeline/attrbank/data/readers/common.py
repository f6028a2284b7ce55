"""Steps that several readers share."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from attrbank.core.errors import SHOWN_PROBLEMS, AttrbankError, listing
from attrbank.core.labels import SPLITS
from attrbank.data.codings import numeric_labels
from attrbank.data.columns import GROUP_MARK
from attrbank.data.dataset import Dataset
from attrbank.settings.data import DataSettings


def labels_with_uncertain(
    values: np.ndarray, attributes: Sequence[str], file: Path, settings: DataSettings
) -> np.ndarray:
    """Labels in RAP's coding, where 2 is uncertain and means what `data.uncertain` says."""
    if settings.coding != "0/1":
        return numeric_labels(values, attributes, file, settings.coding)
    meaning = np.nan if settings.uncertain == "unknown" else 0
    return numeric_labels(np.where(values == 2, meaning, values), attributes, file, settings.coding)


def numbered_attributes(count: int) -> list[str]:
    return [f"attribute_{index}" for index in range(count)]


def with_partition(dataset: Dataset, parts: Mapping[str, np.ndarray]) -> Dataset:
    """The images that `parts` lists for each split, in its order."""
    order = np.concatenate(list(parts.values()))
    repeated = np.flatnonzero(np.bincount(order) > 1)
    if len(repeated):
        names = [dataset.images[index] for index in repeated[:SHOWN_PROBLEMS]]
        heading = f"{dataset.label_files[0]} lists these images twice in one partition:"
        raise AttrbankError(listing(heading, names, len(repeated)))
    return replace(dataset.take_images(order), split=split_codes({name: len(part) for name, part in parts.items()}))


def split_codes(counts: Mapping[str, int]) -> np.ndarray:
    return np.repeat([SPLITS.index(name) for name in counts], list(counts.values())).astype(np.int8)


def groups_by_prefix(attributes: Sequence[str], pattern: str) -> dict[str, list[str]]:
    """Attributes grouped by what `pattern` matches at the start of their names."""
    groups: dict[str, list[str]] = {}
    for name in attributes:
        if match := re.match(pattern, name):
            groups.setdefault(match[0], []).append(name)
    return groups


def groups_in_names(attributes: Sequence[str]) -> dict[str, list[str]]:
    """Attributes such as colour::blue, grouped by the part before the mark."""
    return groups_by_prefix(attributes, f".+?(?={GROUP_MARK})")


def groups_by_count(attributes: Sequence[str], sizes: Mapping[str, int]) -> dict[str, list[str]]:
    """Consecutive attributes as groups of these sizes; none if there are too few attributes."""
    if len(attributes) < sum(sizes.values()):
        return {}
    names = iter(attributes)
    return {group: [next(names) for _ in range(size)] for group, size in sizes.items()}
