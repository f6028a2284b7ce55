"""Stage 1 under `torchrun`: the first process looks after the cache, and all share each batch."""

import atexit
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from attrbank.errors import AttrbankError
from attrbank.store.cache import Builder
from attrbank.torchrun import under_torchrun
from attrbank.training.device import choose_device
from attrbank.training.network import Network

PATIENCE = timedelta(days=1)  # the first process may be waiting for a lock; torchrun itself notices a death


def obtain_together(obtain: Callable[[Builder], dict[str, Any]], train: Builder, device_name: str) -> dict[str, Any]:
    """The first process runs `obtain`, and calls on the others if it comes to training. All give its result."""
    device = own_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not _together():  # a script may train several models, and a group does not start twice reliably
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)

    def lead(output: Path, scratch: Path) -> None:
        _from_first((output.absolute(), scratch.absolute()))
        train(output, scratch)

    try:
        if rank() == 0:
            return _from_first(obtain(lead))
        if isinstance(message := _from_first(None), tuple):
            if not message[1].is_dir():
                raise AttrbankError(f"This machine does not see {message[1]}. Put --cache on a disk that all share.")
            train(*message)
            message = _from_first(None)
        return message
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise AttrbankError("Another process of this run has stopped. Its own message says why.") from error


def own_device(name: str) -> torch.device:
    device = choose_device(name)
    if not under_torchrun() or device.type == "cpu":
        return device
    if device.type == "cuda" and device.index is None:
        return choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
    raise AttrbankError("Under torchrun, each process takes its own device. Set run.device to cuda or cpu.")


def rank() -> int:
    return distributed.get_rank() if _together() else 0


def process_count() -> int:
    return distributed.get_world_size() if _together() else 1


def summed(value: Tensor) -> float:
    """The sum over all processes."""
    total = value.detach().to("cpu", copy=True)
    if _together():
        distributed.all_reduce(total)
    return float(total)


def replicated(network: Network) -> nn.Module:
    """What to call in training, so that gradients are averaged over the processes."""
    if not _together():
        return network
    if network.device.type == "cuda":  # torch has no such layer for the CPU
        nn.SyncBatchNorm.convert_sync_batchnorm(network)
    return DistributedDataParallel(network, gradient_as_bucket_view=True)


def keeping_gradients(replica: nn.Module) -> AbstractContextManager[Any]:
    """For all but the last part of a batch, whose gradients need not be exchanged yet."""
    return replica.no_sync() if isinstance(replica, DistributedDataParallel) else nullcontext()


def _together() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _from_first(message: Any) -> Any:
    box = [message]
    distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]
