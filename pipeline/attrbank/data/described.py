"""A data set's attributes as `data.phrases` adds to them, and as `data.rename` calls them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from attrbank.core.labels import UNKNOWN, check_names, restricted
from attrbank.core.messages import AttrbankError
from attrbank.core.phrases import check_phrase
from attrbank.data.dataset import Dataset
from attrbank.data.published.common import groups_in_names


def phrases_of(attributes: list[str], phrases: Mapping[str, str]) -> list[str]:
    """Return each attribute's phrase, under its name in any letter case, or "" if it has none."""
    folded = {name.casefold(): phrase for name, phrase in phrases.items()}
    return [phrases.get(name) or folded.get(name.casefold(), "") for name in attributes]


def check_phrases(phrases: Mapping[str, str]) -> None:
    """Refuse phrases that a text encoder would misread, or whose names cannot be told apart."""
    for name, phrase in phrases.items():
        if not name.strip():
            raise AttrbankError(f"The phrase {phrase!r} has no name. Write NAME=PHRASE.")
        check_phrase(phrase, f"The phrase of {name}")
    if len({name.casefold() for name in phrases}) < len(phrases):
        raise AttrbankError("Two phrases' names differ in letter case alone. Keep one.")


def with_described(dataset: Dataset, names: list[str]) -> Dataset:
    """Add the described attributes that the data set lacks, with no labels."""
    own = {name.casefold() for name in dataset.attributes}
    new = [name for name in names if name.casefold() not in own]
    if not new:
        return dataset
    labels = np.hstack([dataset.labels, np.full((len(dataset), len(new)), UNKNOWN, np.int8)])
    benchmark = dataset.benchmark and dataset.benchmark + new
    groups = dict(dataset.groups)
    for group, members in groups_in_names(new).items():
        if group in dataset.exclusive:  # an image that has another member has none of these
            earlier = dataset.labels[:, [dataset.attributes.index(name) for name in groups[group]]]
            labels[
                np.ix_(earlier.max(axis=1) == 1, [len(dataset.attributes) + new.index(name) for name in members])
            ] = 0
        groups[group] = groups.get(group, []) + members
    return replace(dataset, labels=labels, attributes=dataset.attributes + new, benchmark=benchmark, groups=groups)


def check_groups_described(dataset: Dataset, phrases: Mapping[str, str]) -> None:
    """Refuse an exclusive group with phrases for only some members, whose scores could not be compared."""
    for group in dataset.exclusive:
        members = dataset.groups[group]
        lacking = [name for name, phrase in zip(members, phrases_of(members, phrases), strict=True) if not phrase]
        if 0 < len(lacking) < len(members):
            raise AttrbankError(f"Exactly one of {group} holds, so each needs a phrase. Describe {', '.join(lacking)}.")


def renamed(dataset: Dataset, rename: Mapping[str, str]) -> Dataset:
    """Replace attributes by new ones, each of which is an old one or "not" an old one."""
    columns, sources = {}, set()
    for name, meaning in rename.items():
        is_negated = meaning not in dataset.attributes and meaning.casefold().startswith("not ")
        source = meaning[len("not ") :].strip() if is_negated else meaning
        check_names([source], dataset.attributes, f"data.rename's {name}")
        labels = dataset.labels[:, dataset.attributes.index(source)]
        columns[name] = np.where(is_negated & (labels >= 0), 1 - labels, labels)
        sources.add(source)
    kept = {
        name: labels for name, labels in zip(dataset.attributes, dataset.labels.T, strict=True) if name not in sources
    }
    groups, exclusive = restricted(dataset.groups, dataset.exclusive, kept.keys() - columns.keys())
    every = kept | columns
    benchmark = dataset.benchmark and list(dict.fromkeys([*(n for n in dataset.benchmark if n in kept), *columns]))
    labels = np.column_stack(list(every.values()))
    return replace(
        dataset, labels=labels, attributes=list(every), groups=groups, exclusive=exclusive, benchmark=benchmark
    )
