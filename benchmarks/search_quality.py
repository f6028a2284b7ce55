"""Pooling and search on a data set's test split, from a calibrated export.

usage: python benchmarks/search_quality.py EXPORT DATASET DATA_FOLDER

Search follows UPAR's protocol: each distinct label vector is a query, whose hits are the images that have it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import attrbank
from attrbank.data.load import load_dataset
from attrbank.evaluation.metrics import average_precision, metrics
from attrbank.inference.search import Query
from attrbank.resolve.request import Request
from attrbank.store.files import write_csv

LEAST_IMAGES = 3
export, name, folder = sys.argv[1:]
request = Request.parse({"dataset": name, "data": folder})
dataset = load_dataset(request.settings().data, request.root(request.settings()))
test = dataset.take_images(dataset.indices("test"))


def predicted(rows, **options):
    """The records of these test images, and their probabilities and decisions as arrays."""
    with TemporaryDirectory() as scratch:
        table = Path(scratch) / "images.csv"
        write_csv(table, ["image", "identity"], ([test.path(row).resolve(), test.identities[row]] for row in rows))
        records = attrbank.predict_files(export, table, **options)["predictions"]
    arrays = ([list(record[key].values()) for record in records] for key in ("probabilities", "labels"))
    return records, np.array(next(arrays)), np.array(next(arrays), bool)


def show(title, probabilities, decisions, labels):
    figures = metrics(probabilities, labels, decisions)
    print(f"{title:<44}", *(f"{metric} {figures[metric]:.2f}" for metric in ("mA", "F1", "mAP")))


_, probabilities, decisions = predicted(range(len(test)))
show(f"all {len(test):,} test images", probabilities, decisions, test.labels)

_, person, counts = np.unique(test.identities, return_inverse=True, return_counts=True)
rows = np.flatnonzero((counts[person] >= LEAST_IMAGES) & (test.identities >= 0))
people, pooled, pooled_decisions = predicted(rows, by="identity")
place = {int(record["identity"]): index for index, record in enumerate(people)}
own = np.array([place[identity] for identity in test.identities[rows]])
is_unseen = ~np.isin(test.identities[rows], dataset.identities[dataset.split < 2])
for title, kept in ((f"{len(people):,} people", slice(None)), ("unseen people", is_unseen)):
    if len(some := rows[kept]):
        show(f"{len(some):,} images of {title}, single crops", probabilities[some], decisions[some], test.labels[some])
        show("the same, --by identity", pooled[own[kept]], pooled_decisions[own[kept]], test.labels[some])

vectors, vector_of = np.unique(test.labels, axis=0, return_inverse=True)
rankings = {
    "likelihood": lambda vector: Query(dict(zip(test.attributes, vector == 1, strict=True))).log_likelihood(
        probabilities
    ),
    "distance": lambda vector: -np.square(probabilities - vector).sum(axis=1),
}
for title, scores_of in rankings.items():
    figures = []
    for number, vector in enumerate(vectors):
        scores, is_hit = scores_of(vector), vector_of == number
        figures.append((average_precision(scores, is_hit.astype(np.int8)), is_hit[scores.argmax()]))
    precision, first = 100 * np.mean(figures, axis=0)
    print(f"{len(vectors):,} queries, by {title}: mAP {precision:.2f}, rank 1 {first:.2f}")
