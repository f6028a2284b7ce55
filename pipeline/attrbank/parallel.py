"""Independent tasks through Dask: on local threads or processes, which open no port, or on a cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from attrbank.errors import AttrbankError, needs_extra
from attrbank.progress import log, progress_bar
from attrbank.request import Options
from attrbank.store.locations import redacted

T = TypeVar("T")
Report = Callable[[int, Any], None]

CLUSTER_TIMEOUT_SECONDS = 15
POOL_RESTARTS = 3
MAX_WORKERS = 512

# In a local worker process: its number and how many there are, so that each takes its own device or cores.
worker_slot: tuple[int, int] | None = None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    count: int
    client: Any = None

    def run(self, tasks: Sequence[Callable[[], T]], description: str, unit: str, processes: bool = False) -> list[T]:
        """The results of `tasks`, in order. `processes` is for tasks that cannot share an interpreter."""
        results: dict[int, T] = {}
        with progress_bar(description, len(tasks), unit) as bar:

            def report(index: int, result: T) -> None:
                results[index] = result
                bar.update()

            if self.client:
                _on_cluster(self.client, tasks, report)
            elif self.count == 1 or len(tasks) < 2:
                for index, task in enumerate(tasks):
                    report(index, task())
            elif processes:
                _on_processes(self.count, dict(enumerate(tasks)), report)
            else:
                with ThreadPoolExecutor(self.count) as pool:
                    _on_pool(pool, self.count, dict(enumerate(tasks)), report)
        return [results[index] for index in range(len(tasks))]


@contextmanager
def open_workers(options: Options, default: int) -> Iterator[Workers]:
    """The workers that `--workers` and `--scheduler` ask for."""
    count, address = options.get("workers"), options.get("scheduler")
    if count is not None and not 1 <= count <= MAX_WORKERS:
        raise AttrbankError(f"--workers is {count}, expected 1 to {MAX_WORKERS}.")
    if not address:
        yield Workers(count or default)
        return
    with needs_extra("--scheduler", "cluster"):
        from distributed import Client
    try:
        client = Client(address, timeout=CLUSTER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise AttrbankError(
            redacted(f"Cannot reach the Dask scheduler at {address} ({error} ). ")
            + "Check the address, or leave out --scheduler to work on this machine."
        ) from None
    with client:
        _wait_for_worker(client)
        yield Workers(max(client.nthreads().values(), default=1), client)


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
    except (TimeoutError, OSError) as error:
        raise AttrbankError("The Dask scheduler has no worker. Start one with `dask worker ADDRESS`.") from error


def _on_pool(pool: Any, size: int, tasks: dict[int, Callable[[], Any]], report: Report) -> None:
    from dask.local import get_async

    graph = {("task", index): (task,) for index, task in tasks.items()}
    after_task = (None, None, None, lambda key, result, *_: report(key[1], result), None)
    get_async(pool.submit, size, graph, list(graph), callbacks=[after_task], chunksize=1)


def _on_processes(count: int, pending: dict[int, Callable[[], Any]], report: Report) -> None:
    def finish(index: int, result: Any) -> None:
        del pending[index]
        report(index, result)

    context = multiprocessing.get_context("spawn")
    for _ in range(POOL_RESTARTS + 1):
        start = partial(_start_worker, context.Value("i", 0), count)
        with ProcessPoolExecutor(count, context, start) as pool:
            try:
                return _on_pool(pool, count, pending, finish)
            except BrokenProcessPool:
                log.warning("A worker process died. Its task will run again.")
    raise AttrbankError(
        "Worker processes keep dying. If memory is short, lower --workers. "
        'A script that calls attrbank with several workers needs an `if __name__ == "__main__":` guard.'
    )


def _start_worker(counter: Any, count: int) -> None:
    global worker_slot
    with counter.get_lock():
        worker_slot = (counter.value, count)
        counter.value += 1
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _on_cluster(client: Any, tasks: Sequence[Callable[[], Any]], report: Report) -> None:
    from concurrent.futures import CancelledError

    from distributed import KilledWorker, wait

    pending = {client.submit(task, pure=False): index for index, task in enumerate(tasks)}
    try:
        while pending:
            with suppress(TimeoutError):
                wait(list(pending), timeout=1, return_when="FIRST_COMPLETED")
            done = [future for future in pending if future.done()]
            for future in done:
                with suppress(TimeoutError):  # its worker died holding the result, which is being made again
                    result = future.result(timeout=CLUSTER_TIMEOUT_SECONDS)
                    report(pending.pop(future), result)
            if not done:
                _wait_for_worker(client)
    except (KilledWorker, CancelledError) as error:
        raise AttrbankError(
            f"The cluster gave up a task: {redacted(str(error))} Finished work is kept; run the command again."
        ) from error
    except (FileNotFoundError, ImportError) as error:
        raise AttrbankError(
            f"A worker failed: {error}. Each worker needs attrbank installed, and the cache at the same path."
        ) from error
