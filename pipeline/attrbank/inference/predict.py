"""From frames to logits, a batch at a time, with decoding and the model at work together."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import numpy as np

from attrbank.core.errors import AttrbankError
from attrbank.execution.progress import Progress
from attrbank.execution.threads import in_order
from attrbank.execution.workers import usable_cores
from attrbank.inference.decode import Origin, Tally, decode
from attrbank.inference.model import Runner, batched
from attrbank.inference.sources.frames import Frame

CORES_PER_DECODER = 4  # where the model runs on the same cores
Batch = tuple[list[Origin], np.ndarray]  # crops, and their logits


@dataclass
class Stream:
    runner: Runner
    batch_size: int
    predicted: int = 0
    tally: Tally = field(default_factory=Tally)

    def batches(self, frames: Iterable[Frame]) -> Iterator[Batch]:
        """In the order of the frames. Raises at the end if there was nothing to predict for."""
        decoders, lanes = self._threads()
        decoded = in_order(partial(decode, self.runner.bundle), frames, decoders)
        crops = self.tally.readable(chain.from_iterable(decoded))
        with Progress("Predicting", None, "images") as bar:
            for origins, logits in in_order(self._run, batched(crops, self.batch_size), lanes):
                self.predicted += len(origins)
                bar.update(len(origins))
                yield origins, logits
        if not self.predicted:
            raise AttrbankError(
                "No image could be read, so nothing was written." if self.tally.failed else "The inputs list no image."
            )

    def _run(self, crops: list[tuple[Origin, np.ndarray]]) -> Batch:
        return [origin for origin, _ in crops], self.runner.logits([pixels for _, pixels in crops])[0]

    def _threads(self) -> tuple[int, int]:
        """How many decode and how many run the model, beside the calling thread, which does what none does."""
        engine = self.runner.engine
        if not engine.on_cpu:
            return usable_cores(), engine.lanes
        if engine.lanes == 1:  # its own threads have the cores, and one that decodes would only hold them up
            return 0, 0
        decoders = usable_cores() // CORES_PER_DECODER
        return (min(decoders, engine.lanes) if decoders > 1 else 0), engine.lanes
