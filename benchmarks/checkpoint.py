"""How long training stands still for a checkpoint of ConvNeXt-tiny and its Adam, beside `torch.save`.

usage: python benchmarks/checkpoint.py
"""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import timm
import torch

from attrbank.training.checkpoint import CheckpointWriter
from measure import timed

network = timm.create_model("convnext_tiny", num_classes=0).to(memory_format=torch.channels_last)
optimiser = torch.optim.Adam(network.parameters())
network(torch.zeros(1, 3, 32, 32)).sum().backward()
optimiser.step()

with TemporaryDirectory(dir=".") as folder:
    stalls, costs = [], []
    for _ in range(5):
        cpu, start, stall = time.process_time(), time.perf_counter(), 0
        with CheckpointWriter(Path(folder, "own")) as writer:
            writer.save(network, optimiser, [])
            stall = time.perf_counter() - start
            while not writer._writing.done():  # the writer holds this thread up too whenever it keeps Python's lock
                stall += max(timed(lambda: time.sleep(0.005))[0] - 0.01, 0)
        stalls.append(stall)
        costs.append(time.process_time() - cpu)
    plain, _ = timed(lambda: torch.save([network.state_dict(), optimiser.state_dict()], Path(folder, "plain")), 5)
print(f"{median(stalls):.2f} s, {median(stalls) / plain:.2f} of torch.save's {plain:.2f}; {median(costs):.2f} CPU s")
