"""What an image costs a memory head of generated keys: in cells, and with every key in one.

usage: python benchmarks/large_memory.py
"""

import io

import numpy as np
import onnx
import onnxruntime
import torch

from attrbank.heads.memory import CELL_IMAGES, Memory
from attrbank.network.tracing import traced
from measure import timed

DIM, ATTRIBUTES = 256, 35
rng = np.random.default_rng(0)


def generated(count):
    shapes = {"keys": (count, DIM), "duals": (count, ATTRIBUTES), "axes": (DIM, DIM + 1), "weight": (ATTRIBUTES, DIM)}
    tensors = {name: rng.normal(size=shape) / DIM**0.5 for name, shape in shapes.items()}
    tensors |= {name: np.full(ATTRIBUTES, 0.2) for name in ("rates", "bias", "offset")}
    tensors |= {"sides": rng.random((count, 2 * ATTRIBUTES)), "blend": np.ones(3)}
    tensors["centres"] = tensors["keys"][: count // CELL_IMAGES]
    tensors["cells"] = (tensors["keys"] @ tensors["centres"].T).argmax(axis=1)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


class Head(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        for name, tensor in Memory("pooled", tensors).for_inference().items():
            self.register_buffer(name, torch.tensor(tensor))

    def forward(self, features):
        return Memory("pooled", dict(self.named_buffers())).logits({"pooled": features}, torch)


def milliseconds(tensors, batch_sizes=(1, 64)):
    head, graph = Head(tensors).eval(), io.BytesIO()
    onnx.save(traced(head, torch.zeros(2, DIM), ["logits"], "memory").model_proto, graph)
    session, found = onnxruntime.InferenceSession(graph.getvalue()), {}
    for size in batch_sizes:
        features = rng.normal(size=(size, DIM)).astype(np.float32)
        in_torch, _ = timed(lambda features=features: head(torch.from_numpy(features)), 15)
        in_onnx, _ = timed(lambda features=features: session.run(None, {"images": features}), 15)
        found |= {f"torch at {size}": 1000 * in_torch / size, f"ONNX at {size}": 1000 * in_onnx / size}
    return found


for count, has_cells in ((10_000, False), (100_000, False), (100_000, True)):
    own = {name: tensor for name, tensor in generated(count).items() if has_cells or name not in ("cells", "centres")}
    costs = ", ".join(f"{name} {cost:.2f}" for name, cost in milliseconds(own).items())
    print(f"{count:,} keys in {len(own.get('centres', [0]))} cells, ms an image: {costs}", flush=True)
