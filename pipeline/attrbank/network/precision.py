"""`run.precision=fastest` on a CPU. A flag does not tell: with AVX-512 BF16 but no AMX, bfloat16 may be the slower."""

import copy
import time
from pathlib import Path
from typing import Literal

import torch
from msgspec.structs import replace as with_fields

from attrbank.core.log import log
from attrbank.network.network import Network
from attrbank.settings.schema import RunSettings
from attrbank.settings.values import checked
from attrbank.store.files import replacing
from attrbank.store.locks import locked

TIMED_IMAGES, TIMED_ROUNDS = 16, 3
LEAST_GAIN = 1.1  # below it, the lost precision buys nothing


def settled(run: RunSettings, network: Network, device: torch.device, training: bool, scratch: Path) -> RunSettings:
    """`run` with its precision chosen. The choice is noted in `scratch`, so that a resumed run keeps it."""
    if run.precision != "fastest" or device.type != "cpu":
        return run
    note = scratch / "precision.txt"
    with locked(note):  # under torchrun, the first process to get here chooses for all
        if note.exists():
            log.info(f"Going on in {note.read_text('utf-8')}, as this run began.")
        else:
            with replacing(note) as temporary:
                temporary.write_text(fastest_on_cpu(network, training), "utf-8")
        return with_fields(run, precision=checked("run.precision", note.read_text("utf-8")))


def fastest_on_cpu(network: Network, training: bool) -> Literal["float32", "bfloat16"]:
    if not has_bfloat16_kernels():
        log.info("Computing in float32: this CPU has no kernels for bfloat16.")
        return "float32"
    gain = step_seconds(network, None, training) / step_seconds(network, torch.bfloat16, training)
    choice: Literal["float32", "bfloat16"] = "bfloat16" if gain >= LEAST_GAIN else "float32"
    log.info(f"Computing in {choice}: in a short timing, bfloat16 ran at {gain:.2f} times float32's rate.")
    return choice


def has_bfloat16_kernels() -> bool:
    """Without them torch falls back on plain loops, so slow that even timing them would take minutes."""
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def step_seconds(network: Network, half_type: torch.dtype | None, training: bool) -> float:
    """The best of a few steps on a copy, which leaves the weights and the random stream as they were."""
    trial = copy.deepcopy(network).eval().to(memory_format=torch.channels_last)
    trial.half_type = half_type
    if half_type:
        unfuse_attention(trial.backbone)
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


def unfuse_attention(backbone: torch.nn.Module) -> None:
    """In 16 bits, torch's fused attention for the CPU is several times slower than plain matrix products."""
    for module in backbone.modules():
        if hasattr(module, "fused_attn"):  # timm's switch
            module.fused_attn = False  # type: ignore[assignment]
