"""Near-duplicate images that cross splits or disagree in a label."""

import numpy as np

from attrbank.bank.reader import BankReader

NEAR_DUPLICATE = 0.97  # in similarity


class NearDuplicates:
    """Each image with the training image most like it, where the two are near-duplicates worth a look."""

    def __init__(self, bank: BankReader) -> None:
        self.bank = bank
        self.similarity: dict[tuple[int, int], float] = {}

    def note(self, images: np.ndarray, others: np.ndarray, similarity: np.ndarray) -> None:
        labels, split = self.bank.labels, self.bank.split
        rows, columns = np.nonzero(similarity > NEAR_DUPLICATE)
        first, second = images[rows], others[columns]
        matters = (split[first] != split[second]) | (labels[first] + labels[second] == 1).any(axis=1)
        values = similarity[rows, columns]
        order = np.flatnonzero(matters)[np.argsort(-values[matters], kind="stable")]
        for index in order[np.unique(first[order], return_index=True)[1]].tolist():
            one, other = sorted((int(first[index]), int(second[index])))
            self.similarity[one, other] = min(float(values[index]), 1.0)

    def found(self) -> tuple[np.ndarray, np.ndarray]:
        pairs = sorted(self.similarity, key=lambda pair: -self.similarity[pair])
        return np.array(pairs, np.intp).reshape(-1, 2), np.array([self.similarity[pair] for pair in pairs])
