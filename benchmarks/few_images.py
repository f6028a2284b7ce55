"""`quick` beside `cpu` on PETA with fewer training images, each in a cache of its own.

usage: python benchmarks/few_images.py PETA_FOLDER COUNT ... [--weights DINOV2_FILE]

Validation shrinks with train, to the fifth of it that PETA has. The test split stays whole.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from measure import attrbank, timed
from peta_tables import read_peta, write_table

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("counts", nargs="+", type=int)
parser.add_argument("--weights")
arguments = parser.parse_args()
peta, rng = read_peta(arguments.folder), np.random.default_rng(0)
train, val = (rng.permutation(peta.indices(split)) for split in ("train", "val"))
recipes = {"quick": ["--set", f"model.weights={arguments.weights}"] if arguments.weights else [], "cpu": []}

for count in arguments.counts:
    rows = np.sort(np.concatenate([train[:count], val[: count * len(val) // len(train)], peta.indices("test")]))
    for recipe, more in recipes.items():
        with TemporaryDirectory() as folder:
            table = write_table(Path(folder) / "labels.csv", peta, peta.labels, rows)
            command = ["run", "--dataset", table, "--config", recipe, *more, "--cache", Path(folder) / "cache"]
            seconds, answer = timed(lambda command=command: attrbank(*command))
        for head in ("prior_shift", "refit"):
            test, unseen = (answer["metrics"][head][split] for split in ("test", "test_unseen"))
            figures = " ".join(f"{name} {test[name]:.2f}" for name in ("mA", "F1", "mAP"))
            print(f"{count:,} {recipe} {head}: {figures}, unseen mA {unseen['mA']:.2f}, {seconds:.0f} s", flush=True)
