"""What regions add to phrases of colours, with no labels, on one crop of each of 3,000 of PETA's people.

usage: python benchmarks/colours.py PETA PHRASES [CACHE]

The peer is a phrase's cosine with the whole crop's embedding. The labels are used only to score.
"""

import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import attrbank
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import LEAST_TO_SCORE, SPLITS, label_counts
from attrbank.evaluation.metrics import attribute_metrics
from attrbank.heads.classifiers.words import cosines
from attrbank.heads.head import Head
from attrbank.store.files import write_csv
from attrbank.store.result import Result
from peta_tables import read_peta

PEOPLE = 3000
peta, phrases = read_peta(sys.argv[1], "all"), Path(sys.argv[2])
names = list(tomllib.loads(phrases.read_text("utf-8"))["data"]["phrases"])
first_crops = np.unique(peta.identities, return_index=True)[1]
rows = {str(peta.path(row)): row for row in np.random.default_rng(0).choice(first_crops, PEOPLE, replace=False)}

with TemporaryDirectory() as temporary:
    table, cache = Path(temporary, "crops.csv"), next(iter(sys.argv[3:]), Path(temporary, "cache"))
    write_csv(table, ["image", "split"], ([path, SPLITS[peta.split[row]]] for path, row in rows.items()))
    answer = attrbank.run_all(dataset=table, config=phrases, cache=cache, no_answers=True)
    bank, scores = BankReader(Result.open(answer["stage2"]["path"])), Head.read(Result.open(answer["path"])).scores
    images = scores.images[scores.splits()["test"]]
    whole = cosines(image_features(bank, "pooled", images), bank.phrase_vectors)
    labels = peta.labels[np.ix_([rows[name] for name in bank.names[images]], list(map(peta.attributes.index, names)))]
    is_scored = label_counts(labels).min(axis=1) >= LEAST_TO_SCORE
    for title, logits in (("regions", scores.logits[scores.splits()["test"]]), ("the whole crop", whole)):
        precision = attribute_metrics(logits, labels, logits > 0)["AP"][is_scored].mean()
        print(f"{title}: mAP {precision:.2f}, over {is_scored.sum()} attributes and {len(images):,} test crops")
