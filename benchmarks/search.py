"""A search of a million synthetic rows with 35 attributes, beside reading the same file.

usage: python benchmarks/search.py [ROWS]
"""

import csv
import sys
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.csv

import attrbank
from measure import timed

ATTRIBUTES, DISTINCT = [f"attribute{number}" for number in range(35)], 20_000
rows = int(sys.argv[1]) if sys.argv[1:] else 1_000_000


def read_with_csv(path):
    with path.open(newline="") as file:
        deque(csv.reader(file), maxlen=0)


with TemporaryDirectory() as folder:
    file = Path(folder) / "predictions.csv"
    values = np.random.default_rng(0).random((DISTINCT, len(ATTRIBUTES))).round(6)
    cells = [",".join(map(str, [*(row > 0.5).astype(int), *row])) for row in values]
    with file.open("w") as out:
        print("image", *ATTRIBUTES, *(f"p({name})" for name in ATTRIBUTES), sep=",", file=out)
        out.writelines(f"images/{row:07}.jpg,{cells[row % DISTINCT]}\n" for row in range(rows))
    contenders = {
        "search, 3 attributes": lambda: attrbank.search_predictions(file, "attribute0, not attribute9, attribute34"),
        "search, all 35": lambda: attrbank.search_predictions(file, ", ".join(ATTRIBUTES)),
        "pandas.read_csv": lambda: len(pd.read_csv(file)),
        "csv.reader": lambda: read_with_csv(file),
        "pyarrow.csv.read_csv": lambda: len(pyarrow.csv.read_csv(file)),
    }
    seconds = {name: timed(work)[0] for name, work in contenders.items()}
for name, taken in seconds.items():
    print(f"{name:<22}{taken:6.1f} s {taken / seconds['pandas.read_csv']:5.2f} × pandas")
