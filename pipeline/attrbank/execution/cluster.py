"""Tasks on a Dask cluster."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.urls import redacted
from attrbank.execution.pools import Pool, Tasks

CLUSTER_TIMEOUT_SECONDS = 15
POLL_SECONDS = 0.05


@contextmanager
def connected(address: str) -> Iterator[Any]:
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
        yield client


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=CLUSTER_TIMEOUT_SECONDS)
    except (TimeoutError, OSError) as error:
        raise AttrbankError("The Dask scheduler has no worker. Start one with `dask worker ADDRESS`.") from error


@contextmanager
def cluster_pool(client: Any, tasks: Tasks) -> Iterator[Pool]:
    from distributed import KilledWorker

    def finished(futures: list[Any]) -> Iterator[tuple[Any, Any]]:
        done = [future for future in futures if future.done()]
        for future in done:
            with suppress(TimeoutError):  # its worker died holding the result, which is being made again
                yield future, future.result(timeout=CLUSTER_TIMEOUT_SECONDS)
        if not done:
            time.sleep(POLL_SECONDS)
            _wait_for_worker(client)

    try:
        yield Pool(len(tasks), lambda index: client.submit(tasks[index], pure=False), finished)
    except (KilledWorker, CancelledError) as error:
        raise AttrbankError(
            f"The cluster gave up a task: {redacted(str(error))} Finished work is kept; run the command again."
        ) from error
    except (FileNotFoundError, ImportError) as error:
        raise AttrbankError(
            f"A worker failed: {error}. Each worker needs attrbank installed, and the cache at the same path."
        ) from error
