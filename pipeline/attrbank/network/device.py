"""Choosing the device, and making a network fast on it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from msgspec.structs import replace as with_fields
from torch._dynamo.exc import TorchDynamoException

from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.execution.workers import has_nvidia_card
from attrbank.network.network import Network
from attrbank.network.precision import fastest_on_cpu, unfuse_attention
from attrbank.settings.schema import RunSettings

# Far below torch's 65,536, which would overflow and skip the first steps of every short trajectory.
FIRST_LOSS_SCALE = 1024.0
INSTALL_STEP = (
    "PyPI's torch needs a CUDA 13 driver on Linux, and has no CUDA on Windows. Update the driver, or run `pip install "
    "--force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126`."
)


def choose_device(name: str, own_gpu: int | None = None) -> torch.device:
    """`own_gpu` is this process's among several, which must not claim memory on the others' by trying them."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        warn_of_unusable_card()
    try:
        device = torch.device(name)
        if name == "cuda" and own_gpu is not None:
            device = torch.device("cuda", own_gpu)
            torch.cuda.set_device(device)
        (torch.ones(1, device=device) + 1).item()  # a card that this torch has no kernels for still allocates
    except (RuntimeError, AssertionError, AttributeError, NotImplementedError) as error:
        reason = str(error).splitlines()[0]
        advice = (
            INSTALL_STEP if name.startswith("cuda") and has_nvidia_card() else "Use auto, cpu, cuda, cuda:1 or mps."
        )
        raise AttrbankError(f"run.device: cannot use {name} ({reason}). {advice}") from error
    return device


def warn_of_unusable_card() -> None:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if has_nvidia_card() and not is_hidden and not torch.cuda.is_available():
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
        log.warning(
            f"This machine has an NVIDIA card that torch {torch.__version__}, {build}, cannot use. {INSTALL_STEP}"
        )


def describe_device(device: torch.device, half: torch.dtype | None) -> str:
    """Such as `cuda (NVIDIA L4), in bfloat16`."""
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"{device}{card}, in {str(half or torch.float32).removeprefix('torch.')}"


def log_device(network: Network) -> None:
    log.info(f"Running on {describe_device(network.device, network.half_type)}.")


def half_type(precision: str, device: torch.device) -> torch.dtype | None:
    """The type that the backbone computes in, or None for float32."""
    if precision in ("auto", "fastest") and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)


def accelerated(network: Network, device: torch.device, run: RunSettings) -> Network:
    """`network` itself, moved to the device, channels-last, and in the precision and compilation asked for."""
    # On MPS, older torch fails in the backward pass of a channels-last batch norm.
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
    if run.precision == "fastest" and device.type == "cpu":
        run = with_fields(run, precision=fastest_on_cpu(network, training=False))
    network.half_type = half_type(run.precision, device)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # input sizes hardly vary
    if device.type == "cpu" and network.half_type:
        unfuse_attention(network.backbone)
    if run.compile:
        network.backbone.forward_features = torch.compile(network.backbone.forward_features)
    return network


def loss_scaler(network: Network) -> torch.amp.GradScaler:
    """Keeps float16 gradients from vanishing, and does nothing in other precisions."""
    return torch.amp.GradScaler(network.device.type, FIRST_LOSS_SCALE, enabled=network.half_type == torch.float16)


@contextmanager
def device_advice(on_full_memory: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AttrbankError(f"The device ran out of memory. {on_full_memory}") from error
    except TorchDynamoException as error:  # a missing Triton or C++ compiler too
        reason = str(error).strip()[:400]
        raise AttrbankError(f"torch cannot compile this backbone here: {reason}\nSet run.compile=false.") from error
    except RuntimeError as error:
        if "MPS backend out of memory" not in str(error):
            raise
        raise AttrbankError(f"The device ran out of memory. {on_full_memory}") from error


def release_memory() -> None:
    """Hand back what torch keeps for reuse, so that the next stage's workers can have it."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()
