"""Predict, from files to CSV, on each engine, beside the limit: bare decoding and then bare ONNX Runtime.

usage: python benchmarks/predict.py EXPORT INT8_EXPORT IMAGE_FOLDER [IMAGES]   (made with --onnx, and --onnx --int8)

Start-up is left out. The contenders take turns, and each is given its median round.
"""

import sys
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from PIL import Image

from attrbank.data.paths import images_under
from attrbank.data.sources.inputs import open_inputs
from attrbank.execution.workers import usable_cores
from attrbank.inference.bundle import ONNX, Bundle
from attrbank.inference.engines.choose import Needs
from attrbank.inference.predict import BATCH_SIZE, Runner, Stream, load_model, open_export, run_settings
from attrbank.inference.records import Layout
from attrbank.settings.schema import DataSettings
from measure import timed

ROUNDS = 3
float32, int8, folder = map(Path, sys.argv[1:4])
paths = list(islice(images_under(folder), int(sys.argv[4]) if sys.argv[4:] else 1024))


def predicting(export, engine, out):
    runner = Runner.of(Bundle.of_export(open_export(export)), run_settings("cpu", "auto"), Needs(engine, streams=True))

    def work(some):
        inputs = open_inputs(some, None, DataSettings())
        layout = Layout(runner, inputs, is_pooled=False)
        layout.write(out, layout.of_crops(Stream(runner, BATCH_SIZE).batches(inputs.frames)))

    return work


def bare(export):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    session = onnxruntime.InferenceSession(export / ONNX, options)
    _, height, width, _ = session.get_inputs()[0].shape

    def work(some):
        pixels = np.stack([Image.open(path).convert("RGB").resize((width, height), Image.BILINEAR) for path in some])
        for start in range(0, len(pixels), BATCH_SIZE):
            session.run(["logits"], {"images": pixels[start : start + BATCH_SIZE]})

    return work


def milliseconds_for_one(export, engine):
    model = load_model(export, "cpu", engine=engine)
    model.predict(paths[0])
    return 1000 * timed(lambda: model.predict(paths[0]), repeats=30)[0]


ways = {"torch, float32": (float32, "torch"), "ONNX, float32": (float32, "onnx"), "ONNX, int8": (int8, "onnx")}
with TemporaryDirectory() as scratch:
    contenders = {name: predicting(*way, Path(scratch) / "out.csv") for name, way in ways.items()}
    contenders |= {f"limit of {name}": bare(export) for name, (export, engine) in ways.items() if engine == "onnx"}
    for work in contenders.values():
        work(paths[: 2 * BATCH_SIZE])
    rounds = [
        {name: timed(lambda work=work: work(paths))[0] for name, work in contenders.items()} for _ in range(ROUNDS)
    ]
rates = {name: len(paths) / median(times[name] for times in rounds) for name in contenders}

cpuinfo = Path("/proc/cpuinfo")
print(f"{usable_cores()} cores; VNNI: {'vnni' in cpuinfo.read_text() if cpuinfo.exists() else 'unknown'}")
for name, (export, engine) in ways.items():
    files = [ONNX] if engine == "onnx" else ["model.safetensors", "heads.safetensors"]
    megabytes = sum((export / file).stat().st_size for file in files) / 1e6
    share = f"{rates[name] / rates[f'limit of {name}']:.0%} of the limit" if engine == "onnx" else ""
    print(
        f"{name:<16}{rates[name]:6.0f} images/s {rates[name] / rates['torch, float32']:5.2f} × torch  {share:<18}"
        f"one image {milliseconds_for_one(export, engine):5.1f} ms  {megabytes:4.0f} MB"
    )
