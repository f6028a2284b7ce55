"""A student of phrases and 200 labelled crops, beside its teacher and the same network trained on those labels.

usage: python benchmarks/student.py TABLE PHRASES OUT [--images FOLDER] [--cache DIR]

The table needs a split column, whose test labels only score. OUT gets the exports `teacher` and `student`.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np

import attrbank
from attrbank.settings.schema import DistillSettings
from measure import scored_map, timed
from words import Table

LABELLED, STUDENT = 200, DistillSettings()
ON_LABELS_ALONE = {
    "data": {"empty": "unknown", "train_on": "train+val-once"},
    "model": {name: getattr(STUDENT, name) for name in ("backbone", "height", "width")}
    | {"projection": "linear", "feature_dim": 1},
    "stage1": {"optimiser": "adamw", "schedule": "one-cycle", "lr": STUDENT.lr, "weight_decay": 0.05}
    | {"epochs": 50, "batch_size": STUDENT.batch_size, "pad": 4, "first_bias": "prior"},
    "stage2": {"passes": 0},
}


def show(title, answer, head):
    test, shifted = (answer["metrics"][name]["test"] for name in (head, "prior_shift"))
    print(
        f"{title}: mAP {scored_map(answer, head=head):.2f}; mA {test['mA']:.2f} at F1 {test['F1']:.2f}; "
        f"prior shift {shifted['mA']:.2f} at {shifted['F1']:.2f}",
        flush=True,
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", type=Path)
parser.add_argument("phrases")
parser.add_argument("out", type=Path)
parser.add_argument("--images", action="append", default=[])
parser.add_argument("--cache", default="cache")
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
table, cache = Table(arguments.table, arguments.out), {"cache": arguments.cache}
data = cache | {"data": arguments.table.parent}
labelled, test = np.random.default_rng(0).permutation(table.train)[:LABELLED], np.flatnonzero(table.split == "test")
few = table.write("few.csv", table.known(np.concatenate([labelled, test])))

teacher = attrbank.run_all(dataset=few, config=arguments.phrases, settings={"data.empty": "unknown"}, **data)
show("teacher", teacher, "refit")
seconds, student = timed(lambda: attrbank.run_distill(from_key=teacher["key"], images=arguments.images, **cache))
show(f"student of {student['images']}, in {seconds / 60:.1f} minutes", student, "student")

for name, answer, int8 in (("student", student, True), ("teacher", teacher, False)):
    attrbank.export_model(arguments.out / name, from_key=answer["key"], onnx=True, int8=int8, overwrite=True, **cache)
found = attrbank.evaluate(arguments.out / "student", dataset=arguments.table, split="test", resamples=0, **cache)
least = np.minimum(table.labels[test].sum(axis=0), (1 - table.labels[test]).sum(axis=0))
precision = fmean(
    found["attributes"][name]["AP"] for name, count in zip(table.attributes, least, strict=True) if count >= 5
)
megabytes = sum(path.stat().st_size for path in (arguments.out / "student").iterdir()) / 1e6
print(f"its int8 folder of {megabytes:.2f} MB: mAP {precision:.2f};", found["metrics"]["student"]["test"], flush=True)

rows = np.concatenate([labelled, test])
lines = few.read_text("utf-8").splitlines()
(alone := arguments.out / "labelled.csv").write_text("\n".join([lines[0], *(lines[row + 1] for row in rows)]), "utf-8")
show("the same network on the labels", attrbank.run_all(dataset=alone, settings=ON_LABELS_ALONE, **data), "stage1")
