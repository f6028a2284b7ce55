"""Refit's time and memory on a generated bank, in which every row and image of BANK stands ten times.

usage: python benchmarks/large_bank.py BANK
"""

import sys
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


def enlarge(bank, path):
    start_bank(path)
    for attribute in range(len(bank.meta.attributes)):
        write_group(path, f"attributes/{attribute}")
    for name in (file.removesuffix("/c/0").removesuffix("/c/0/0") for file in bank.result.manifest.files):
        if not bank.has(name):
            continue
        values = bank.array(name).read()
        if name.startswith("attributes/") and values.ndim == 2 and "held_out" not in name:
            # Tiled, not repeated, so that no chunk holds a row twice and compresses unfairly well.
            attribute, side = name.split("/")[1:]
            plain = bank.meta.rows[int(attribute)][side == "positive"].plain
            order = np.concatenate([np.tile(part, TIMES) for part in np.split(np.arange(len(values)), [plain])])
        elif name.startswith(("attributes/", "images/")) or name == "stage1/logits":
            order = (
                np.sort(np.tile(np.arange(len(values)), TIMES))
                if name.endswith("_step")
                else np.tile(np.arange(len(values)), TIMES)
            )
        else:
            order = np.arange(len(values))
        if values.dtype == object:
            write_array(path, name, values[order])
        else:
            write_rows(path, name, (len(order), *values.shape[1:]), values.dtype.name, lambda part: values[order[part]])  # noqa: B023
    rows = [[SideRows(TIMES * side.plain, TIMES * side.augmented) for side in pair] for pair in bank.meta.rows]
    meta = msgspec.to_builtins(msgspec.structs.replace(bank.meta, rows=rows))
    zarr.open_group(str(path), mode="r+").update_attributes({META_KEY: meta})
    write_manifest(path, bank.result.manifest)


with TemporaryDirectory() as folder:
    large = Path(folder) / "bank"
    enlarge(BankReader(Result.open(sys.argv[1], "bank")), large)
    small = None
    for bank, budget in ((sys.argv[1], 512), (large, 512), (large, 16)):
        refit = [
            "refit",
            "--bank",
            bank,
            "--cache",
            Path(folder) / "cache",
            "--force",
            "--set",
            f"run.memory_mb={budget}",
        ]
        seconds, result = timed(lambda: attrbank(*refit), repeats=3 if budget == 512 else 1)  # noqa: B023
        small = small or seconds
        print(
            f"{Result.open(bank).manifest.size / 1e9:.2f} GB, budget {budget} MB: {seconds:.2f} s "
            f"({seconds / small:.1f} ×), "
            f"peak {peak_megabytes(*refit):.0f} MB, weights "
            f"{Result.open(result['path']).manifest.files['head.safetensors'].sha256[:8]}"
        )
