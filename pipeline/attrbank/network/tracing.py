"""A torch module as an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

import onnxscript  # noqa: F401 (torch's exporter needs it)
import torch
from torch import Tensor, nn

from attrbank.core.messages import AttrbankError


def traced(module: nn.Module, images: Tensor, outputs: Sequence[str], backbone: str) -> torch.onnx.ONNXProgram:
    """Export a module that takes `images` in batches of any size. The nodes name the modules that they came from."""
    try:
        with quiet("torch.onnx", "onnxscript", "onnx_ir"):
            program = torch.onnx.export(
                module,
                (images,),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        raise AttrbankError(f"torch cannot export {backbone} to ONNX: {str(error)[:600]}") from error
    assert program is not None
    return program


@contextmanager
def quiet(*loggers: str) -> Iterator[None]:
    """Hold back advice that is meant for those who write exporters."""
    levels = {logger: logger.level for logger in map(logging.getLogger, loggers)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    # ONNX Runtime calls `logging.warning`, which would give the root a handler, and so print our messages twice.
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):  # it would spoil --json
            yield
    finally:
        logging.root.removeHandler(placeholder)
        for logger, level in levels.items():
            logger.setLevel(level)
