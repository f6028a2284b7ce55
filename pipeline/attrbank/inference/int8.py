"""What `--int8` needs of a model's own images, and what it cost on validation."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from attrbank.core.errors import AttrbankError
from attrbank.data.images import UnreadableImage
from attrbank.evaluation.metrics import Figures
from attrbank.evaluation.scores import Scores, score
from attrbank.execution.progress import Progress
from attrbank.execution.threads import in_order
from attrbank.inference.bundle import Bundle
from attrbank.inference.engines.choose import Engine
from attrbank.inference.model import BATCH_SIZE, batched

CALIBRATION_IMAGES = 128
TOLERATED_LOSS = 0.5  # points
WATCHED = ("mA", "F1")
Comparison = dict[str, Figures]  # by precision


@dataclass(frozen=True)
class OwnImages:
    """The images of the heads' bank, by row."""

    open: Callable[[int], Image.Image]
    train: np.ndarray
    scores: Scores

    def for_calibration(self, bundle: Bundle) -> np.ndarray:
        return self.pixels(bundle, np.random.default_rng(0).permutation(self.train)[:CALIBRATION_IMAGES].tolist())

    def pixels(self, bundle: Bundle, rows: list[int]) -> np.ndarray:
        try:
            return np.stack([bundle.pixels(self.open(row)) for row in rows])
        except UnreadableImage as error:
            raise AttrbankError(f"An image cannot be read: {error}. `attrbank data check` lists such.") from error


@dataclass(frozen=True)
class Int8Report:
    calibration_images: int
    int8_layers: int
    float_layers: list[str]  # the backbone's sensitive ones
    validation: Comparison | None

    def losses(self) -> dict[str, float]:
        """The points lost on validation, in the figures that lost too many."""
        if not self.validation:
            return {}
        exact, rounded = self.validation["float32"], self.validation["int8"]
        lost = {name: (exact[name] or 0) - (rounded[name] or 0) for name in WATCHED}
        return {name: points for name, points in lost.items() if points > TOLERATED_LOSS}

    def caution(self) -> str | None:
        if not self.validation:
            return "What int8 cost is not known: there are no validation images to measure it on."
        if losses := ", ".join(f"{points:.2f} {name}" for name, points in self.losses().items()):
            return f"On validation, int8 lost {losses}. For float32, export without --int8, or use the torch engine."
        return None


def measured(bundle: Bundle, engine: Engine, images: OwnImages) -> Comparison | None:
    """The graph's figures on validation, beside those of the heads' stored logits. No test image is read."""
    scores, point = images.scores, bundle.meta.operating_point
    rows = scores.splits().get("val")
    if rows is None:
        return None
    batches = (images.pixels(bundle, batch) for batch in batched(scores.images[rows].tolist(), BATCH_SIZE))
    found = []
    with Progress("Measuring int8 on validation", len(rows), "images") as bar:
        for logits, _ in in_order(engine.logits, batches, engine.lanes):
            found.append(logits)
            bar.update(len(logits))
    rounded = replace(scores, logits=scores.logits.copy())
    rounded.logits[rows] = np.concatenate(found)
    return {
        name: score(each, each.logits, point.decisions(each.logits, each.exclusive), {"val": rows}).summary["val"]
        for name, each in (("float32", scores), ("int8", rounded))
    }
