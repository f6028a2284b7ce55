"""A refit's time and memory on a generated bank, in which every row and image of BANK stands ten times.

usage: python benchmarks/large_bank.py BANK [linear|memory ...]
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import zarr

from attrbank.bank.meta import META_KEY, SideRows
from attrbank.bank.reader import BankReader
from attrbank.bank.writer import start_bank, write_array, write_group, write_rows
from attrbank.store.manifest import write_manifest
from attrbank.store.result import Result
from measure import attrbank, peak_megabytes, timed

TIMES = 10
SPREAD = 0.3  # of each pooled dimension's own, so that no two images are the same to a memory
BUDGETS = {"linear": (512, 16), "memory": (512,)}


def tiled(bank, name, count):
    """Tiled, not repeated, so that no chunk holds a row twice and compresses unfairly well."""
    rows = np.arange(count)
    if name.startswith("attributes/") and name.endswith(("/positive", "/negative")):
        attribute, side = name.split("/")[1:]
        plain = bank.meta.rows[int(attribute)][side == "positive"].plain
        return np.concatenate([np.tile(part, TIMES) for part in np.split(rows, [plain])])
    if name.endswith("_step"):
        return np.repeat(rows, TIMES)
    return np.tile(rows, TIMES) if name.startswith(("attributes/", "images/", "stage1/logits")) else rows


def enlarge(bank, path):
    start_bank(path)
    for attribute in range(len(bank.meta.attributes)):
        write_group(path, f"attributes/{attribute}")
    for name in (file.removesuffix("/c/0").removesuffix("/c/0/0") for file in bank.result.manifest.files):
        if not bank.has(name):
            continue
        values = bank.array(name).read()
        larger = values[tiled(bank, name, len(values))]
        if name == "images/pooled":
            noise = np.random.default_rng(0).standard_normal(larger.shape, np.float32)
            larger = (larger + SPREAD * values.std(axis=0, dtype=np.float32) * noise).astype(values.dtype)
        if values.dtype == object:
            write_array(path, name, larger)
        else:
            write_rows(path, name, larger.shape, values.dtype.name, larger.__getitem__)
    rows = [[SideRows(TIMES * side.plain, TIMES * side.augmented) for side in pair] for pair in bank.meta.rows]
    meta = msgspec.to_builtins(msgspec.structs.replace(bank.meta, rows=rows))
    zarr.open_group(str(path), mode="r+").update_attributes({META_KEY: meta})
    write_manifest(path, bank.result.manifest)


def measure(title, arguments, peer=None):
    seconds, result = timed(partial(attrbank, *arguments), repeats=1 if peer else 3)
    print(f"{title}: {seconds:.2f} s ({seconds / (peer or seconds):.1f} ×), peak {peak_megabytes(*arguments):.0f} MB")
    return seconds, result


with TemporaryDirectory() as folder:
    small, large = sys.argv[1], Path(folder) / "bank"
    enlarge(BankReader(Result.open(small, "bank")), large)
    cache = ["--cache", Path(folder) / "cache"]
    for head in sys.argv[2:] or BUDGETS:
        refit = ["refit", *cache, "--force", "--set", f"refit.head={head}", "--bank"]
        first, _ = measure(f"{head}, small", [*refit, small])
        for budget in BUDGETS[head]:
            _, result = measure(
                f"{head}, large, {budget} MB", [*refit, large, "--set", f"run.memory_mb={budget}"], first
            )
            print(f"  weights {Result.open(result['path']).manifest.files['head.safetensors'].sha256[:8]}")
    first, _ = measure("audit, small", ["audit", *cache, "--bank", small])
    measure("audit, large", ["audit", *cache, "--bank", large], first)
