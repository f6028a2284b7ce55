"""Write synthetic specimens of the newest formats into a new folder. Released specimens never change.

usage: PYTHONPATH=tests python tests/specimens/make.py tests/specimens/NUMBER
"""

import json
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from safetensors.torch import save_file

import attrbank
from helpers import SPECIMEN_PIXELS, SPECIMENS, draw_images, reader_of, write_rows

SETTINGS = """\
[data]
demo_images = 120
attributes = ["long_hair", "red_top"]

[model]
backbone = "test_resnet"
height = 32
width = 16
pooling = "stripes"
feature_dim = 8

[stage1]
method = "frozen"

[stage2]
passes = 0

[refit]
head = "memory"
least_labels = 2

[run]
device = "cpu"
"""


def changed(bank, **options):
    """With two images added, two labels flipped and one taken away."""
    reader = reader_of(bank)
    draw_images(Path("new"), ["a.png", "b.png"])
    grown = attrbank.add_to_bank("new", bank=bank, **options)
    rows = [[reader.names[row], 1 - reader.labels[row, 1]] for row in (0, -1)]
    write_rows("fix.csv", ["image", "red_top"], [*rows, [reader.names[1], "unknown"], ["a.png", 1]])
    return attrbank.relabel_bank("fix.csv", bank=grown["path"], **options)


def vote_head(out):
    """Gives what its export predicts. The other head has a kernel, and so the plain vote."""
    shutil.copytree(out / "model", "vote-cache/model")
    head = attrbank.run_refit(bank=out / "bank", settings={"refit.memory": "vote"}, cache="vote-cache")
    shutil.copytree(head["path"], out / "vote-head")
    attrbank.export_model("vote-export", from_key=head["key"], cache="vote-cache", with_memory=True, calibrate=False)
    return attrbank.load_model("vote-export", "cpu").predict(SPECIMEN_PIXELS).probabilities.tolist()


def make(out):
    out.mkdir()
    (out / "settings.toml").write_text(SETTINGS)
    torch.manual_seed(0)
    # Two values a tensor, which git stores in a few kilobytes.
    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    save_file({n: w.sign() * w.abs().mean() if w.ndim == 4 else w for n, w in weights.items()}, "backbone.safetensors")
    settings = {"model.weights": "backbone.safetensors"}
    run = attrbank.run_all(dataset="demo", config=out / "settings.toml", settings=settings)
    results = {"model": run["stage1"], "bank": changed(run["stage2"]["path"])}
    results["head"] = attrbank.run_refit(bank=results["bank"]["path"])
    head = results["head"]["key"]
    results["export"] = attrbank.export_model("export", operating_point="best-F1", with_memory=True, from_key=head)
    shutil.copytree(SPECIMENS / "1/model", "cache/first-model")
    results["fine-tuned-bank"] = changed(SPECIMENS / "1/bank")
    both = settings | {"data.train_on": "train+val"}
    results["two-round-bank"] = attrbank.run_all(
        dataset="demo", config=out / "settings.toml", settings=both, cache="rounds"
    )["stage2"]
    for name, result in results.items():
        shutil.copytree(result["path"], out / name)
    shutil.copytree(next(Path("cache/features").glob("[!.]*")), out / "features")
    attrbank.name_result(head, "chosen")
    shutil.copytree("cache/.names", out / ".names")
    predictions = attrbank.load_model("export", "cpu").predict(SPECIMEN_PIXELS)
    figures = {
        "head": results["head"]["metrics"],
        "fine-tuned-bank": attrbank.run_refit(bank=out / "fine-tuned-bank")["metrics"],
        "two-round-bank": attrbank.run_refit(bank=out / "two-round-bank")["metrics"],
        "positive sum": float(attrbank.open_bank(out / "bank").features("red_top", "positive").sum(dtype=np.float64)),
        "probabilities": predictions.probabilities.tolist(),
        "decisions": predictions.decisions.tolist(),
        "vote-head": vote_head(out),
    }
    (out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as temporary:
        os.chdir(temporary)
        make(target)
