"""The training images that look most like some others, to show beside them."""

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.heads.memory.classifier import FAR
from attrbank.heads.memory.embedding import Embedding, blocks


def nearest_training_images(
    bank: BankReader,
    embedding: Embedding,
    images: np.ndarray,
    count: int,
    among: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Shape (images, at most `count`), nearest first, of all training images or of `among`.

    Neither an image itself nor another of its entry in `groups` is its neighbour while there are others.
    """
    groups = np.arange(len(bank.split)) if groups is None else groups
    train = np.flatnonzero(bank.split == TRAIN) if among is None else among
    asked, places = np.unique(images, return_inverse=True)
    count = min(count, len(train) - 1)
    queries = embedding.rows(asked)
    best = np.empty((len(asked), 0), np.intp)
    best_similarity = np.empty((len(asked), 0), np.float32)
    for part in blocks(len(train), 4096):
        similarity = np.where(groups[asked, None] == groups[train[part]], FAR, queries @ embedding.rows(train[part]).T)
        similarity = np.hstack([best_similarity, similarity])
        candidates = np.hstack([best, np.broadcast_to(train[part], (len(asked), len(train[part])))])
        top = np.argpartition(-similarity, range(count), axis=1)[:, :count]
        best, best_similarity = np.take_along_axis(candidates, top, 1), np.take_along_axis(similarity, top, 1)
    return best[places]
