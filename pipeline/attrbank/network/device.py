"""Choosing the device and the precision, and making a network fast on them."""

import copy
import gc
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from msgspec.structs import replace as with_fields
from torch._dynamo.exc import TorchDynamoException

from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.execution import workers
from attrbank.execution.workers import has_nvidia_card
from attrbank.network.joined import JoinedNetwork
from attrbank.network.tower import Tower
from attrbank.settings.schema import RunSettings
from attrbank.settings.values import checked
from attrbank.store.cache import locked
from attrbank.store.files import replacing

N = TypeVar("N", bound=Tower | JoinedNetwork)

TIMED_IMAGES, TIMED_ROUNDS = 16, 3
MOST_ERROR = 0.2  # as a share of the features' norm; rounding alone changes them by a few hundredths
LEAST_GAIN = 1.1  # the speed-up for which bfloat16 is worth its lost precision
# Far below torch's 65,536, which would overflow and skip the first steps of every short trajectory.
FIRST_LOSS_SCALE = 1024.0
INSTALL_STEP = (
    "On Linux, PyPI's torch needs a driver for CUDA 13, so update that. On Windows it has no CUDA, so run `pip install "
    "--force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu130`. For a card from before "
    "the RTX 20 series, or a driver for CUDA 12, run that with cu126, which has no kernels for Blackwell (RTX 50)."
)


def settled(run: RunSettings, network: Tower, device: torch.device, training: bool, scratch: Path) -> RunSettings:
    """Return `run` with its precision chosen. The choice is noted in `scratch`, so that a resumed run keeps it."""
    if run.precision != "fastest" or device.type != "cpu":
        return run
    note = scratch / "precision.txt"
    with locked(note):  # under torchrun, the first process to get here chooses for all
        if note.exists():
            log.info(f"Resuming in {note.read_text('utf-8')}, as this run began.")
        else:
            with replacing(note) as temporary:
                temporary.write_text(_fastest_on_cpu(network, training), "utf-8")
        return with_fields(run, precision=checked("run.precision", note.read_text("utf-8")))


def _fastest_on_cpu(network: Tower, training: bool) -> str:
    if not has_bfloat16_kernels():
        log.info("Computing in float32: this CPU has no kernels for bfloat16.")
        return "float32"
    if not is_sound_in_bfloat16(network):
        log.info("Computing in float32: in bfloat16 this CPU gets this network's features wrong.")
        return "float32"
    gain = _step_seconds(network, None, training) / _step_seconds(network, torch.bfloat16, training)
    choice = "bfloat16" if gain >= LEAST_GAIN else "float32"
    log.info(f"Computing in {choice}: in a short timing, bfloat16 ran at {gain:.2f} times float32's rate.")
    return choice


def has_bfloat16_kernels() -> bool:
    """Check for bfloat16 kernels. Without them torch uses loops so slow that even timing them would take minutes."""
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@torch.no_grad()
def is_sound_in_bfloat16(network: Tower) -> bool:
    """Compare the two precisions. With AMX, torch returns garbage from a strided convolution of a very narrow map."""
    pixels = torch.rand(4, network.spec.height, network.spec.width, 3, generator=torch.Generator().manual_seed(0)) * 255
    was_training = network.training
    exact = network.eval().pooled(pixels)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = network.pooled(pixels)
    network.train(was_training)
    return bool((rounded - exact).norm() <= MOST_ERROR * exact.norm())


def _step_seconds(network: Tower, half_type: torch.dtype | None, training: bool) -> float:
    """Time the best of a few steps on a copy, which leaves the weights and the random stream as they were."""
    trial = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)
    trial.half_type = half_type
    if half_type:
        _unfuse_attention(trial.backbone)
    pixels = torch.linspace(0, 255, TIMED_IMAGES * trial.spec.height * trial.spec.width * 3)
    pixels = pixels.reshape(TIMED_IMAGES, trial.spec.height, trial.spec.width, 3)
    seconds = []
    for _ in range(TIMED_ROUNDS):
        start = time.perf_counter()
        with torch.set_grad_enabled(training):
            total = trial.pooled(pixels).sum()
        if total.requires_grad:
            total.backward()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _unfuse_attention(backbone: torch.nn.Module) -> None:
    """Turn off fused attention, which in 16 bits on a CPU is several times slower than plain matrix products."""
    for module in backbone.modules():
        if hasattr(module, "fused_attn"):  # timm's switch
            module.fused_attn = False  # type: ignore[assignment]


def choose_device(name: str, own_gpu: int | None = None) -> torch.device:
    """Return the named device once it has computed something. `own_gpu` is this process's among several."""
    if torch.get_num_threads() > workers.usable_cores() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(workers.usable_cores())  # torch knows of no CPU quota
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
        raise AttrbankError(f"run.device: cannot use {name} ({reason}). {_advice_for(name, error)}") from error
    return device


