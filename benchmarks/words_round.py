"""How long the loop from words takes on a folder of crops, as whole commands: the first model, and then each round.

usage: python benchmarks/words_round.py FOLDER [NEW_CACHE]

The answers are random, which takes as long as right ones.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.store.files import write_csv
from measure import attrbank, timed

PHRASES = ["--describe", "backpack", "--describe", "hard_hat=a person wearing a hard hat"]
ROUNDS = 3

with TemporaryDirectory() as temporary:
    folder, rng = Path(temporary), np.random.default_rng(0)
    data = ["--dataset", sys.argv[1], "--cache", next(iter(sys.argv[2:]), folder / "cache")]
    passing, _ = timed(lambda: attrbank("stage1", *data, *PHRASES))  # with no label, it is all the frozen pass
    rest, _ = timed(lambda: attrbank("run", *data, *PHRASES))
    print(f"The pass takes {passing:.1f} s, and the first model {1 + rest / passing:.2f} times that.", flush=True)
    asked = attrbank("suggest", *data)
    for number in range(1, ROUNDS + 1):
        answers = zip(asked["images"], asked["reasons"], rng.integers(2, size=len(asked["images"])), strict=True)
        write_csv(folder / "answers.csv", ["image", "attribute", "label"], answers)
        commands = [["relabel", folder / "answers.csv"], ["refit"], ["suggest", "--out", folder / "next.html"]]
        seconds, results = zip(*(timed(lambda words=words: attrbank(*words, *data)) for words in commands), strict=True)
        asked = results[-1]
        print(f"Round {number}: {sum(seconds):.1f} s, of which relabel, refit and suggest take", np.round(seconds, 1))
