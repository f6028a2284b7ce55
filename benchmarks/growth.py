"""Add 20 crops to a folder of many, with the tests' tiny encoder: what passes, how long it takes, and what it adds.

usage: python benchmarks/growth.py FOLDER_OF_CROPS [COUNT]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import pytest

import attrbank
from attrbank.bank.features import stored_digests
from attrbank.store.result import Result

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_hub import SMALL_WORDS, use_hub, write_hub

ADDED = 20
crops, count = sorted(Path(sys.argv[1]).absolute().iterdir()), int(sys.argv[2]) if len(sys.argv) > 2 else 15_000


def disk_bytes():
    """Files that are linked count once."""
    return sum(
        {path.stat().st_ino: path.stat().st_size for path in Path().glob("cache*/**/*") if path.is_file()}.values()
    )


def stored_images():
    return sum(len(stored_digests(Result.open(path))) for path in Path("cache/features").glob("[!.]*"))


def timed_run(some):
    for path in some:
        Path("crops", path.name).symlink_to(path)
    start, cpu = time.perf_counter(), time.process_time()
    attrbank.run_all(dataset="crops", describe=["hat", "backpack"], settings=SMALL_WORDS)
    return time.perf_counter() - start, time.process_time() - cpu, stored_images(), disk_bytes()


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("crops").mkdir()
    use_hub(pytest.MonkeyPatch(), write_hub(Path(tempfile.mkdtemp(dir=folder))))
    first = timed_run(crops[:count])
    second = timed_run(crops[count : count + ADDED])
    print(f"First run: {first[0]:.1f} s ({first[1]:.1f} s of CPU), {first[2]:,} images, {first[3] / 1e6:.0f} MB")
    print(
        f"With {ADDED} more: {second[0]:.2f} s ({second[1]:.2f} s of CPU), which is {second[0] / first[0]:.3f} of that"
    )
    print(f"It passed {second[2] - first[2]} images, and added {(second[3] - first[3]) / 1e6:.1f} MB")
