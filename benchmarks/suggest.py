"""Suggested labels against random ones, on PETA's attributes outside the benchmark with rates of 1% to 10%.

usage: python benchmarks/suggest.py PETA_FOLDER BANK

Each attribute starts from 5 positives and 15 others, and is labelled by itself. `extend` sees training labels alone.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import average_precision_score

import attrbank
from attrbank.core.labels import TEST
from attrbank.heads.head import Head
from attrbank.store.result import Result
from attrbank.store.spreadsheet import write_csv
from peta_tables import read_peta

SUGGESTED, ROUND = 200, 20

peta, benchmark = read_peta(sys.argv[1], "all"), read_peta(sys.argv[1]).attributes
train, row_of = peta.indices("train"), {name: row for row, name in enumerate(peta.images)}


def compare(labels, rng, options):
    table = options["cache"] / "labels.csv"

    def written(rows):
        write_csv(table, ["image", "new"], ([peta.images[row], labels[row]] for row in rows))
        return table

    def test_ap(rows):
        scores = Head.read(Result.open(attrbank.run_extend(written(rows), **options)["path"])).scores
        is_test = scores.split == TEST
        return 100 * average_precision_score(labels[scores.images[is_test]], scores.logits[is_test, 0])

    start = [*rng.choice(train[labels[train] == 1], 5, False), *rng.choice(train[labels[train] == 0], 15, False)]
    rest, rows = rng.permutation(np.setdiff1d(train, start)), list(start)
    while len(rows) < SUGGESTED:
        rows += [row_of[name] for name in attrbank.suggest_labels(written(rows), count=ROUND, **options)["images"]]
    return [test_ap(each) for each in (start, [*start, *rest[:180]], [*start, *rest[:980]], rows)]


with TemporaryDirectory() as folder:
    figures = [
        compare(labels, np.random.default_rng(number), {"bank": sys.argv[2], "cache": Path(folder)})
        for number, (name, labels) in enumerate(zip(peta.attributes, peta.labels.T, strict=True))
        if name not in benchmark and 0.01 <= labels.mean() <= 0.1
    ]
print(f"Test mAP over {len(figures)} attributes")
for name, mean in zip(
    ("the first 20", "200 random", "1,000 random", "200 suggested"), np.mean(figures, 0), strict=True
):
    print(f"{name}: {mean:.2f}")
