"""Running graphs in ONNX Runtime on the CPU, without torch: any graph, and a frozen tower's in int8."""

import os
from pathlib import Path

import numpy as np
import onnxruntime

from attrbank.core.messages import AttrbankError
from attrbank.execution import workers
from attrbank.execution.workers import threaded_map, usable_cores

# The switch in core/telemetry.py misses older Windows builds, and programs that import onnxruntime before attrbank.
onnxruntime.disable_telemetry_events()


def open_session(graph: Path | bytes, threads: int, spins: bool, way_out: str) -> onnxruntime.InferenceSession:
    """Load a graph. `threads` includes the calling one, and with `spins` the others stay busy while they wait."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no other common base
        raise AttrbankError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load this model's graph: {str(error)[:600]}\n"
            f"Upgrade onnxruntime, or {way_out}."
        ) from error


def usable_threads() -> int:
    """Count the threads to use. Users and job schedulers set OMP_NUM_THREADS, which ONNX Runtime itself ignores."""
    cores = usable_cores() // (workers.worker_slot[1] if workers.worker_slot else 1)
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(limit), cores) if limit.isdecimal() else cores)


class Int8Tower:
    """Runs the graph of network/int8_graph.py. Images go one at a time, so that none depends on its batch."""

    def __init__(self, graph: Path | bytes) -> None:
        self.session = open_session(graph, threads=1, spins=False, way_out="use --precision float32")

    def pooled_and_patches(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pooled features (B, D) and the patches (B, P, channels) of uint8 images (B, H, W, 3)."""
        threads = usable_threads() if len(pixels) > 1 else 0
        outputs = threaded_map(lambda image: self.session.run(None, {"pixels": image}), pixels, threads)
        pooled, patches = zip(*outputs, strict=True)
        return np.stack(pooled), np.stack(patches)
