"""Suggested labels against random ones, on PETA's attributes outside the benchmark with rates of 1% to 10%.

usage: python benchmarks/suggest.py PETA_FOLDER BANK

Each attribute starts from 5 positives and 15 others, and is labelled by itself. The fits see training labels alone.
It calls what `suggest` and `extend` call, so that the bank is read once.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from sklearn.metrics import average_precision_score

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST, UNKNOWN
from attrbank.curation.suggest import suggest_images
from attrbank.heads.embedding import Embedding
from attrbank.heads.extend import NewLabels, fit_new_attributes
from attrbank.settings.schema import RefitSettings
from attrbank.store.result import Result
from peta_tables import read_peta

SUGGESTED, ROUND = 200, 20

peta, bank = read_peta(sys.argv[1], "all"), BankReader(Result.open(sys.argv[2], "bank"))
if bank.names.tolist() != peta.images:
    raise SystemExit("The bank is not one of PETA's partition 0.")
train, embedding = peta.indices("train"), Embedding.of(bank, "This")
embedding = replace(embedding, pooled=SimpleNamespace(take=embedding.pooled.read().astype(np.float32).__getitem__))


def compare(labels, rng):
    def given(rows):
        known = np.full((len(labels), 1), UNKNOWN, np.int8)
        known[rows, 0] = labels[rows]
        return NewLabels(["new"], {}, [], known)

    def test_ap(rows):
        scores = fit_new_attributes(bank, given(rows), RefitSettings()).scores
        is_test = scores.split == TEST
        return 100 * average_precision_score(labels[scores.images[is_test]], scores.logits[is_test, 0])

    start = [*rng.choice(train[labels[train] == 1], 5, False), *rng.choice(train[labels[train] == 0], 15, False)]
    rest, rows = rng.permutation(np.setdiff1d(train, start)), list(start)
    while len(rows) < SUGGESTED:
        rows += suggest_images(bank, embedding, given(rows), ROUND).images.tolist()
    return [test_ap(each) for each in ([*start, *rest[:180]], [*start, *rest[:980]], rows)]


figures = [
    compare(labels, np.random.default_rng(number))
    for number, (name, labels) in enumerate(zip(peta.attributes, peta.labels.T, strict=True))
    if name not in bank.meta.attributes and 0.01 <= labels.mean() <= 0.1
]
print(f"Test mAP over {len(figures)} attributes")
for name, mean in zip(("200 random", "1,000 random", "200 suggested"), np.mean(figures, 0), strict=True):
    print(f"{name}: {mean:.2f}")
