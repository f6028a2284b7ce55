"""The memory of stage 1 on generated patches, of as many images as PETA has and of ten times as many.

usage: python benchmarks/many_patches.py [FOLDER], which needs 8 GB free
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.bank.features import CHUNK_IMAGES, Features
from attrbank.bank.format import chunk_name
from attrbank.bank.writer import ArrayWriter
from attrbank.data.dataset import Dataset
from attrbank.extraction.features import stored_form
from attrbank.settings.schema import Stage1Settings
from attrbank.store.files import write_json
from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Manifest, Result, write_manifest
from attrbank.training.queries import fit_queries
from measure import timed

PETA_IMAGES, ATTRIBUTES, GRID, DIM = 19_000, 35, (12, 6), 768
SPLITS = [0] * 5 + [1] + [2] * 4


def generated_features(folder, count):
    """Every chunk is a hard link to the first, which spares the disk."""
    rng, writer = np.random.default_rng(0), ArrayWriter(folder)
    chunk = stored_form(np.zeros((CHUNK_IMAGES, 7 * DIM)), rng.standard_normal((CHUNK_IMAGES, 72, DIM), np.float32))
    for name, values in chunk.items():
        writer.rows(name, (count, *values.shape[1:]), values.dtype, None, CHUNK_IMAGES, first=count)
        ArrayWriter(folder / "first").rows(name, values.shape, values.dtype, values.__getitem__, CHUNK_IMAGES)
        source = chunk_name(name, 0, values.ndim)
        for number in range(-(-count // CHUNK_IMAGES)):
            os.link(folder / "first" / source, writer.path(chunk_name(name, number, values.ndim)))
    write_json(
        folder / SPEC, NetworkSpec("generated", 192, 96, [0.5] * 3, [0.5] * 3, 7 * DIM, DIM, "none", [], grid=GRID)
    )
    (folder / WEIGHTS).touch()
    write_manifest(folder, Manifest(kind="features", stage="features", revision=1, key="0"))
    return Features(Result.open(folder), np.arange(count))


def stage1(count, parent):
    with TemporaryDirectory(dir=parent) as temporary:
        folder, labels = Path(temporary), np.random.default_rng(0).integers(2, size=(count, ATTRIBUTES), dtype=np.int8)
        dataset = Dataset(folder, [""] * count, labels, list(map(str, range(ATTRIBUTES))), np.resize(SPLITS, count))
        features = generated_features(folder / "features", count)
        seconds, _ = timed(
            lambda: fit_queries(features, dataset, Stage1Settings(epochs=1, batch_size=32), folder, folder)
        )
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


if __name__ == "__main__":
    for images in (PETA_IMAGES, 10 * PETA_IMAGES):
        with ProcessPoolExecutor(1) as pool:
            seconds, megabytes = pool.submit(stage1, images, next(iter(sys.argv[1:]), None)).result()
        print(
            f"{images:,} images: an epoch, with reading, in {seconds:.0f} s, and a peak of {megabytes:,.0f} MB",
            flush=True,
        )
