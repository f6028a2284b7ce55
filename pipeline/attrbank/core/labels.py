"""Label codes, splits and groups of attributes, as data sets and banks share them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from attrbank.core.messages import SHOWN_PROBLEMS, AttrbankError, listing, nearest

UNKNOWN = -1
WITHDRAWN = -2  # an answer that was taken back, so that the label file's own stands
NOT_GIVEN = -3  # a table's empty cell, as against one that says unknown
SIDES = ("negative", "positive")  # indexed by label

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(3)
EXCLUDED = 3  # neither trained on nor scored, as a copy of a training image is
UNUSED = -1
SPLIT_LABELS = (*SPLITS, "excluded")  # by code

LEAST_LABELS = 10  # positives and negatives each, for anything to be fitted or chosen on them
LEAST_TO_SCORE = 5  # the same, for a score to mean anything


def split_counts(split: np.ndarray) -> dict[str, int]:
    """Count the images in each split, and the excluded ones if there are any."""
    counts = np.bincount(split, minlength=len(SPLITS)).tolist()
    return dict(zip(SPLIT_LABELS, counts, strict=False))


def has_label(labels: np.ndarray) -> np.ndarray:
    """Return whether each image has any known label."""
    return labels.max(axis=1, initial=UNKNOWN) >= 0


def label_counts(labels: np.ndarray) -> np.ndarray:
    """Count the negatives and positives of each attribute, shape (attributes, 2)."""
    return np.stack([(labels == 0).sum(axis=0), (labels == 1).sum(axis=0)], axis=1)


def positive_rates(labels: np.ndarray) -> np.ndarray:
    """Return each attribute's share of positives among its known labels; 0 where none is known."""
    counts = label_counts(labels)
    return counts[:, 1] / np.maximum(counts.sum(axis=1), 1)


def numbered_identities(identities: np.ndarray) -> np.ndarray:
    """Number people from 0. An image of no known person, given as -1, gets a negative number of its own."""
    is_known = identities >= 0 if identities.dtype.kind in "if" else np.ones(len(identities), bool)
    numbers = -np.cumsum(~is_known, dtype=np.int32)
    numbers[is_known] = np.unique(identities[is_known], return_inverse=True)[1]
    return numbers


def seen_identities(identities: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Return whether each image is a test image of a person whom train or validation has."""
    return (split == TEST) & np.isin(identities, identities[split < TEST])


def unseen_identities(identities: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Return whether each image is a test image of a known person whom neither train nor validation has."""
    return (split == TEST) & (identities >= 0) & ~np.isin(identities, identities[split < TEST])


def unseen_in_validation(identities: np.ndarray, split: np.ndarray) -> np.ndarray:
    """Return whether each image is a validation image of a known person whom train lacks."""
    return (split == VAL) & (identities >= 0) & ~np.isin(identities, identities[split == TRAIN])


def is_single_class(labels: np.ndarray) -> np.ndarray:
    """Return whether each attribute lacks positives or lacks negatives."""
    return label_counts(labels).min(axis=1) == 0


def has_enough_labels(labels: np.ndarray, least: int = LEAST_LABELS) -> bool:
    """Return whether some attribute has `least` positives and negatives, enough to select a model on."""
    return bool((labels >= 0).any() and (label_counts(labels).min(axis=1) >= least).any())


def check_names(names: Iterable[str], known: Sequence[str], where: str, what: str = "attribute") -> None:
    """Refuse names that are not `known`, and suggest the nearest."""
    present = set(known)
    unknown = [name for name in names if name not in present]
    if unknown:
        problems = [f"There is no {what} {name!r}.{nearest(name, known)}" for name in unknown[:SHOWN_PROBLEMS]]
        raise AttrbankError(listing(f"In {where}:", problems, len(unknown)))


def check_groups(groups: Mapping[str, Sequence[str]], attributes: Sequence[str], where: str) -> None:
    """Refuse groups with an unknown attribute, or with one that another group has."""
    check_names((name for members in groups.values() for name in members), attributes, where)
    owner: dict[str, str] = {}
    for group, members in groups.items():
        for name in members:
            if name in owner:
                raise AttrbankError(f"In {where}, {name!r} is in both {owner[name]} and {group}. Keep it in one.")
            owner[name] = group


def exclusive_columns(attributes: list[str], groups: Mapping[str, list[str]], exclusive: list[str]) -> list[list[int]]:
    """Return the columns of each exclusive group's members."""
    return [[attributes.index(name) for name in groups[group]] for group in exclusive]


def restricted(
    groups: Mapping[str, list[str]], exclusive: Sequence[str], attributes: Iterable[str]
) -> tuple[dict[str, list[str]], list[str]]:
    """Restrict groups to these attributes. One that loses a member is no longer exclusive."""
    kept = set(attributes)
    remaining = {group: [name for name in members if name in kept] for group, members in groups.items()}
    whole = [group for group in exclusive if remaining[group] == groups[group]]
    return {group: members for group, members in remaining.items() if members}, whole


def draw_by_chance(chances: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` distinct places in random order, each about in proportion to its chance."""
    order = rng.permutation(len(chances))
    if (chances == chances[0]).all():
        return order[:count]
    lateness = rng.random(len(order)) / chances[order]
    return order[np.sort(np.argsort(lateness)[:count])]


def frame_weights(identities: np.ndarray | None, count: int, discount: float) -> np.ndarray:
    """Return a weight for each of `count` images: the number that its person has, to the power of -`discount`."""
    if identities is None:
        return np.ones(count, np.float32)
    _, person, frames = np.unique(identities, return_inverse=True, return_counts=True)
    return (np.where(identities < 0, 1.0, frames[person]) ** -discount).astype(np.float32)
