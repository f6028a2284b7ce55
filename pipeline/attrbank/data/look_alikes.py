"""Clusters of pictures that look alike. Splits keep them together where identities are unknown."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from attrbank.execution.workers import batched

STRIPES, STRIPE_SIZE = 6, (8, 12)  # of the middle half of a picture, where the person is
BRIGHTNESS_EDGES, REDNESS_EDGES, YELLOWNESS_EDGES = (40, 70, 105, 145, 195), (-6, 8), (-8, 8)
STRIPE_BINS = 6 * 3 * 3
COLOUR_BINS = STRIPES * STRIPE_BINS

# These were chosen on PETA's people. docs/results.md has what they leave of the leak.
COLOUR_POWER, FEATURE_POWER, COLOUR_WEIGHT = 0.15, 0.35, 0.7
AXES, AXIS_SAMPLE = 128, 1000
MERGES = (2, 2, 2, 2)  # each round leaves this many times fewer clusters
CLUSTER_SIZE = int(np.prod(MERGES))
LEAST_CLUSTERS = 12  # in a first draw, so that a small data set can be split at all
CELL_SIZE = 1500  # linkage is quadratic, so it works within cells of about this many
BLOCK = 2048

RowReader = Callable[[np.ndarray], np.ndarray]


# Tables of bins by a sum or difference of channels, which is far quicker than comparing each with the edges.
_SUMS: np.ndarray = np.r_[0:766, -510:0]  # a negative one counts from the end
_BRIGHTNESS = 9 * np.searchsorted(BRIGHTNESS_EDGES, _SUMS / 3, side="right")
_REDNESS = 3 * np.searchsorted(REDNESS_EDGES, _SUMS, side="right")
_YELLOWNESS = np.searchsorted(YELLOWNESS_EDGES, _SUMS / 2, side="right")
_STRIPE_STARTS = STRIPE_BINS * np.arange(STRIPES).repeat(STRIPE_SIZE[0] * STRIPE_SIZE[1])


def colour_histogram(image: Image.Image) -> np.ndarray:
    """Count the pixels of each colour in each stripe, as uint8."""
    middle = (image.width / 4, 0, 3 * image.width / 4, image.height)
    small = image.resize((STRIPE_SIZE[1], STRIPES * STRIPE_SIZE[0]), Image.Resampling.BILINEAR, middle)
    red, green, blue = np.frombuffer(small.tobytes(), np.uint8).reshape(-1, 3).T.astype(np.intp, order="C")
    bins = _BRIGHTNESS[red + green + blue] + _REDNESS[red - green] + _YELLOWNESS[red + green - 2 * blue]
    return np.bincount(bins + _STRIPE_STARTS, minlength=COLOUR_BINS).astype(np.uint8)


def appearances(colours: np.ndarray, features: RowReader | None) -> np.ndarray:
    """Return a unit vector for each picture, from its colours and any features of a backbone.

    The pictures must be in a random order, since the first ones give the axes.
    """
    vectors = _whitened(lambda rows: np.sqrt(colours[rows], dtype=np.float32), len(colours), COLOUR_POWER, False)
    if features is None:
        return vectors
    return _unit(np.hstack([COLOUR_WEIGHT * vectors, _whitened(features, len(colours), FEATURE_POWER, True)]))


def _whitened(read: RowReader, count: int, power: float, standardise: bool) -> np.ndarray:
    sample = read(np.arange(min(count, AXIS_SAMPLE))).astype(np.float32)
    mean, spread = sample.mean(axis=0), sample.std(axis=0) + 1e-6 if standardise else np.float32(1)
    sample = (sample - mean) / spread
    if len(sample) < sample.shape[1]:  # then the pictures' own products are the smaller matrix
        variances, mixtures = np.linalg.eigh(sample @ sample.T)
        axes = _unit(mixtures[:, -AXES:].T @ sample).T
    else:
        variances, axes = np.linalg.eigh(sample.T @ sample)
    # With few pictures, whitening by all their axes would make every pair equally unlike.
    kept = min(AXES, max(len(sample) // 4, 1), len(variances))
    scales = np.maximum(variances[-kept:], 1e-6 * variances[-1] + 1e-12) ** -power
    axes = axes[:, -kept:] * scales / np.reshape(spread, (-1, 1))
    return np.concatenate([_unit((read(rows) - mean) @ axes) for rows in batched(np.arange(count), BLOCK)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)


def group_means(vectors: np.ndarray, groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the weighted mean of each group, which are numbered from 0 without gaps."""
    weights = np.ones(len(groups), np.float32) if weights is None else weights.astype(np.float32)
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sums = np.add.reduceat(vectors[order] * weights[order, None], starts)
    return sums / np.add.reduceat(weights[order], starts)[:, None]


def clusters(vectors: np.ndarray, least: int = 1) -> np.ndarray:
    """Number clusters of about CLUSTER_SIZE by average linkage, and at `least` so many.

    Each round draws its cells anew, so pictures that one round's cells parted can meet in the next.
    """
    numbers, means = np.arange(len(vectors)), vectors
    for seed, merges in enumerate(MERGES):
        merged, count = np.empty(len(means), np.intp), 0
        for cell in _cells(means, np.random.default_rng(seed)):
            merged[cell] = count + _linked(means[cell], max(-(-len(cell) // merges), least))
            count = merged[cell].max() + 1
        numbers, means = merged[numbers], group_means(means, merged, np.bincount(numbers))
    return numbers


def _linked(means: np.ndarray, count: int) -> np.ndarray:
    """The product of two clusters' means is the average cosine between their members."""
    if len(means) <= count:
        return np.arange(len(means))
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    distances = squareform(np.maximum(1 - means @ means.T, 0), checks=False)
    return np.unique(fcluster(linkage(distances, "average"), count, "maxclust"), return_inverse=True)[1]


def _cells(vectors: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the rows of each cell, by a few steps of k-means."""
    if len(vectors) <= 2 * CELL_SIZE:
        yield np.arange(len(vectors))
        return
    centres = vectors[rng.choice(len(vectors), len(vectors) // CELL_SIZE + 1, replace=False)]
    for _ in range(4):
        cells = np.unique((vectors @ centres.T).argmax(axis=1), return_inverse=True)[1]
        centres = _unit(group_means(vectors, cells))
    for cell in range(len(centres)):
        rows = np.flatnonzero(cells == cell)
        yield from np.array_split(rows, -(-len(rows) // (3 * CELL_SIZE)))


def clusters_beside(vectors: np.ndarray, is_settled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the rows that are not settled, together with their nearest settled ones.

    Return for each of those rows its cluster, and the settled row that it resembles most in that cluster, or -1.
    """
    new, settled = np.flatnonzero(~is_settled), np.flatnonzero(is_settled)
    if not len(settled):
        return clusters(vectors, LEAST_CLUSTERS), np.full(len(new), -1)
    if len(new) * CLUSTER_SIZE < len(settled):
        similarities = (vectors[rows] @ vectors[settled].T for rows in batched(new, BLOCK // 8))
        nearest = [np.argpartition(each, -CLUSTER_SIZE, axis=1)[:, -CLUSTER_SIZE:].copy() for each in similarities]
        settled = settled[np.unique(np.concatenate(nearest))]
    own, theirs = np.split(clusters(vectors[np.concatenate([new, settled])]), [len(new)])
    closest = np.full(len(new), -1)
    for cluster in np.intersect1d(own, theirs):
        members, others = np.flatnonzero(own == cluster), settled[theirs == cluster]
        closest[members] = others[(vectors[new[members]] @ vectors[others].T).argmax(axis=1)]
    return own, closest
