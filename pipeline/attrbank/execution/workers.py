"""Independent tasks on this machine, where no port is opened, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.execution.cluster import connected, run_on_cluster
from attrbank.execution.progress import Progress

T = TypeVar("T")
Tasks = dict[int, Callable[[], Any]]
Report = Callable[[int, Any], None]

POOL_RESTARTS = 3
MAX_WORKERS = 512

# In a local worker process: its number and how many there are, so that each takes its own device or cores.
worker_slot: tuple[int, int] | None = None
_inherited: Tasks = {}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    count: int  # on a cluster, the most tasks that one of its workers runs at once
    client: Any = None

    def run(self, tasks: Sequence[Callable[[], T]], description: str, unit: str, fresh: bool = False) -> list[T]:
        """The results of `tasks`, in order. `fresh` gives each worker a new interpreter, as torch needs."""
        pending = dict(enumerate(tasks))
        results: dict[int, T] = {}
        count = min(self.count, len(tasks))
        with Progress(description, len(tasks), unit) as bar:

            def report(index: int, result: T) -> None:
                results[index] = result
                del pending[index]
                bar.update()

            if self.client:
                run_on_cluster(self.client, tasks, report)
            elif count < 2:
                for index, task in enumerate(tasks):
                    report(index, task())
            elif fresh or (sys.platform == "linux" and threading.active_count() == 1):
                _on_processes("spawn" if fresh else "fork", count, pending, report)
            else:  # Forking is not safe here. Threads share the interpreter's lock, and so gain less.
                with ThreadPoolExecutor(count) as pool:
                    _on_pool(pool, pending, report)
        return [results[index] for index in range(len(tasks))]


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


def _on_pool(pool: Executor, tasks: Tasks, report: Report) -> None:
    # Not through Dask, whose import alone would add a tenth to a refit.
    futures = {pool.submit(task): index for index, task in tasks.items()}
    try:
        for future in as_completed(futures):
            report(futures[future], future.result())
    finally:
        pool.shutdown(cancel_futures=True)


def _on_dask(pool: Executor, count: int, tasks: Tasks, report: Report) -> None:
    """Dask's local scheduler hands out a task only when a worker is free, so few are held pickled at once."""
    from dask.local import get_async

    graph = {("task", index): (task,) for index, task in tasks.items()}
    after_task = (None, None, None, lambda key, result, *_: report(key[1], result), None)
    get_async(pool.submit, count, graph, list(graph), callbacks=[after_task], chunksize=1)


def _on_processes(method: str, count: int, pending: Tasks, report: Report) -> None:
    """Run until `report` has emptied `pending`, with new processes if one dies."""
    context = multiprocessing.get_context(method)
    for _ in range(POOL_RESTARTS + 1):
        # A fork inherits its tasks, so that neither a researcher's loss nor the bank's arrays need be pickled.
        start = partial(_start_worker, context.Value("i", 0), count, pending if method == "fork" else {})
        with ProcessPoolExecutor(count, context, start) as pool:
            try:
                if method == "fork":
                    return _on_pool(pool, {index: partial(_run_inherited, index) for index in pending}, report)
                return _on_dask(pool, count, pending, report)
            except BrokenProcessPool:
                log.warning("A worker process died. The tasks that were under way will run again.")
    raise AttrbankError(
        "Worker processes keep dying. If memory is short, lower --workers. "
        'A script that runs stage 2 with several workers needs an `if __name__ == "__main__":` guard.'
    )


def _run_inherited(index: int) -> Any:
    return _inherited[index]()


def _start_worker(counter: Any, count: int, tasks: Tasks) -> None:
    global worker_slot
    _inherited.update(tasks)
    with counter.get_lock():
        worker_slot = (counter.value, count)
        counter.value += 1
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
