"""Requests that arrive while the model is busy go through it together, so a lone one never waits."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from attrbank.inference.predict import Predictions, Runner

MOST_IN_BATCH = 16


class Batcher:
    """Runs one batch at a time, on a thread of its own. Call it from one event loop."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._thread = ThreadPoolExecutor(1)
        self._turn = asyncio.Lock()
        self._filling: list[np.ndarray] = []  # the last batch, until its turn comes
        self._result: asyncio.Task[Predictions]  # of that batch

    async def predict(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the decisions and probabilities for one resized image."""
        if len(self._filling) in (0, MOST_IN_BATCH):
            self._filling = []
            self._result = asyncio.create_task(self._run_in_turn(self._filling))
        row = len(self._filling)
        self._filling.append(pixels)
        found = await asyncio.shield(self._result)  # a request that is cancelled must not cancel the others
        return found.decisions[row], found.probabilities[row]

    async def _run_in_turn(self, batch: list[np.ndarray]) -> Predictions:
        async with self._turn:
            if batch is self._filling:
                self._filling = []
            return await asyncio.wrap_future(self._thread.submit(self._run, batch))

    def _run(self, batch: list[np.ndarray]) -> Predictions:
        return self._runner.predictions(self._runner.logits(batch)[0])
