"""The ONNX Runtime engine, which runs an export's graph on the CPU and needs no torch."""

import os
from pathlib import Path

import numpy as np
import onnxruntime

from attrbank.core.messages import AttrbankError, log
from attrbank.core.text import is_url
from attrbank.execution.workers import usable_cores
from attrbank.inference.bundle import ONNX, ONNX_DATA, Bundle

BASELINE, HEAT_MAPS = "baseline_logits", "heat_maps"
# A lane is a thread that runs whole batches. Several keep the cores busier than one batch spread over them all, but
# each needs memory for its own activations.
MOST_LANES = 8


# The switch in core/telemetry.py misses older Windows builds, and programs that import onnxruntime before attrbank.
onnxruntime.disable_telemetry_events()


class OnnxEngine:
    name = "onnx"
    on_cpu = True

    def __init__(self, graph: Path | bytes, is_int8: bool, streams: bool) -> None:
        threads = _threads()
        self.lanes = min(threads, MOST_LANES) if streams else 1
        self.description = f"ONNX Runtime on the CPU, in {'int8' if is_int8 else 'float32'}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads - self.lanes + 1  # the calling thread is one of them
        options.log_severity_level = 3
        if streams:  # a thread that spins while it waits takes a core from decoding
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors have no other common base
            raise AttrbankError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load this model's graph: {str(error)[:600]}\n"
                "Upgrade onnxruntime, or use the torch engine."
            ) from error
        self.has_baseline = BASELINE in {output.name for output in self.session.get_outputs()}

    @classmethod
    def of_export(cls, bundle: Bundle, streams: bool) -> "OnnxEngine":
        """Load an export's graph, after checking its files' digests."""
        export = bundle.model
        if ONNX_DATA in export.manifest.files:
            export.checked_path(ONNX_DATA)
        if bundle.meta.int8:
            log.info("Running the int8 graph, whose answers differ a little from those in float32.")
        graph = export.read(ONNX) if is_url(export.location) else export.checked_path(ONNX)
        return cls(graph, bundle.meta.int8, streams)

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the graph. The baseline is NaN from a graph of the first release, which has none."""
        outputs = self.session.run(["logits", BASELINE] if self.has_baseline else ["logits"], {"images": pixels})
        return outputs[0], outputs[1] if self.has_baseline else np.full_like(outputs[0], np.nan)

    def logits_and_heat_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, heat_maps = self.session.run(["logits", HEAT_MAPS], {"images": pixels})
        return logits, heat_maps


def _threads() -> int:
    """Count the threads to use. Users and job schedulers set OMP_NUM_THREADS, which ONNX Runtime itself ignores."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit), usable_cores())) if limit.isdecimal() else usable_cores()
