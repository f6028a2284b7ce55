"""Work in the background, and how far it has come."""

import threading
import time
from collections.abc import Callable
from typing import TypedDict

from attrbank.core.messages import AttrbankError, log
from attrbank.execution.progress import Progress, watcher

SECONDS_TO_STOP = 1


class ActivityJson(TypedDict):
    is_running: bool
    step: str
    done: int
    total: int | None
    seconds_left: float | None
    error: str | None


class Stopped(Exception):
    """Ends work that is no longer wanted."""


class Activity:
    """Runs `work` on a thread, which ends with the process. All that it stores can be resumed or made again."""

    def __init__(self, work: Callable[["Activity"], None]) -> None:
        self.step = "Starting"
        self.error: str | None = None
        self._is_wanted = True
        self._bar: tuple[Progress, float, int] | None = None  # with the time and the count at which it began
        self._thread = threading.Thread(target=self._run, args=[work], daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        """Have the work end at its next step, and wait a moment for that."""
        self._is_wanted = False
        self._thread.join(SECONDS_TO_STOP)

    def check(self) -> None:
        """Raise `Stopped` if the work is no longer wanted."""
        if not self._is_wanted:
            raise Stopped

    def as_json(self) -> ActivityJson:
        is_running, step, done, total, left = self.is_running, self.step, 0, None, None
        if shown := self._bar:
            bar, since, first = shown
            step, done, total = bar.description, bar.done, bar.total
            if total and done > first:
                left = (total - done) * (time.monotonic() - since) / (done - first)
        return ActivityJson(
            is_running=is_running, step=step, done=done, total=total, seconds_left=left, error=self.error
        )

    def _run(self, work: Callable[["Activity"], None]) -> None:
        watcher.set(self._show)
        try:
            work(self)
        except Exception as error:
            if not self._is_wanted:  # its pools also refuse work once the process is ending
                return
            is_expected = isinstance(error, AttrbankError | OSError)
            self.error = str(error) if is_expected else f"{error!r}. The terminal shows where."
            log.error(str(error), exc_info=not is_expected)

    def _show(self, bar: Progress, is_open: bool) -> None:
        """The outermost bar is the one shown."""
        if is_open:
            self.check()
        if is_open and self._bar is None:
            self._bar = bar, time.monotonic(), bar.done
        elif not is_open and self._bar and self._bar[0] is bar:
            self._bar = None
