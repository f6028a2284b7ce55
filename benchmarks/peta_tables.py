"""PETA as tables of labels, whole or with wrong labels put in, shared by the benchmarks."""

from pathlib import Path

import numpy as np

from attrbank.core.labels import SPLITS
from attrbank.data.load import load_dataset
from attrbank.settings.schema import DataSettings
from attrbank.store.files import write_csv

FLIPPED_SHARE = 0.05


def read_peta(folder, attributes="benchmark"):
    return load_dataset(DataSettings(format="peta", attributes=attributes), Path(folder).absolute())


def write_table(path, dataset, labels, rows=None):
    """With splits and identities, and with absolute paths so that it may lie anywhere."""
    cells = (
        [dataset.path(row), SPLITS[dataset.split[row]], dataset.identities[row], *labels[row].tolist()]
        for row in (range(len(dataset)) if rows is None else rows)
    )
    write_csv(Path(path), ["image", "split", "identity", *dataset.attributes], cells)
    return path


def flipped_labels(dataset):
    """In train, 5% of each attribute's rarer side flipped, and as many of the other."""
    rng, labels, train = np.random.default_rng(0), dataset.labels.copy(), dataset.indices("train")
    for column in labels.T:
        sides = [train[column[train] == side] for side in (0, 1)]
        count = round(FLIPPED_SHARE * min(map(len, sides)))
        column[np.concatenate([rng.choice(side, count, replace=False) for side in sides])] ^= 1
    return labels
