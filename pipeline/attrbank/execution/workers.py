"""Work in parallel: batches, reading ahead on threads, and tasks on this machine or on a Dask cluster.

The pools are the standard library's. loky's take over a second to start, and must pickle what a fork inherits.
Its count of cores also misses a quota that is set on a job's own control group.
"""

import gc
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.core.text import redacted
from attrbank.execution.progress import Progress

T = TypeVar("T")
R = TypeVar("R")

Tasks = dict[int, Callable[[], Any]]

CLUSTER_TIMEOUT_SECONDS = 15
POLL_SECONDS = 0.05
POOL_RESTARTS = 3
MAX_WORKERS = 512
MAX_WINDOWS_PROCESSES = 61  # ProcessPoolExecutor refuses more there
CGROUPS, OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

# In a worker process: its number and how many there are, so that each takes its own device or cores.
worker_slot: tuple[int, int] | None = None
_inherited: Tasks = {}


def batched(items: Iterable[Any], size: int) -> Iterator[Any]:
    """Split items into batches of `size` and a shorter last one: slices of an array, or lists of anything else."""
    if size < 1:
        raise AttrbankError(f"The batch size is {size}, expected 1 or more.")
    if isinstance(items, np.ndarray):
        return (items[start : start + size] for start in range(0, len(items), size))
    stream = iter(items)
    return iter(lambda: list(islice(stream, size)), [])


def threaded_map(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Map `work` over items on threads, reading two items a thread ahead. `Executor.map` would read them all."""
    if not threads:
        yield from map(work, items)
        return
    pool, begun = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            begun.append(pool.submit(work, item))
            if len(begun) > 2 * threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class _Pool:
    width: int  # how many tasks to hand out at once
    submit: Callable[[int], Any]  # from a task's number to its future
    finished: Callable[[list[Any]], Iterable[tuple[Any, Any]]]  # waits for some futures, and returns their results

    def results(self, indices: Iterator[int]) -> Iterator[tuple[int, Any]]:
        """Yield each task's number and result. Few are handed out ahead, so that few are held pickled at once."""
        running: dict[Any, int] = {}
        while True:
            running |= {self.submit(index): index for index in islice(indices, self.width - len(running))}
            if not running:
                return
            for future, result in self.finished(list(running)):
                yield running.pop(future), result


@contextmanager
def _local_pool(count: int, tasks: Tasks, fresh: bool) -> Iterator[_Pool]:
    if count < 2:
        yield _Pool(1, lambda index: index, lambda indices: [(index, tasks[index]()) for index in indices])
        return
    if fresh and sys.platform == "win32":
        count = min(count, MAX_WINDOWS_PROCESSES)
    forks = not fresh and sys.platform == "linux" and threading.active_count() == 1
    executor: futures.Executor
    if fresh or forks:
        context = multiprocessing.get_context("fork" if forks else "spawn")
        # A fork inherits its tasks, so that neither a researcher's loss nor the bank's arrays need be pickled.
        executor = futures.ProcessPoolExecutor(
            count, context, partial(_start_worker, context.Value("i", 0), count, tasks if forks else {})
        )
    else:  # Forking is not safe here. Threads share the interpreter's lock, and so gain less.
        executor = futures.ThreadPoolExecutor(count)
    try:
        yield _Pool(2 * count, lambda n: executor.submit(partial(_run_inherited, n) if forks else tasks[n]), _finished)
    finally:
        executor.shutdown(cancel_futures=True)


def _finished(running: list[Any]) -> Iterator[tuple[Any, Any]]:
    return ((future, future.result()) for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done)


def _run_inherited(index: int) -> Any:
    return _inherited[index]()


def _start_worker(counter: Any, count: int, tasks: Tasks) -> None:
    """Give a new worker process its number and its tasks, and make it end when its parent does."""
    global worker_slot
    gc.freeze()  # a collection would write to every inherited object, and so copy its parent's heap
    _inherited.update(tasks)
    with counter.get_lock():
        worker_slot = (counter.value, count)
        counter.value += 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # so that these signals end a worker without a traceback

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
    except (TimeoutError, OSError) as error:
        raise AttrbankError("The Dask scheduler has no worker. Start one with `dask worker ADDRESS`.") from error


@contextmanager
def _cluster_pool(client: Any, tasks: Tasks) -> Iterator[_Pool]:
    from distributed import KilledWorker

    def finished(running: list[Any]) -> Iterator[tuple[Any, Any]]:
        done = [future for future in running if future.done()]
        for future in done:
            with suppress(TimeoutError):  # its worker died holding the result, which is being made again
                yield future, future.result(timeout=CLUSTER_TIMEOUT_SECONDS)
        if not done:
            time.sleep(POLL_SECONDS)
            _wait_for_worker(client)

    try:
        yield _Pool(len(tasks), lambda index: client.submit(tasks[index], pure=False), finished)
    except (KilledWorker, futures.CancelledError) as error:
        raise AttrbankError(
            f"The cluster gave up a task: {redacted(str(error))} Finished work is kept; run the command again."
        ) from error
    except (FileNotFoundError, ImportError) as error:
        raise AttrbankError(
            f"A worker failed: {error}. Each worker needs attrbank installed, and the cache at the same path."
        ) from error


def usable_cores() -> int:
    """Return the number of cores that this process may run on, and that any CPU quota lets it keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *map(math.ceil, _cpu_quotas(CGROUPS, OWN_CGROUP))])


@cache
def _cpu_quotas(root: Path, own: Path) -> list[float]:
    """Return the quotas, in cores, of this process's control group and those above it, in either version."""
    groups, quotas = {root, root / "cpu"}, []
    with suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in own.read_text("utf-8").splitlines()):
            if not controllers or "cpu" in controllers.split(","):
                group = Path(controllers, path.lstrip("/"))
                groups |= {root / each for each in (group, *group.parents)}
    for group, names in product(groups, (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):
        with suppress(OSError, ValueError):  # without a quota, the file holds max or -1
            quota, period = (int(word) for name in names for word in (group / name).read_text("utf-8").split())
            if quota > 0:
                quotas.append(quota / period)
    return quotas


def has_nvidia_card() -> bool:
    """Return whether an NVIDIA driver is installed, whether or not torch can use it."""
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


@dataclass(frozen=True)
class Workers:
    count: int  # on a cluster, the most tasks that one of its workers runs at once
    client: Any = None

    def run(self, tasks: Sequence[Callable[[], T]], description: str, unit: str, fresh: bool = False) -> list[T]:
        """Run tasks and return their results in order. `fresh` starts a new interpreter a worker, as torch needs."""
        results: dict[int, T] = {}
        with Progress(description, len(tasks), unit) as bar:
            for _ in range(POOL_RESTARTS + 1):
                left = {index: task for index, task in enumerate(tasks) if index not in results}
                count = min(self.count, len(left))
                try:
                    with _cluster_pool(self.client, left) if self.client else _local_pool(count, left, fresh) as pool:
                        for index, result in pool.results(iter(left)):
                            results[index] = result
                            bar.update()
                    return [results[index] for index in range(len(tasks))]
                except BrokenProcessPool:
                    log.warning("A worker process died. The tasks that were under way will run again.")
        raise AttrbankError(
            "Worker processes keep dying. If memory is short, lower --workers. "
            'A script that runs stage 2 with several workers needs an `if __name__ == "__main__":` guard.'
        )


@contextmanager
def open_workers(count: int | None, address: str | None, default: int) -> Iterator[Workers]:
    """Open `count` local workers (or else `default`), or those of the Dask scheduler at `address`."""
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
