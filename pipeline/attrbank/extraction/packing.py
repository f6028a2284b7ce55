"""The last task of stage 2: one attribute's staged rows into the bank's arrays. No torch."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attrbank.bank.format import Quantiser
from attrbank.bank.writer import AugmentedRows, write_attribute
from attrbank.extraction.staging import Staging

HEAD = "head"


@dataclass(frozen=True)
class Packing:
    bank: Path
    staging: Staging
    pooled: Path
    trajectories: list[str]
    held_out: np.ndarray
    relu: bool

    def pack(
        self,
        attribute: int,
        quantiser: Quantiser,
        plain: list[np.ndarray],
        unlabelled: np.ndarray,
        images: np.ndarray,
        steps: np.ndarray,
        labels: np.ndarray,
    ) -> int:
        """`images`, `steps` and `labels` describe the staged rows. Gives the number of values clipped here."""
        pooled = np.load(self.pooled, mmap_mode="r")
        weight = self.staging.read(HEAD, f"projection_{attribute}")
        bias = self.staging.read(HEAD, "projection_bias")[attribute]

        def features(indices: np.ndarray) -> np.ndarray:
            projected = pooled[indices] @ weight.T + bias
            return np.maximum(projected, 0) if self.relu else projected

        augmented = None
        if self.trajectories:
            codes = np.concatenate([self.staging.read(name, str(attribute)) for name in self.trajectories])
            assert len(codes) == len(images), "the staged rows differ from the plan"
            by_step = np.argsort(steps, kind="stable")
            sides = [by_step[labels[by_step] == side] for side in (0, 1)]
            augmented = [AugmentedRows(codes[rows], images[rows], steps[rows]) for rows in sides]
        return write_attribute(self.bank, attribute, quantiser, features, plain, self.held_out, augmented, unlabelled)
