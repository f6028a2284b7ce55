"""Timing and memory of whole attrbank processes, shared by the benchmarks."""

import csv
import json
import os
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


def importing_from(tree: Path | None) -> dict[str, str] | None:
    """The environment in which attrbank is that of another checkout."""
    return (
        os.environ | {"PYTHONPATH": os.pathsep.join(str(tree / root) for root in ("pipeline", "cli"))} if tree else None
    )


def attrbank(*arguments: object, tree: Path | None = None) -> Any:
    command = [*COMMAND, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True, env=importing_from(tree)).stdout)


def core_seconds() -> float:
    """The processor time of this process and of all that it has waited for."""
    return sum(os.times()[:4])


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median seconds, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return median(times), result


def peak_megabytes(*arguments: object, tree: Path | None = None, private: bool = False) -> float:
    """The most resident memory of a command and its workers together.

    Pages that they share count once for each, or not at all if only `private` memory is wanted.
    """
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, peak = psutil.Popen([*COMMAND, *map(str, arguments)], env=importing_from(tree), **quiet), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().uss if private else each.memory_info().rss for each in family))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"attrbank {arguments} failed")
    return peak / 1e6


def scored_map(answer: Mapping[str, Any], split: str = "test", least: int = 5, head: str = "refit") -> float:
    """A head's mAP over the attributes that have at least so many labels of each side in the split."""
    with Path(answer["csv"]).open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["split"], row["head"]) == (split, head)]
    return fmean(float(row["AP"]) for row in rows if min(int(row["positives"]), int(row["negatives"])) >= least)
