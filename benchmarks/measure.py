"""Timing and memory of whole attrbank processes, shared by the benchmarks."""

import csv
import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from typing import Any

import psutil

COMMAND = [sys.executable, "-m", "attrbank_cli"]


def attrbank(*arguments: object) -> Any:
    return json.loads(
        subprocess.run([*COMMAND, *map(str, arguments), "--json"], capture_output=True, check=True).stdout
    )


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return median(times), result


def peak_megabytes(*arguments: object) -> float:
    """The most resident memory of a command and its workers together. Pages that they share count once for each."""
    process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"attrbank {arguments} failed")
    return peak / 1e6


def scored_map(answer: Mapping[str, Any], split: str = "test", least: int = 5, head: str = "refit") -> float:
    """A head's mAP over the attributes that have at least so many labels of each side in the split."""
    with Path(answer["csv"]).open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["split"], row["head"]) == (split, head)]
    return fmean(float(row["AP"]) for row in rows if min(int(row["positives"]), int(row["negatives"])) >= least)
