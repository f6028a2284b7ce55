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
import pytest
import timm
import torch
from safetensors.torch import save_file

import attrbank
from attrbank.heads import words
from helpers import SMALL_STUDENT, SPECIMEN_PIXELS, SPECIMENS, draw_images, reader_of, write_rows
from tiny_hub import SMALL_WORDS, use_hub, write_hub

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


def with_queries(out):
    """A described bank whose head has queries of its own, and an export that joins its model to a fine-tuned one."""
    with pytest.MonkeyPatch.context() as patch:
        use_hub(patch, write_hub(Path()))
        patch.setattr(words, "QUERIES_FROM", 20)
        data = {"data.demo_images": 120, "data.attributes": ["long_hair", "short_sleeves"]}
        small = SMALL_WORDS | data | {"model.height": 32, "model.width": 16}
        options = {"dataset": "demo", "cache": "queries"}
        run = attrbank.run_all(describe="long_hair", settings=small, **options)
    for name, result in {"words-model": run["stage1"], "words-bank": run["stage2"], "words-head": run}.items():
        shutil.copytree(result["path"], out / name)
    attrbank.export_model("words-export", from_key=run["key"], cache="queries")
    frozen = {name: value for name, value in small.items() if name.startswith("data.")} | {
        "model.weights": "backbone.safetensors"
    }
    members = [
        attrbank.run_stage1(
            config="siglip",
            settings=small | {"model.pretrained": False, "stage1.init": run["stage1"]["path"]},
            **options,
        )["key"],
        attrbank.run_stage1(config=out / "settings.toml", settings=frozen, **options)["key"],
    ]
    joined = attrbank.run_all(config="duo", settings=data | {"model.members": members}, **options)
    shutil.copytree(joined["stage2"]["path"], out / "joined-bank")
    attrbank.export_model("joined-export", from_key=joined["key"], cache="queries")
    shutil.copytree("joined-export", out / "joined-export")
    found = {
        name: attrbank.load_model(name, "cpu").predict(SPECIMEN_PIXELS) for name in ("words-export", "joined-export")
    }
    return {name: each.probabilities.tolist() for name, each in found.items()} | {"joined-bank": joined["metrics"]}


def student(out):
    """A student, and its export, which is an int8 graph alone."""
    options = {"dataset": "demo", "config": out / "settings.toml", "cache": "taught"}
    attrbank.run_all(settings={"model.pretrained": False}, **options)
    head = attrbank.run_distill(settings=SMALL_STUDENT | {"distill.steps": 60}, **options)
    shutil.copytree(head["path"], out / "student")
    attrbank.export_model("student-export", from_key=head["key"], cache="taught", onnx=True, int8=True)
    shutil.copytree("student-export", out / "student-export")
    return {"student-export": attrbank.load_model("student-export").predict(SPECIMEN_PIXELS).probabilities.tolist()}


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
        **with_queries(out),
        **student(out),
    }
    (out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as temporary:
        os.chdir(temporary)
        make(target)
