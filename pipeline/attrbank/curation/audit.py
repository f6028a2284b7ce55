"""Labels that are probably wrong, each scored by a memory that does not hold it; and near-duplicates."""

from dataclasses import dataclass

import numpy as np

from attrbank.bank.plan import at_most
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_LABELS, label_counts
from attrbank.evaluation.metrics import sigmoid
from attrbank.evaluation.operating import platt
from attrbank.heads.embedding import FAR, Embedding, blocks
from attrbank.heads.logistic import SAMPLE
from attrbank.heads.memory import EXACT_IMAGES, QUERIES_AT_ONCE, MemoryIndex, uses_kernel
from attrbank.heads.stacking import stacking_weights

NEAR_DUPLICATE = 0.97  # in similarity
LEAST_AGREEING = 0.99  # of the identities with several images, for labels to count as given by identity
Pair = tuple[int, int]


@dataclass(frozen=True)
class Audit:
    probabilities: np.ndarray  # (images, attributes), of a positive
    groups: np.ndarray | None  # for each image, where labels were given by identity
    duplicates: list[tuple[Pair, float]]  # near ones that cross splits or disagree in a label, most similar first

    def suspects(self, labels: np.ndarray, allowed: np.ndarray, top: int) -> np.ndarray:
        """(image, attribute) of the `top` labels furthest from their probability, among the `allowed` images."""
        doubt = np.where((labels >= 0) & allowed[:, None], np.abs(labels - self.probabilities), -1).ravel()
        count = min(top, int((doubt >= 0).sum()))
        least = np.partition(doubt, -count)[-count] if count else np.inf
        places = np.flatnonzero(doubt >= least)
        places = places[np.argsort(-doubt[places], kind="stable")[:count]]
        return np.column_stack(np.unravel_index(places, labels.shape))


def audit_bank(bank: BankReader, embedding: Embedding) -> Audit:
    """Estimate every label's probability from other images alone, and find near-duplicates."""
    memory = MemoryIndex.of(bank, embedding, bank.labels)
    groups = bank.identities if _is_labelled_by_identity(bank) else None
    memory_groups = memory.images if groups is None else groups[memory.images]
    views = np.zeros((1 + uses_kernel(bank), *bank.labels.shape), np.float32)
    duals = np.zeros(memory.labels.shape, np.float32) if uses_kernel(bank) else None
    if duals is not None:
        for _, rows in memory.members():
            for batch in np.array_split(rows, -(-len(rows) // EXACT_IMAGES)):
                duals[batch], views[1, memory.images[batch]] = memory.kernel_ridge(batch, memory_groups[batch])
    pairs: dict[Pair, float] = {}
    for asking, rows, similarity in memory.similarities(memory.keys):
        pairs |= _near_duplicates(bank, memory.images[asking], memory.images[rows], similarity)
        similarity[memory_groups[asking, None] == memory_groups[rows]] = FAR
        views[0, memory.images[asking]] = memory.views(similarity, rows, None)[0]
    for part in blocks(len(bank.held_out), QUERIES_AT_ONCE):
        images = bank.held_out[part]
        for asking, rows, similarity in memory.similarities(embedding.rows(images)):
            pairs |= _near_duplicates(bank, images[asking], memory.images[rows], similarity)
            views[:, images[asking]] = memory.views(similarity, rows, duals)
    if groups is not None:
        views = _by_identity(views, groups, memory.images)
    sample = at_most(memory.images, SAMPLE, [0])
    weights, offset = stacking_weights(views[:, sample], bank.labels[sample], memory.rates, [1.0] * len(views))
    logits = np.tensordot(weights, views, 1) + offset
    for attribute in np.flatnonzero(label_counts(bank.labels[sample]).min(axis=1) >= LEAST_LABELS):
        known = sample[bank.labels[sample, attribute] >= 0]
        slope, intercept = platt(logits[known, attribute].astype(np.float64), bank.labels[known, attribute])
        logits[:, attribute] = slope * logits[:, attribute] + intercept
    return Audit(sigmoid(logits), groups, sorted(pairs.items(), key=lambda pair: -pair[1]))


def _near_duplicates(
    bank: BankReader, images: np.ndarray, others: np.ndarray, similarity: np.ndarray
) -> dict[Pair, float]:
    """Pair each image with the most similar of `others`, if that is a near-duplicate worth a look."""
    rows, columns = np.nonzero(similarity > NEAR_DUPLICATE)
    first, second, values = images[rows], others[columns], similarity[rows, columns]
    matters = (bank.split[first] != bank.split[second]) | (bank.labels[first] + bank.labels[second] == 1).any(axis=1)
    order = np.flatnonzero(matters)[np.argsort(-values[matters], kind="stable")]
    best = order[np.unique(first[order], return_index=True)[1]]
    pairs = np.sort([first[best], second[best]], axis=0).T.tolist()
    return {(one, other): min(value, 1.0) for (one, other), value in zip(pairs, values[best].tolist(), strict=True)}


def _is_labelled_by_identity(bank: BankReader) -> bool:
    """Whether people with several images have the same labels on all of them."""
    if bank.identities is None:
        return False
    _, person, sizes = np.unique(bank.identities, return_inverse=True, return_counts=True)
    has_class = np.zeros((2, len(sizes), bank.labels.shape[1]), bool)
    for label, seen in enumerate(has_class):
        images, attributes = np.nonzero(bank.labels == label)
        seen[person[images], attributes] = True
    agrees = ~(has_class[0] & has_class[1]).any(axis=1)[sizes > 1]
    return bool(len(agrees)) and bool(agrees.mean() >= LEAST_AGREEING)


def _by_identity(views: np.ndarray, identities: np.ndarray, remembered: np.ndarray) -> np.ndarray:
    """Give every image the mean of its person's views.

    Of a person who is in the memory, only the images there count: the others were scored with that person's help.
    """
    _, person = np.unique(identities, return_inverse=True)
    is_counted = ~np.isin(person, person[remembered])
    is_counted[remembered] = True
    sums = np.zeros((person.max() + 1, len(views), views.shape[2]), np.float32)
    np.add.at(sums, person[is_counted], views[:, is_counted].transpose(1, 0, 2))
    return (sums / np.bincount(person[is_counted]).astype(np.float32)[:, None, None])[person].transpose(1, 0, 2)
