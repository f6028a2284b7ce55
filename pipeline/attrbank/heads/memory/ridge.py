"""Kernel ridge regression on one cell's labels, in 4 bytes for each pair of its images."""

import numpy as np

from attrbank.heads.memory.classifier import kernel
from attrbank.heads.memory.embedding import blocks

RIDGE = 0.05


class KernelRidge:
    def __init__(self, keys: np.ndarray, targets: np.ndarray) -> None:
        from scipy.linalg import cho_factor, cho_solve

        gram = np.zeros((len(keys), len(keys)), np.float32)
        for part in blocks(len(keys)):  # one triangle is enough
            gram[part, part.start :] = kernel(keys[part] @ keys[part.start :].T, np)
        gram.flat[:: len(keys) + 1] += RIDGE
        self.factor, _ = cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        self.targets = targets
        self.duals = cho_solve((self.factor, True), targets, check_finite=False)

    def held_out(self, groups: np.ndarray) -> np.ndarray:
        """What each image would be given by a fit without its whole group, exactly. It uses the factor up."""
        from scipy.linalg.lapack import strtri

        columns = strtri(self.factor, lower=1, overwrite_c=1)[0].T
        for image, column in enumerate(columns):
            column[:image] = 0  # LAPACK leaves the other triangle as it was
        residuals = self.duals / np.einsum("ij,ij->i", columns, columns)[:, None]
        order = np.argsort(groups, kind="stable")
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(members) > 1:
                own = columns[members].astype(np.float64)
                residuals[members] = np.linalg.solve(own @ own.T, self.duals[members])
        return self.targets - residuals


def kernel_targets(labels: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Labels centred and scaled, so that one weight in the blend suits rare and common attributes. Unknown is 0."""
    return (np.where(labels >= 0, labels - rates, 0) / np.sqrt(rates * (1 - rates))).astype(np.float32)
