"""Streams of work: cutting them into batches, and reading ahead on threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from attrbank.core.errors import AttrbankError

T = TypeVar("T")
R = TypeVar("R")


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
