"""Which rows a bank will hold, and the loss centroids that Eq. 4 pulls towards. Both follow from labels."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.format import SideRows
from attrbank.core.labels import TRAIN, label_counts, positive_rates
from attrbank.settings.schema import Stage2Settings

# Independent random streams under one seed.
ORDER, AUGMENTED_CAP, PLAIN_CAP, TRAJECTORY = range(4)


@dataclass(frozen=True)
class Plan:
    """A view is one image at one place in the passes; trajectories are consecutive runs of views."""

    view_images: np.ndarray  # (views,)
    kept: np.ndarray  # bool (attributes, views): whether the view becomes a row of that attribute
    batch_size: int
    steps: int

    @property
    def trajectories(self) -> list[slice]:
        length = self.batch_size * self.steps
        return [slice(start, start + length) for start in range(0, len(self.view_images), length)]

    def rows_of(self, attribute: int) -> tuple[np.ndarray, np.ndarray]:
        """The image and step of each augmented row of an attribute, in the order of extraction."""
        views = np.flatnonzero(self.kept[attribute])
        return self.view_images[views].astype(np.int32), (views // self.batch_size % self.steps).astype(np.int16)


def plan_views(labels: np.ndarray, split: np.ndarray, settings: Stage2Settings) -> Plan:
    """Draw the order of the training images in each pass, and the views that each attribute keeps."""
    train = np.flatnonzero(split == TRAIN)
    orders = [np.random.default_rng([settings.seed, ORDER, n]).permutation(train) for n in range(settings.passes)]
    view_images = np.concatenate([train[:0], *orders])
    kept = np.zeros((labels.shape[1], len(view_images)), bool)
    for attribute in range(labels.shape[1]):
        view_labels = labels[view_images, attribute]
        for side in (0, 1):
            seed = [settings.seed, AUGMENTED_CAP, attribute, side]
            kept[attribute, at_most(np.flatnonzero(view_labels == side), settings.max_rows, seed)] = True
    return Plan(view_images, kept, settings.batch_size, settings.steps)


def plain_images(labels: np.ndarray, split: np.ndarray, attribute: int, settings: Stage2Settings) -> list[np.ndarray]:
    """The training images whose un-augmented features go on the negative side, and on the positive one."""
    return [
        at_most(
            np.flatnonzero((split == TRAIN) & (labels[:, attribute] == side)),
            settings.max_plain_rows,
            [settings.seed, PLAIN_CAP, attribute, side],
        )
        for side in (0, 1)
    ]


def unlabelled_images(labels: np.ndarray, split: np.ndarray, attribute: int, settings: Stage2Settings) -> np.ndarray:
    """The training images with no label for it, whose un-augmented features are kept for `relabel`."""
    images = np.flatnonzero((split == TRAIN) & (labels[:, attribute] < 0))
    return at_most(images, settings.max_plain_rows, [settings.seed, PLAIN_CAP, attribute, 2])


def at_most(items: np.ndarray, limit: int | None, seed: list[int]) -> np.ndarray:
    """A uniform choice of `limit` of the sorted `items`, still sorted; all of them if they are no more."""
    if limit is None or len(items) <= limit:
        return items
    return np.sort(np.random.default_rng(seed).choice(items, limit, replace=False))


def planned_rows(labels: np.ndarray, split: np.ndarray, settings: Stage2Settings) -> list[tuple[SideRows, SideRows]]:
    """Return how many negative and positive rows each attribute will have."""

    def side(count: int) -> SideRows:
        return SideRows(min(count, settings.max_plain_rows), min(count * settings.passes, settings.max_rows))

    return [
        (side(negatives), side(positives)) for negatives, positives in label_counts(labels[split == TRAIN]).tolist()
    ]


def planned_bytes(
    labels: np.ndarray, split: np.ndarray, settings: Stage2Settings, feature_dim: int, pooled_dim: int
) -> tuple[int, int]:
    """The bank's size before compression, and that of the staging files which exist beside it while it is built."""
    count, attributes = labels.shape
    sides = [side for pair in planned_rows(labels, split, settings) for side in pair]
    row_bytes = feature_dim * np.dtype(settings.dtype).itemsize
    augmented = sum(side.augmented for side in sides)
    rows = augmented + sum(side.plain for side in sides) + attributes * int((split != TRAIN).sum())
    bank = rows * (row_bytes + 6) + count * (2 * pooled_dim + 5 * attributes)
    staging = augmented * row_bytes + 4 * pooled_dim * (2 * count + attributes * feature_dim)
    return bank, staging


def stored_values(rows: list[tuple[SideRows, SideRows]], held_out_images: int, feature_dim: int) -> int:
    """How many quantised values a bank holds; at least 1, so that a share of them is defined."""
    on_sides = sum(side.plain + side.augmented for pair in rows for side in pair)
    return max(1, (on_sides + len(rows) * held_out_images) * feature_dim)


def loss_centroids(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean BCE of each attribute, shape (C,), and of each of its sides, shape (C, 2)."""
    losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))
    sums = np.stack([losses.sum(axis=0, where=labels == side, dtype=np.float64) for side in (0, 1)], axis=1)
    counts = label_counts(labels)
    overall = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
    return overall.astype(np.float32), (sums / np.maximum(counts, 1)).astype(np.float32)


def label_statistics(labels: np.ndarray, split: np.ndarray, logits: np.ndarray) -> dict[str, np.ndarray]:
    """A bank's arrays that sum up its training labels, by name."""
    train = split == TRAIN
    centroid, label_centroid = loss_centroids(logits[train], labels[train])
    return {
        "stage1/centroid": centroid,
        "stage1/label_centroid": label_centroid,
        "stage1/rate": positive_rates(labels[train]),
    }
