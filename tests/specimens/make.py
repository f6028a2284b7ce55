"""Write the synthetic specimens of the current formats into a new folder. Released specimens never change.

usage: PYTHONPATH=tests python tests/specimens/make.py tests/specimens/NUMBER
"""

import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import timm
import torch
from safetensors.torch import save_file

import attrbank
from attrbank.training import fit
from helpers import SPECIMEN_PIXELS

SETTINGS = """\
[data]
demo_images = 120
attributes = ["long_hair", "red_top"]

[model]
backbone = "test_resnet"
height = 32
width = 16
feature_dim = 8

[stage1]
epochs = 2
batch_size = 8
lr = 0.01
pad = 1
frozen_layers = 5

[stage2]
passes = 1
steps = 3
batch_size = 8
windows = "stripes"
stripes = 2
window_layer = -3
window_pca = 4

[run]
device = "cpu"
"""


def make(out):
    out.mkdir()
    (out / "settings.toml").write_text(SETTINGS)
    torch.manual_seed(0)
    # A frozen backbone with two values a tensor, which git stores in a few kilobytes.
    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    save_file({n: w.sign() * w.abs().mean() if w.ndim == 4 else w for n, w in weights.items()}, "backbone.safetensors")
    options = {
        "dataset": "demo",
        "config": out / "settings.toml",
        "settings": {"model.weights": "backbone.safetensors"},
    }
    save = fit.save_checkpoint

    def keeping_the_first(path, network, optimiser, history):
        save(path, network, optimiser, history)
        if len(history) == 1:
            shutil.copy(path, out)

    with patch.object(fit, "save_checkpoint", keeping_the_first):
        run = attrbank.run_all(**options)
    results = {"model": run["stage1"], "bank": run["stage2"], "head": run["refit"]}
    results["window-head"] = attrbank.run_decorrelate(**options)
    results["sweep"] = attrbank.run_sweep({"refit.seed": [0]}, **options)
    results["export"] = attrbank.export_model("export", operating_point="best-F1", calibrate=True, **options)
    for name, result in results.items():
        shutil.copytree(result["path"], out / name)
    predictions = attrbank.load_model("export", "cpu").predict(SPECIMEN_PIXELS)
    figures = {name: results[name]["metrics"] for name in ("head", "window-head")} | {
        "positive sum": float(attrbank.open_bank(out / "bank").features("red_top", "positive").sum(dtype=np.float64)),
        "probabilities": predictions.probabilities.tolist(),
        "decisions": predictions.decisions.tolist(),
    }
    (out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as temporary:
        os.chdir(temporary)
        make(target)
