"""Predict, from files to CSV, beside the bare timm backbone on tensors in memory, and ONNX Runtime. Start-up aside.

usage: python benchmarks/predict.py EXPORT IMAGE_FOLDER   (an export made with --onnx)
"""

import sys
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import timm
import torch

from attrbank.data.images import open_rgb
from attrbank.inference.bundle import Bundle
from attrbank.inference.model import Runner, open_export, run_settings
from attrbank.inference.predict import Stream
from attrbank.inference.sources import frames_of
from measure import timed

IMAGES, BATCH, ROUNDS = 768, 64, 3

runner = Runner.of(Bundle.of_export(open_export(sys.argv[1])), run_settings("cpu", "auto"))
spec = runner.engine.predictor.network.spec
frames = list(islice(frames_of([Path(sys.argv[2])], None), IMAGES))
pixels = np.stack([runner.bundle.pixels(open_rgb(frame.path)) for frame in frames])
batches = np.split(pixels, range(BATCH, len(pixels), BATCH))
tensors = [runner.engine.predictor.network.normalised(torch.from_numpy(batch)) for batch in batches]
size = {"img_size": (spec.height, spec.width)} if timm.models.get_pretrained_cfg(spec.backbone).fixed_input_size else {}
bare = timm.create_model(spec.backbone, num_classes=0, **size).eval().to(memory_format=torch.channels_last)
bare.load_state_dict(runner.engine.predictor.network.backbone.state_dict())
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = torch.get_num_threads()
runtime = onnxruntime.InferenceSession(str(Path(sys.argv[1]) / "model.onnx"), options)

with TemporaryDirectory() as folder, torch.inference_mode():
    contenders = {
        "bare backbone, tensors in memory": lambda: [bare(tensor) for tensor in tensors],
        "predict, files to CSV": lambda: Stream(runner, BATCH).deliver(frames, Path(folder) / "out.csv"),
        "ONNX Runtime, pixels in memory": lambda: [runtime.run(None, {"images": batch}) for batch in batches],
    }
    rounds = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(ROUNDS)]
rates = {name: len(frames) / median(times[name] for times in rounds) for name in contenders}
for name, rate in rates.items():
    print(f"{name:<34}{rate:6.0f} images/s  {rate / next(iter(rates.values())):.0%}")
for count in (1, BATCH):
    expected = runner.predictions(runner.logits(pixels[:count])[0]).probabilities
    gap = np.abs(runtime.run(None, {"images": pixels[:count]})[0] - expected).max()
    print(f"ONNX Runtime against torch at batch size {count}: {gap:.1e} in probability")
