"""A large memory is divided into cells of similar images, and an image asks only its own cell.

That keeps the cost in step with the number of images.
"""

import warnings

import numpy as np

from attrbank.heads.memory.classifier import TINY
from attrbank.heads.memory.embedding import blocks

EXACT_IMAGES = 12_000  # up to here there is one cell; also the most that one kernel is solved for
CELL_IMAGES = 4_000  # on average
SAMPLE_PER_CELL = 200


def cell_centres(keys: np.ndarray) -> np.ndarray:
    """Unit vectors (cells, K), each the nearest to at least one of `keys`."""
    if len(keys) <= EXACT_IMAGES:
        return keys[:1]
    from scipy.cluster.vq import kmeans2

    count, rng = -(-len(keys) // CELL_IMAGES), np.random.default_rng(0)
    sample = keys[rng.choice(len(keys), min(count * SAMPLE_PER_CELL, len(keys)), replace=False)]
    with warnings.catch_warnings(action="ignore"):  # of empty cells, which are dropped below
        centres, _ = kmeans2(sample, sample[:count], minit="matrix")
    centres /= np.linalg.norm(centres, axis=1, keepdims=True) + TINY
    return centres[np.unique(cells_of(keys, centres))]


def cells_of(vectors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    cells = np.zeros(len(vectors), np.intp)
    for part in blocks(len(vectors)):
        cells[part] = (vectors[part] @ centres.T).argmax(axis=1)
    return cells
