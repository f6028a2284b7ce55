"""A generated bank in which every row and image of another stands ten times, shared by the benchmarks."""

import msgspec
import numpy as np

from attrbank.bank.format import META_KEY, SideRows
from attrbank.bank.reader import BankReader
from attrbank.bank.writer import ArrayWriter
from attrbank.store.known_images import KnownImages
from attrbank.store.result import Result, write_manifest

TIMES = 10
SPREAD = 0.3  # of each pooled dimension's own, so that no two images are the same to a memory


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


def enlarge(source, path):
    bank = BankReader(Result.open(source, "bank"))
    writer = ArrayWriter(path)
    attributes = [f"attributes/{attribute}" for attribute in range(len(bank.meta.attributes))]
    for group in ("attributes", "images", "quantisation", "stage1", *attributes):
        writer.group(group)
    for name in (file.removesuffix("/c/0").removesuffix("/c/0/0") for file in bank.result.manifest.files):
        if not bank.has(name):
            continue
        values = bank.array(name).read()
        larger = values[tiled(bank, name, len(values))]
        if name == "images/pooled":
            noise = np.random.default_rng(0).standard_normal(larger.shape, np.float32)
            larger = (larger + SPREAD * values.std(axis=0, dtype=np.float32) * noise).astype(values.dtype)
        writer.array(name, larger)
    rows = [[SideRows(TIMES * side.plain, TIMES * side.augmented) for side in pair] for pair in bank.meta.rows]
    meta = msgspec.to_builtins(msgspec.structs.replace(bank.meta, rows=rows))
    writer.group("", {META_KEY: meta})
    if known := KnownImages.read(bank.result):
        arrays = {name: np.tile(array, TIMES) for name, array in vars(known).items() if array is not None}
        KnownImages(**arrays).write(path)
    write_manifest(path, bank.result.manifest)
    return path
