"""How `data check` grows with the rows of a generated table of 26 attributes. Its images do not exist.

usage: python benchmarks/data_check.py
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.store.spreadsheet import write_csv
from measure import attrbank, peak_megabytes, timed

with TemporaryDirectory() as folder:
    table, first = Path(folder) / "labels.csv", None
    for count in (100_000, 1_000_000):
        labels = (np.random.default_rng(0).random((count, 26)) < np.geomspace(0.001, 0.5, 26)).astype(np.int8)
        rows = ([f"images/{index}.jpg", index // 5, *row.tolist()] for index, row in enumerate(labels))
        write_csv(table, ["image", "identity", *(f"attribute {k}" for k in range(26))], rows)
        seconds, found = timed(lambda: attrbank("data", "check", "--dataset", table), repeats=3)
        assert list(found["positives"].values()) == labels.sum(axis=0).tolist()
        megabytes = peak_megabytes("data", "check", "--dataset", table)
        first = first or (seconds, megabytes)
        print(
            f"{count:>9,} rows: {seconds:.1f} s ({seconds / first[0]:.1f} ×), {megabytes:.0f} MB "
            f"({megabytes / first[1]:.1f} ×)"
        )
