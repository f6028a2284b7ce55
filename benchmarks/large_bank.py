"""A refit's time and memory on a generated bank, in which every row and image of BANK stands ten times.

usage: python benchmarks/large_bank.py BANK [linear|memory ...]
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from attrbank.store.result import Result
from enlarged import enlarge
from measure import attrbank, peak_megabytes, timed

BUDGETS = {"linear": (512, 16), "memory": (512,)}


def measure(title, arguments, peer=None):
    seconds, result = timed(partial(attrbank, *arguments), repeats=1 if peer else 3)
    print(f"{title}: {seconds:.2f} s ({seconds / (peer or seconds):.1f} ×), peak {peak_megabytes(*arguments):.0f} MB")
    return seconds, result


with TemporaryDirectory() as folder:
    small = sys.argv[1]
    large = enlarge(small, Path(folder) / "bank")
    cache = ["--cache", Path(folder) / "cache"]
    for head in sys.argv[2:] or BUDGETS:
        refit = ["refit", *cache, "--force", "--set", f"refit.head={head}", "--bank"]
        first, _ = measure(f"{head}, small", [*refit, small])
        for budget in BUDGETS[head]:
            _, result = measure(
                f"{head}, large, {budget} MB", [*refit, large, "--set", f"run.memory_mb={budget}"], first
            )
            print(f"  weights {Result.open(result['path']).manifest.files['head.safetensors'].digest[:8]}")
    first, _ = measure("audit, small", ["audit", *cache, "--bank", small])
    measure("audit, large", ["audit", *cache, "--bank", large], first)
