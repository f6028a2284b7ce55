"""What look-alikes leave of the leak: coin-flip labels for 300 of PETA's people, in a flat folder with no identities.

usage: python benchmarks/look_alikes.py PETA [RECIPE ...]

A score above 50 can only come from recognising a person. With no recipe, it times the grouping of 100,000 crops.
"""

import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.data.look_alikes import COLOUR_BINS, appearances, clusters, colour_histogram
from attrbank.store.files import write_csv
from measure import attrbank
from peta_tables import read_peta

PEOPLE, COINS, MOST_CROPS = 300, 40, 10
CROWD, QUICK_WIDTH = 100_000, 2688
peta, rng = read_peta(sys.argv[1]), np.random.default_rng(0)


def coin_flips(folder):
    people, counts = np.unique(peta.identities, return_counts=True)
    rows = []
    for person in rng.choice(people[counts > 1], PEOPLE, replace=False):
        coins = rng.integers(2, size=COINS).tolist()
        for row in np.flatnonzero(peta.identities == person)[:MOST_CROPS]:
            (folder / peta.path(row).name).symlink_to(peta.path(row))
            rows.append([peta.path(row).name, *coins])
    write_csv(folder / "labels.csv", ["image", *(f"coin{number}" for number in range(COINS))], rows)
    return folder / "labels.csv"


def time_grouping():
    """The features are synthetic, and as wide as those of `quick`. The colours are PETA's, repeated."""
    images = [peta.image(row) for row in range(1000)]
    start = time.process_time()
    some = np.array(list(map(colour_histogram, images)))
    measuring = (time.process_time() - start) * CROWD / len(images)
    colours = some[rng.integers(len(some), size=CROWD)] + rng.integers(3, size=(CROWD, COLOUR_BINS), dtype=np.uint8)
    features = rng.standard_normal((5000, QUICK_WIDTH)).astype(np.float16)
    start = time.process_time()
    count = clusters(appearances(colours, lambda rows: features[rows % len(features)])).max() + 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{count:,} clusters in {time.process_time() - start:.1f} core-seconds and {peak:.2f} GB")
    print(f"The colours of so many take a further {measuring:.1f} core-seconds")


with TemporaryDirectory() as temporary:
    table = coin_flips(Path(temporary))
    for recipe in sys.argv[2:]:
        for protocol in ("auto", "published") if recipe == "quick" else ("auto",):  # the second draws image by image
            options = ["--config", recipe, "--set", f"data.protocol={protocol}", "--no-answers"]
            metrics = attrbank("run", "--dataset", table, *options, "--cache", Path(temporary, "cache"))["metrics"]
            figures = {head: [round(metrics[head]["test"][name], 1) for name in ("mA", "F1")] for head in metrics}
            print(f"{recipe}, data.protocol={protocol}: mA and F1", figures, flush=True)
    if not sys.argv[2:]:
        time_grouping()
