"""What each ingredient of `cpu-best` is worth: one short run of stage 1 each, scored on validation alone.

usage: python benchmarks/recipe.py --data data/peta [--weights FILE] [NAME ...]
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from attrbank.core.labels import UNUSED, positive_rates
from attrbank.data.load import load_dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.evaluation.metrics import metrics
from attrbank.evaluation.scores import Scores, accuracy_at, sliding_curve
from attrbank.network.factory import blank_network, describe_network
from attrbank.resolve.request import Request
from attrbank.store.records import WEIGHTS
from attrbank.training.fit import train_model

HELD_F1 = 74
SHORT = {
    "model.height": 98,
    "model.width": 42,
    "stage1.pad": 3,
    "stage1.epochs": 1,
    "stage1.early_epochs": 0,
    "stage1.early_size": None,
    "stage1.backbone_lr": 2e-5,
    "stage1.layer_decay": 1.0,
    "stage1.frozen_layers": 0,
    "stage1.warp": 0,
    "stage1.jitter": 0,
    "stage1.smoothing": 0,
    "run.precision": "float32",
}
FROZEN = {"stage1.frozen_layers": 5}
# A regulariser can only help once images are seen again, so these runs go over a few of them many times.
FEW_IMAGES = 1280
REPEATED = FROZEN | {
    "model.height": 126,
    "model.width": 56,
    "stage1.pad": 4,
    "stage1.epochs": 13,
    "stage1.backbone_lr": 4e-5,
    "stage1.layer_decay": 0.85,
    "run.precision": "fastest",
}
VARIANTS = {
    "zero-bias": {"stage1.backbone_lr": 5e-5, "stage1.first_bias": "zero"},
    "high-rate": {"stage1.backbone_lr": 5e-5},
    "low-rate": {},
    "layer-decay": {"stage1.backbone_lr": 3e-5, "stage1.layer_decay": 0.8},
    "frozen": FROZEN,
    "token": FROZEN | {"model.pooling": "backbone"},
    "tan": FROZEN | {"stage1.reweight": "tan"},
    "larger": FROZEN | {"model.height": 126, "model.width": 56, "stage1.pad": 4},
    "repeated": REPEATED,
    "warp": REPEATED | {"stage1.warp": 0.15},
    "jitter": REPEATED | {"stage1.jitter": 0.3},
    "smoothing": REPEATED | {"stage1.smoothing": 0.1},
}


def short_run(name, arguments):
    given = SHORT | VARIANTS[name] | {"model.weights": arguments.weights}
    options = {"dataset": "peta", "data": arguments.data, "config": "cpu-best", "cache": arguments.cache}
    request = Request.parse(options | {"settings": given})
    settings = request.settings()
    dataset = load_dataset(settings.data, request.root(settings))
    learnt = with_few_images(dataset) if settings.stage1.epochs > 1 else dataset
    val = dataset.indices("val")
    pixels = torch.from_numpy(np.load(decoded_pixels(dataset, settings, request.cache), mmap_mode="r")[val])
    network = blank_network(describe_network(settings.model, dataset.attributes)).eval()
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        train_model(learnt, settings, request.cache, Path(folder), Path(folder))
        minutes = (time.process_time() - start) / 60
        network.load_state_dict(load_file(Path(folder) / WEIGHTS))
    with torch.no_grad():
        given, mirrored = (torch.cat([network.pooled(b) for b in view.split(64)]) for view in (pixels, pixels.flip(2)))
        views = {"one view": given, "flip average": (given + mirrored) / 2}
        logits = {view: network.logits(network.features(pooled)).numpy() for view, pooled in views.items()}
    return {"run": name, "core minutes": round(minutes, 1)} | {view: figures(dataset, logits[view]) for view in views}


def with_few_images(dataset):
    train, split = dataset.indices("train"), dataset.split.copy()
    split[np.setdiff1d(train, np.random.default_rng(0).choice(train, FEW_IMAGES, replace=False))] = UNUSED
    return replace(dataset, split=split)


def figures(dataset, logits):
    train, val = dataset.indices("train"), dataset.indices("val")
    labels, rates = dataset.labels[val], positive_rates(dataset.labels[train])
    scores = Scores(logits, logits, labels, rates, val, dataset.split[val], np.full(len(rates), -1))
    unseen = ~np.isin(dataset.identities[val], dataset.identities[train])
    found = {
        "mAP": metrics(logits, labels)["mAP"],
        f"mA at F1 {HELD_F1}": accuracy_at(sliding_curve(scores, logits, np.arange(len(val))), HELD_F1),
        "unseen mAP": metrics(logits[unseen], labels[unseen])["mAP"],
    }
    return {name: value and round(value, 2) for name, value in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(VARIANTS), help=", ".join(VARIANTS))
    parser.add_argument("--data", required=True)
    parser.add_argument("--weights")
    parser.add_argument("--cache", default="cache")
    arguments = parser.parse_args()
    for name in arguments.names:
        print(json.dumps(short_run(name, arguments)), flush=True)
