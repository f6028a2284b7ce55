"""The precision of a frozen backbone or a detector, chosen by what the machine has. A CPU is asked without torch."""

import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from attrbank.core.messages import needs_extra
from attrbank.execution.workers import has_nvidia_card
from attrbank.settings.schema import FLOAT_PRECISIONS, PRECISIONS, ModelSettings, RunSettings, Settings

SOUND_IN_INT8 = ("vit_base_patch16_siglip_224.v2_webli",)  # as measured with their own pretrained weights
BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}  # other CPUs emulate it, which is slower than float32


def frozen_precision(settings: Settings) -> str:
    """Return which of `PRECISIONS` run.precision means on this machine."""
    run = settings.run
    if run.precision in PRECISIONS:
        return run.precision
    if on_gpu := _gpu_precision(run.device):
        return on_gpu
    if suits_int8(settings.model) and not settings.stage1.init and has_int8_libraries():
        return "int8"
    return "bfloat16" if run.precision == "fastest" and BFLOAT16_FLAGS & cpu_flags() else "float32"


def detector_precision(run: RunSettings, is_sound_in_int8: bool) -> str:
    """Return which of `PRECISIONS` a detector runs in: the float that is named, or this machine's fastest."""
    if run.precision in FLOAT_PRECISIONS:
        return run.precision
    if on_gpu := _gpu_precision(run.device):
        return on_gpu
    if is_sound_in_int8 and has_int8_libraries():
        return "int8"
    return "bfloat16" if BFLOAT16_FLAGS & cpu_flags() else "float32"


def _gpu_precision(device: str) -> str | None:
    """Return the usual precision of the GPU that run.device means, or None if it means the CPU."""
    if not (torch_has_a_gpu() if device == "auto" else not device.startswith("cpu")):
        return None
    with needs_extra(f"run.device={device}"):
        from attrbank.network.device import choose_device, half_type, precision_name
    return precision_name(half_type("auto", choose_device(device)))


def suits_int8(model: ModelSettings) -> bool:
    """Return whether a CPU runs this backbone in int8 by default."""
    return model.backbone in SOUND_IN_INT8 and model.pretrained and not model.weights


def has_int8_libraries() -> bool:
    return bool(find_spec("onnxruntime") and find_spec("onnx"))


@cache
def cpu_flags() -> set[str]:
    """Return the CPU's instruction sets among other words, as Linux lists them. Other systems give none."""
    with suppress(OSError):
        return set(Path("/proc/cpuinfo").read_text("utf-8").split())
    return set()


def torch_has_a_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only on a machine that shows signs of a GPU."""
    if not (sys.platform == "darwin" or has_nvidia_card() or Path("/dev/kfd").exists()) or not find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available() or torch.backends.mps.is_available()
