"""Stage 1 under `torchrun`: the first process looks after the cache, and all share each batch."""

import atexit
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from attrbank.core.messages import AttrbankError
from attrbank.execution.progress import under_torchrun
from attrbank.network.device import choose_device
from attrbank.network.network import Network
from attrbank.store.cache import Builder

T = TypeVar("T")

TIMEOUT = timedelta(days=1)  # the first process may be waiting for a lock; torchrun itself notices a death
SETTLING_SECONDS = 0.25


class _Folders(NamedTuple):
    output: Path
    scratch: Path


def run_distributed(
    obtain: Callable[[Builder], T], prepare: Callable[[], object], train: Builder, device_name: str
) -> T:
    """Run `obtain` in the first process. If it comes to training, that calls `prepare`, and then all `train`."""
    backend = "cpu:gloo,cuda:nccl" if own_device(device_name).type == "cuda" else "gloo"
    if not _has_group():  # a script may train several models, and torch cannot reliably start a group twice
        distributed.init_process_group(backend, timeout=TIMEOUT)
    atexit.unregister(_leave_group)  # if this run fails, an orderly exit would wait for the other processes forever

    def lead(output: Path, scratch: Path) -> None:
        prepare()
        _broadcast(_Folders(output.absolute(), scratch.absolute()))
        train(output, scratch)

    try:
        message = _broadcast(obtain(lead) if rank() == 0 else None)
        if isinstance(message, _Folders):
            if not message.scratch.is_dir():
                raise AttrbankError(
                    f"This machine does not see {message.scratch}. Put --cache on a disk that all share."
                )
            train(*message)
            message = _broadcast(None)
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise AttrbankError("Another process of this run has stopped. Its own message says why.") from error
    atexit.register(_leave_group)
    return message


def own_device(name: str) -> torch.device:
    """Return this process's device."""
    if not under_torchrun():
        return choose_device(name)
    if name not in ("auto", "cpu", "cuda"):
        raise AttrbankError("Under torchrun, each process takes its own device. Set run.device to cuda or cpu.")
    kind = "cpu" if name == "auto" and not torch.cuda.is_available() else name
    return choose_device(kind, int(os.environ["LOCAL_RANK"]))


def rank() -> int:
    """Return this process's number, from 0."""
    return distributed.get_rank() if _has_group() else 0


def process_count() -> int:
    """Return the number of processes that train together."""
    return distributed.get_world_size() if _has_group() else 1


def summed(value: Tensor) -> float:
    """Sum a value over all processes."""
    total = value.detach().to("cpu", copy=True)
    if _has_group():
        distributed.all_reduce(total)
    return float(total)


def replicated(network: Network) -> nn.Module:
    """Return the module to call in training, so that gradients are averaged over the processes."""
    if not _has_group():
        return network
    if network.device.type == "cuda":  # torch has no such layer for the CPU
        convert_sync_batchnorm(network)  # torch's own would drop the activations inside timm's batch norms
    return DistributedDataParallel(network, gradient_as_bucket_view=True)


def keeping_gradients(replica: nn.Module) -> AbstractContextManager[Any]:
    """Put off the exchange of gradients, for all but the last part of a batch."""
    return replica.no_sync() if isinstance(replica, DistributedDataParallel) else nullcontext()


def _has_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _leave_group() -> None:
    if _has_group():
        # The pause avoids a deadlock: gloo's threads need the GIL to free the last message, and torch holds the GIL
        # while it waits for them to end.
        time.sleep(SETTLING_SECONDS)
        distributed.destroy_process_group()


def _broadcast(message: Any) -> Any:
    """Return the first process's `message` in every process."""
    box = [message]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]
