"""The seam for engines."""

from typing import Protocol

import numpy as np


class Engine(Protocol):
    """Runs one bundle."""

    on_cpu: bool

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From uint8 (images, height, width, 3): the heads' logits, and those of their natural-rate baseline."""
        ...
