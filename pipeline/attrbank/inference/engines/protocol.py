"""The seam for engines."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Needs:
    """What a caller asks of an engine."""

    engine: str = "auto"
    baseline: bool = True  # the second array of `logits`, which only figures use
    streams: bool = False  # many batches follow, so images a second count for more than the time of one


class Engine(Protocol):
    """Runs one bundle."""

    name: str
    description: str
    on_cpu: bool
    lanes: int  # how many threads should call `logits` at once

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From uint8 (images, height, width, 3): the heads' logits, and those of their natural-rate baseline."""
        ...