def _advice_for(name: str, error: Exception) -> str:
    """Return the way out for a device that fails. Another torch helps only if this one does not suit the card."""
    if _is_out_of_memory(error) or "busy or unavailable" in str(error):
        return "Other programs hold this device. Wait for them, name another such as cuda:1, or use cpu."
    is_unsuited = not torch.cuda.is_available() or "no kernel image" in str(error)
    if name.startswith("cuda") and has_nvidia_card() and is_unsuited and not _are_cards_hidden():
        return INSTALL_STEP
    return "Use auto, cpu, cuda, cuda:1 or mps."


def _is_out_of_memory(error: Exception) -> bool:
    """Only torch's own allocator raises OutOfMemoryError. CUDA, its libraries and MPS say so in words."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


def _are_cards_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def worker_device(name: str) -> torch.device:
    """Return this process's device. Local workers share out the GPUs, or the cores."""
    if not workers.worker_slot:
        return choose_device(name)
    number, count = workers.worker_slot
    torch.set_num_threads(max(1, workers.usable_cores() // count))
    return choose_device(name, number % max(torch.cuda.device_count(), 1))


def warn_of_unusable_card() -> None:
    """Warn if the machine has an NVIDIA card that this build of torch cannot use."""
    if has_nvidia_card() and not _are_cards_hidden() and not torch.cuda.is_available():
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
        log.warning(
            f"This machine has an NVIDIA card that torch {torch.__version__}, {build}, cannot use. {INSTALL_STEP}"
        )


def describe_device(device: torch.device, half: torch.dtype | None) -> str:
    """Return a description such as `cuda (NVIDIA L4), in bfloat16`."""
    card = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"{device}{card}, in {precision_name(half)}"


def precision_name(half: torch.dtype | None) -> str:
    """Return the value of run.precision that means this type."""
    return str(half or torch.float32).removeprefix("torch.")


def describe_tower(tower: Tower) -> str:
    """Return where and in which precision a tower runs."""
    return "cpu, in int8" if tower.in_int8 else describe_device(tower.device, tower.half_type)


def log_device(network: Tower) -> None:
    log.info(f"Running on {describe_tower(network)}.")


def half_type(precision: str, device: torch.device) -> torch.dtype | None:
    """Return the type that the backbone computes in, or None for float32."""
    if precision in ("auto", "fastest") and device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return {"bfloat16": torch.bfloat16, "float16": torch.float16}.get(precision)


def accelerated(network: N, device: torch.device, run: RunSettings) -> N:
    """Move a network to the device in place, channels-last, with the precision and compilation of `run`."""
    for tower in network.towers if run.precision == "int8" else ():
        _hand_to_int8(tower)
    # On MPS, older torch fails in the backward pass of a channels-last batch norm.
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    network.to(device, memory_format=layout)  # type: ignore[call-overload]
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True  # input sizes hardly vary
        torch.backends.cudnn.allow_tf32 = False  # by default, cuDNN keeps only 10 of a float32's 23 bits
    is_timed = run.precision == "fastest" and device.type == "cpu"
    for tower in network.towers:
        tower.half_type = half_type(_fastest_on_cpu(tower, training=False) if is_timed else run.precision, device)
        if device.type == "cpu" and tower.half_type:
            _unfuse_attention(tower.backbone)
        if run.compile:
            tower.backbone.forward_features = torch.compile(tower.backbone.forward_features)
    return network


def _hand_to_int8(tower: Tower) -> None:
    """Make a frozen tower compute as the pass in int8 does, which is on the CPU whatever its device."""
    if tower.spec.projection not in ("shared", "queries") or not tower.spec.precision:
        raise AttrbankError(
            f"--precision int8 is for a frozen backbone, and {tower.spec.backbone} is trained here. "
            "Use --precision auto. To predict in int8, export the model with --onnx --int8."
        )
    with needs_extra("--precision int8", "onnx"):
        from attrbank.network.int8_graph import int8_graph
        from attrbank.network.runtime import Int8Tower
    tower.in_int8 = Int8Tower(int8_graph(tower)).pooled_and_patches


def loss_scaler(network: Tower) -> torch.amp.GradScaler:
    """Return a scaler that keeps float16 gradients from vanishing, and does nothing in other precisions."""
    return torch.amp.GradScaler(network.device.type, FIRST_LOSS_SCALE, enabled=network.half_type == torch.float16)


@contextmanager
def device_advice(on_full_memory: str) -> Iterator[None]:
    """Turn torch's out-of-memory and compilation errors into ones that name the way out."""
    try:
        yield
    except TorchDynamoException as error:  # a missing Triton or C++ compiler too
        reason = str(error).strip()[:400]
        raise AttrbankError(f"torch cannot compile this backbone here: {reason}\nSet run.compile=false.") from error
    except RuntimeError as error:
        if _is_out_of_memory(error):
            raise AttrbankError(f"The device ran out of memory. {on_full_memory}") from error
        raise


def release_memory() -> None:
    """Hand back what torch keeps for reuse, so that the next stage's workers can have it."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        gc.collect()
        torch.mps.empty_cache()
