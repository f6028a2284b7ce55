"""The seam for engines, which turn pixels into logits, and which of them runs a bundle."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from attrbank.core.messages import AttrbankError, install_advice, needs_extra
from attrbank.core.text import is_url
from attrbank.execution.workers import has_nvidia_card
from attrbank.inference.bundle import ONNX, ONNX_DATA, Bundle, is_graph_alone
from attrbank.network.precision import torch_has_a_gpu
from attrbank.settings.schema import RunSettings

ENGINES = ("auto", "onnx", "torch")


@dataclass(frozen=True)
class Needs:
    """What a caller asks of an engine."""

    engine: str = "auto"
    baseline: bool = True  # the second array of `logits`, which only `evaluate` uses
    streams: bool = False  # whether many batches follow, so that throughput matters more than latency


class Engine(Protocol):
    """Runs one bundle on batches of pixels."""

    name: str
    description: str
    on_cpu: bool
    lanes: int  # how many threads should call `logits` at once

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads' logits and their natural-rate baseline's for uint8 (images, height, width, 3)."""

    def logits_and_heat_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the heads' logits and (images, attributes, h, w), for a network that has queries."""


def open_engine(bundle: Bundle, run: RunSettings, needs: Needs) -> Engine:
    """Open an engine. `auto` takes the graph wherever it can do what is asked, unless torch has a GPU."""
    if needs.engine not in ENGINES:
        raise AttrbankError(f"The engine cannot be {needs.engine!r}: expected {', '.join(ENGINES)}.")
    is_automatic = needs.engine == run.device == "auto"
    obstacle = "the torch engine was asked for" if needs.engine == "torch" else _obstacle_to_graph(bundle, run)
    if is_graph_alone(bundle.model):
        if obstacle:
            raise AttrbankError(
                f"This export is an int8 graph alone, but {obstacle}. For torch, export it without --int8."
            )
        is_automatic = False
    if needs.engine == "torch" or (is_automatic and torch_has_a_gpu()):
        return _open_torch(bundle, run)
    if not obstacle:
        from attrbank.inference.engines.onnx_engine import OnnxEngine

        engine = OnnxEngine.of_export(bundle, needs.streams)
        if engine.has_baseline or not needs.baseline:
            if is_automatic and has_nvidia_card() and find_spec("torch"):
                from attrbank.network.device import warn_of_unusable_card

                warn_of_unusable_card()
            return engine
        obstacle = "its graph is too old to compute the baselines. Export it again with --onnx"
    if needs.engine == "onnx":
        raise AttrbankError(f"ONNX Runtime cannot run this model: {obstacle}.")
    if not find_spec("torch"):
        raise AttrbankError(f"This model needs torch, which is not installed: {obstacle}. {install_advice('train')}.")
    return _open_torch(bundle, run)


def _obstacle_to_graph(bundle: Bundle, run: RunSettings) -> str | None:
    files = bundle.model.manifest.files
    if ONNX not in files:
        return "it has no graph. `attrbank export --onnx` writes one"
    if not find_spec("onnxruntime"):
        return f"onnxruntime is not installed. {install_advice('predict')}"
    if run.device not in ("auto", "cpu"):
        return f"its graph runs on the CPU, and the device is {run.device}"
    # `fastest` means bfloat16 on some CPUs, which beats a float32 graph but not an int8 one.
    is_fastest = run.precision == "fastest" and (bundle.meta.int8 or not find_spec("torch"))
    graph_precision = "int8" if bundle.meta.int8 else "float32"
    if run.precision not in ("auto", graph_precision) and not is_fastest:
        return f"its graph is in {graph_precision}, and the precision is {run.precision}"
    if run.compile:
        return "run.compile is for torch"
    if ONNX_DATA in files and is_url(bundle.model.location):
        return "a graph with a file of weights beside it must be in a local folder"
    return None


def _open_torch(bundle: Bundle, run: RunSettings) -> Engine:
    with needs_extra("Running a model on images"):
        from attrbank.inference.engines.torch_engine import TorchEngine
    return TorchEngine(bundle, run)
