"""Write synthetic specimens of the newest formats into a new folder. Released specimens never change.

usage: PYTHONPATH=tests python tests/specimens/make.py tests/specimens/NUMBER
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import attrbank
from attrbank.core.labels import TRAIN
from attrbank.heads import words
from helpers import SPECIMEN_PIXELS, SPECIMENS, draw_images, labels_by_image, look_of, read_csv, reader_of, write_rows
from scripted_footage import use_colour_detector, write_footage
from tiny_hub import SPECIMEN_WORDS, use_hub, write_hub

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


def predicted(export):
    return attrbank.load_model(export, "cpu").predict(SPECIMEN_PIXELS)


def labelled(out):
    """A frozen model with its features, a snapshot, a memory head and its export, and a fine-tuned bank's snapshot."""
    (out / "settings.toml").write_text(SETTINGS)
    torch.manual_seed(0)
    # Two values a tensor, which git stores in a few kilobytes.
    weights = timm.create_model("test_resnet", num_classes=0).state_dict()
    save_file({n: w.sign() * w.abs().mean() if w.ndim == 4 else w for n, w in weights.items()}, "backbone.safetensors")
    settings = {"model.weights": "backbone.safetensors"}
    run = attrbank.run_all(dataset="demo", config=out / "settings.toml", settings=settings)
    shutil.copytree(next(Path("cache/features").glob("[!.]*")), out / "features")
    results = {"model": run["stage1"], "bank": changed(run["stage2"]["path"])}
    results["head"] = attrbank.run_refit(bank=results["bank"]["path"])
    head = results["head"]["key"]
    results["export"] = attrbank.export_model("export", operating_point="best-F1", with_memory=True, from_key=head)
    shutil.copytree(SPECIMENS / "1/model", "cache/first-model")
    results["fine-tuned-bank"] = changed(SPECIMENS / "1/bank")
    for name, result in results.items():
        shutil.copytree(result["path"], out / name)
    attrbank.name_result(head, "chosen")
    shutil.copytree("cache/.names", out / ".names")
    predictions = predicted("export")
    return {
        "head": results["head"]["metrics"],
        "fine-tuned-bank": attrbank.run_refit(bank=out / "fine-tuned-bank")["metrics"],
        "positive sum": float(attrbank.open_bank(out / "bank").features("red_top", "positive").sum(dtype=np.float64)),
        "probabilities": predictions.probabilities.tolist(),
        "decisions": predictions.decisions.tolist(),
    }


def answered(out):
    """A project of crops and a video with its answers file, and its bank, head and export of phrases, in int8."""
    project = out / "project"
    for folder, people in (("crops", range(40)), ("day2", range(100, 103))):
        Path(folder).mkdir()
        for person in people:
            look_of(person).save(f"{folder}/{person:03d}.png")
    write_footage("street.mp4", frames=16)
    tracked = attrbank.track_video("street.mp4", "tracks.txt", precision="float32")
    shutil.copytree(Path("cache/tracks", tracked["key"]), out / "tracks")
    attrbank.run_all(dataset="street.mp4", boxes="tracks.txt", describe="hat", settings=SPECIMEN_WORDS)
    attrbank.bank_labels("street.csv", dataset="street.mp4")
    rows = [[row["image"], number % 2] for number, row in enumerate(read_csv("street.csv"))]
    attrbank.relabel_bank(write_rows("on-video.csv", ["image", "hat"], rows), dataset="street.mp4")

    phrases, options = ["hat=a person in a cap", "top::red", "top::blue"], {"dataset": "crops"}
    attrbank.describe_dataset(phrases, settings={"data.exclusive": ["top"]}, **options)
    run = attrbank.run_all(settings=SPECIMEN_WORDS, precision="int8", **options)
    attrbank.add_to_bank("day2", **options)
    blind = attrbank.suggest_labels(measure="hat", count=4, **options)["images"]
    bank = reader_of(run["stage2"]["path"])
    images = [*blind, *bank.names[bank.split == TRAIN], "day2/100.png"]
    rows = [[image, number % 2, ("red", "blue", "", "")[number % 4]] for number, image in enumerate(images)]
    attrbank.relabel_bank(write_rows("first.csv", ["image", "hat", "top"], rows), **options)
    rows = zip(images[-4:-1], ("unknown", "withdrawn", 1), strict=True)
    snapshot = attrbank.relabel_bank(write_rows("second.csv", ["image", "hat"], rows), **options)
    head = attrbank.run_refit(**options)
    export = attrbank.export_model("words-export", **options)
    for name, result in {"model": run["stage1"], "bank": snapshot, "head": head, "export": export}.items():
        shutil.copytree(result["path"], out / f"words-{name}")
    for folder in ("crops", "day2"):
        shutil.copytree(folder, project / folder)
    for file in ("street.mp4", "tracks.txt", "cache.answers.sqlite"):
        shutil.copy(file, project)
    with closing(sqlite3.connect(project / "cache.answers.sqlite", isolation_level=None)) as database:
        database.execute("UPDATE arrivals SET addition = replace(addition, ?, '/project')", [Path.cwd().as_posix()])
        database.execute("VACUUM")  # so that nothing tells where it was made
    return {
        "words-export": predicted("words-export").probabilities.tolist(),
        "labels": {dataset: labels_by_image(dataset) for dataset in ("crops", "street.mp4")},
    }


def make(out):
    out.mkdir()
    figures = labelled(out)
    with pytest.MonkeyPatch.context() as patch:
        use_hub(patch, write_hub(Path.cwd()))
        use_colour_detector(patch, Path.cwd())
        patch.setattr(words, "QUERIES_FROM", 20)
        Path("project").mkdir()
        patch.chdir("project")
        figures |= answered(out)
    (out / "figures.json").write_text(json.dumps(figures, indent=1) + "\n")


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with TemporaryDirectory() as temporary:
        os.chdir(temporary)
        make(target)
