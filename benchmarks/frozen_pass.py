"""`siglip`'s frozen pass beside the bare float32 tower, what follows it, and what its precision costs.

usage: python benchmarks/frozen_pass.py TABLE
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import timm
import torch
from onnxruntime.quantization import quantize_dynamic

import attrbank
from attrbank.data.images import resized
from attrbank.data.load import load_dataset
from attrbank.network.factory import load_tower
from attrbank.network.tracing import quiet, traced
from attrbank.resolve.resolver import parse_request
from attrbank.workflow.features import features_for_stage1
from attrbank.workflow.methods.method import Job
from measure import scored_map, timed

BARE_IMAGES, BATCH = 256, 32


def pixels_of(dataset, rows, spec):
    return np.stack([resized(dataset.image(row), spec.height, spec.width) for row in rows])


@torch.inference_mode()
def bare_rate(dataset, spec):
    model = timm.create_model(spec.backbone, num_classes=0, img_size=(spec.height, spec.width)).eval()
    start = time.perf_counter()
    for rows in np.arange(BARE_IMAGES).reshape(-1, BATCH):
        model(torch.from_numpy(pixels_of(dataset, rows, spec)).permute(0, 3, 1, 2) / 127.5 - 1)
    return BARE_IMAGES / (time.perf_counter() - start)


def int8_trial(dataset, features, folder):
    """The rate of ONNX Runtime's dynamic int8, and how far it moves the embeddings, as a share of their spread."""
    tower = load_tower(features.result).requires_grad_(False)
    images = tower.normalised(torch.from_numpy(pixels_of(dataset, range(BATCH), tower.spec))).contiguous()
    traced(tower.backbone, images[:2], ["embedding"], "the tower").save(folder / "float32.onnx")
    with quiet(""):
        options = {"op_types_to_quantize": ["MatMul"], "per_channel": True}
        quantize_dynamic(
            folder / "float32.onnx", folder / "int8.onnx", **options, extra_options={"DefaultTensorType": 1}
        )
    session = onnxruntime.InferenceSession(folder / "int8.onnx")
    seconds, (found,) = timed(lambda: session.run(None, {"images": images.numpy()}), 3)
    return BATCH / seconds, moved(found, tower.backbone(images).numpy())


def moved(found, exact):
    return float(np.sqrt(np.mean(np.square(found - exact, dtype=np.float64) / exact.var(axis=0, dtype=np.float64))))


def main(table, folder):
    embeddings = {}
    for precision in ("fastest", "float32"):
        options = {
            "dataset": table,
            "config": "siglip",
            "cache": folder / precision,
            "settings": {"run.precision": precision},
        }
        request = parse_request(options)
        job = Job(request, request.settings(), load_dataset(request.settings().data, request.root(request.settings())))
        passing, features = timed(lambda job=job: features_for_stage1(job, keeps_patches=True))
        rest, answer = timed(lambda options=options: attrbank.run_all(**options))
        rate, bare = len(job.dataset) / passing, bare_rate(job.dataset, features.spec)
        embeddings[precision] = features.mapped_pooled(folder / f"{precision}.npy")[:, : features.spec.feature_dim]
        print(
            f"{precision} ({features.spec.precision}): {rate:.1f} images a second, {rate / bare:.2f} × the bare "
            f"tower's {bare:.1f}. The rest takes {rest:.1f} s, {rest / passing:.3f} of the pass. "
            f"Test mAP {scored_map(answer):.2f}",
            flush=True,
        )
        if features.spec.precision == "float32":
            break
    if len(embeddings) > 1:
        print(f"The fastest precision moves the embeddings by {moved(*embeddings.values()):.1%}.", flush=True)
    rate, error = int8_trial(job.dataset, features, folder)
    print(f"int8 in ONNX Runtime, without decoding: {rate / bare:.2f} × the bare tower, and moves them by {error:.1%}.")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(sys.argv[1], Path(temporary))
