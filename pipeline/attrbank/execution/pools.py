"""Where tasks run on this machine: in this process, on its threads, or in processes of their own. No port is opened."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

Tasks = dict[int, Callable[[], Any]]

# In a worker process: its number and how many there are, so that each takes its own device or cores.
worker_slot: tuple[int, int] | None = None
_inherited: Tasks = {}


@dataclass(frozen=True)
class Pool:
    width: int  # how many tasks to hand out at once
    submit: Callable[[int], Any]  # from a task's number to its future
    finished: Callable[[list[Any]], Iterable[tuple[Any, Any]]]  # waits for some futures, and gives their results


@contextmanager
def local_pool(count: int, tasks: Tasks, fresh: bool) -> Iterator[Pool]:
    """`fresh` gives each worker a new interpreter, as torch needs."""
    if count < 2:
        yield Pool(1, lambda index: index, lambda indices: [(index, tasks[index]()) for index in indices])
        return
    forks = not fresh and sys.platform == "linux" and threading.active_count() == 1
    executor: Executor
    if fresh or forks:
        context = multiprocessing.get_context("fork" if forks else "spawn")
        # A fork inherits its tasks, so that neither a researcher's loss nor the bank's arrays need be pickled.
        executor = ProcessPoolExecutor(
            count, context, partial(_start_worker, context.Value("i", 0), count, tasks if forks else {})
        )
    else:  # Forking is not safe here. Threads share the interpreter's lock, and so gain less.
        executor = ThreadPoolExecutor(count)
    try:
        yield Pool(
            2 * count,
            lambda index: executor.submit(partial(_run_inherited, index) if forks else tasks[index]),
            _finished,
        )
    finally:
        executor.shutdown(cancel_futures=True)


def _finished(futures: list[Future[Any]]) -> Iterator[tuple[Future[Any], Any]]:
    return ((future, future.result()) for future in wait(futures, return_when=FIRST_COMPLETED).done)


def _run_inherited(index: int) -> Any:
    return _inherited[index]()


def _start_worker(counter: Any, count: int, tasks: Tasks) -> None:
    global worker_slot
    _inherited.update(tasks)
    with counter.get_lock():
        worker_slot = (counter.value, count)
        counter.value += 1
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # either ends it without a traceback

    def leave_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
