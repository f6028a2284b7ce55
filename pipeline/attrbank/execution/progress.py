"""Progress bars on stderr, which under `torchrun` only the first process shows."""

import os
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

DELAY_SECONDS = 2

# Where this is set, no bar is drawn. It is given each of this thread's as that opens, and again as it closes.
watcher: ContextVar[Callable[["Progress", bool], None] | None] = ContextVar("watcher", default=None)


def under_torchrun() -> bool:
    """Return whether this is one of several processes that torchrun started."""
    # WORLD_SIZE alone may come from a cluster's scheduler, which starts independent commands.
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def is_follower() -> bool:
    """Return whether this is a torchrun process other than the first, which alone prints and writes."""
    return under_torchrun() and os.environ.get("RANK") != "0"


class Progress:
    """A tqdm bar with the time left. Work that ends quickly shows none, and does not pay for importing it."""

    def __init__(self, description: str, total: int | None, unit: str, done: int = 0) -> None:
        self.description, self.total, self.unit, self.done = description, total, unit, done
        self.show_at = time.monotonic() + DELAY_SECONDS
        self.bar: Any = None
        self.watcher = watcher.get()

    def __enter__(self) -> "Progress":
        if self.watcher:
            self.watcher(self, True)
        return self

    def __exit__(self, *_: object) -> None:
        if self.watcher:
            self.watcher(self, False)
        if self.bar is not None:
            self.bar.close()

    def update(self, count: int = 1) -> None:
        """Count finished work, and show the bar once the delay has passed."""
        self.done += count
        if self.bar is not None:
            self.bar.update(count)
        elif time.monotonic() > self.show_at and self.done != self.total and not (self.watcher or is_follower()):
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # its thread would make forking unsafe, and so turn the process pool off
            interval = 0.2 if sys.stderr.isatty() else 20  # a log file gets few updates
            self.bar = tqdm(
                desc=self.description,
                total=self.total,
                unit=f" {self.unit}",
                initial=self.done,
                mininterval=interval,
                miniters=1,
            )
