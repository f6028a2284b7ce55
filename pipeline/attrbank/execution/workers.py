"""Independent tasks on this machine, where no port is opened, or on a Dask cluster."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.execution.cluster import cluster_pool, connected
from attrbank.execution.pools import Pool, Tasks, local_pool
from attrbank.execution.progress import Progress

T = TypeVar("T")
Report = Callable[[int, Any], None]

POOL_RESTARTS = 3
MAX_WORKERS = 512


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_nvidia_card() -> bool:
    """Going by its driver, whether or not torch can use it."""
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


@dataclass(frozen=True)
class Workers:
    count: int  # on a cluster, the most tasks that one of its workers runs at once
    client: Any = None

    def run(self, tasks: Sequence[Callable[[], T]], description: str, unit: str, fresh: bool = False) -> list[T]:
        """The results of `tasks`, in order. `fresh` gives each worker a new interpreter, as torch needs."""
        pending = dict(enumerate(tasks))
        results: dict[int, T] = {}
        with Progress(description, len(tasks), unit) as bar:

            def report(index: int, result: T) -> None:
                results[index] = result
                del pending[index]
                bar.update()

            for _ in range(POOL_RESTARTS + 1):
                try:
                    with self._pool(pending, fresh) as pool:
                        _drain(pool, pending, report)
                    break
                except BrokenProcessPool:
                    log.warning("A worker process died. The tasks that were under way will run again.")
            else:
                raise AttrbankError(
                    "Worker processes keep dying. If memory is short, lower --workers. "
                    'A script that runs stage 2 with several workers needs an `if __name__ == "__main__":` guard.'
                )
        return [results[index] for index in range(len(tasks))]

    def _pool(self, tasks: Tasks, fresh: bool) -> AbstractContextManager[Pool]:
        return (
            cluster_pool(self.client, tasks) if self.client else local_pool(min(self.count, len(tasks)), tasks, fresh)
        )


def _drain(pool: Pool, pending: Tasks, report: Report) -> None:
    """The one loop for every kind of pool. Few tasks are handed out ahead, so that few are held pickled at once."""
    waiting = iter(list(pending))
    running: dict[Any, int] = {}
    while pending:
        running |= {pool.submit(index): index for index in islice(waiting, pool.width - len(running))}
        for future, result in pool.finished(list(running)):
            report(running.pop(future), result)


OpenWorkers = Callable[[], AbstractContextManager[Workers]]  # so that cached work reaches for no cluster


@contextmanager
def open_workers(count: int | None, address: str | None, default: int) -> Iterator[Workers]:
    """`count` local workers, or else `default`; or those of the Dask scheduler at `address`."""
    if count is not None and not 1 <= count <= MAX_WORKERS:
        raise AttrbankError(f"--workers is {count}, expected 1 to {MAX_WORKERS}.")
    if address:
        with connected(address) as client:
            yield Workers(max(client.nthreads().values(), default=1), client)
    else:
        yield Workers(count or default)
