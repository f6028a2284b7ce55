"""The ONNX Runtime engine, which runs an export's graph on the CPU and needs no torch."""

from pathlib import Path

import numpy as np

from attrbank.core.messages import log
from attrbank.core.text import is_url
from attrbank.inference.bundle import ONNX, ONNX_DATA, Bundle
from attrbank.network.runtime import open_session, usable_threads

BASELINE, HEAT_MAPS = "baseline_logits", "heat_maps"
# A lane is a thread that runs whole batches. Several keep the cores busier than one batch spread over them all, but
# each needs memory for its own activations.
MOST_LANES = 8


class OnnxEngine:
    name = "onnx"
    on_cpu = True

    def __init__(self, graph: Path | bytes, is_int8: bool, streams: bool) -> None:
        threads = usable_threads()
        self.lanes = min(threads, MOST_LANES) if streams else 1
        self.description = f"ONNX Runtime on the CPU, in {'int8' if is_int8 else 'float32'}"
        # A thread that spins while it waits takes a core from decoding.
        self.session = open_session(graph, threads - self.lanes + 1, not streams, "use the torch engine")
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
