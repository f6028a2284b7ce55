"""Kill each stage at random moments, resume it, and compare the result with an uninterrupted run's, byte for byte.

usage: python tests/kill_and_resume.py [KILLS A STAGE] [SEED]
"""

import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from attrbank_cli.main import main
from helpers import TINY, digest_of, sets

SETTINGS = TINY | {"stage1.epochs": 3, "stage2.passes": 1, "refit.steps": 300, "run.device": "cpu"}
# Commands fork from a process that has done the imports, so that the kills fall in the work.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["attrbank.training.fit", "attrbank.extraction.fine_tuned", "attrbank.api.stages"])


def command(stage, cache, printed, started):
    os.setsid()  # so that its workers die with it
    sys.stdout, sys.stderr = printed.open("w"), printed.with_suffix(".log").open("w")
    started.set()
    main([stage, "--dataset", "demo", "--cache", str(cache), *sets(SETTINGS), "--json"])


def run(stage, cache, kill_after=None):
    """The command's JSON, or None if the kill came in time, and its seconds."""
    printed, started = cache.with_suffix(".json"), CONTEXT.Event()
    process = CONTEXT.Process(target=command, args=(stage, cache, printed, started))
    process.start()
    assert started.wait(300), f"{stage} did not start"
    start = time.perf_counter()
    process.join(kill_after)
    if process.is_alive():
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
    if process.exitcode == -signal.SIGKILL:
        return None, kill_after
    assert process.exitcode == 0, printed.with_suffix(".log").read_text()
    return json.loads(printed.read_text()), time.perf_counter() - start


def left_behind(stage, cache):
    if any(cache.glob(f"{stage}/*/manifest.json")):
        return "a finished result"
    return "unfinished work" if any(cache.glob(f"{stage}/*.partial/*/*")) else "nothing to resume"


def kill_and_resume(folder, kills, seed=0):
    """For each stage, a count of what its kills left behind. Raises if a resumed result differs."""
    rng, before, trial, counts = random.Random(seed), folder / "before", folder / "trial", {}
    before.mkdir()
    for stage in ("stage1", "stage2", "refit"):
        whole = shutil.copytree(before, folder / f"after-{stage}")
        result, seconds = run(stage, whole)
        counts[stage] = Counter()
        while counts[stage].total() < kills:
            shutil.copytree(before, trial)
            moment = rng.uniform(0, seconds)
            if run(stage, trial, moment)[0] is None:
                counts[stage][left_behind(stage, trial)] += 1
                resumed, _ = run(stage, trial)
                assert digest_of(resumed) == digest_of(result), f"{stage} differs after a kill at {moment:.3f} s"
            shutil.rmtree(trial)
        before = whole
    return counts


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        found = kill_and_resume(Path(temporary), *map(int, sys.argv[1:] or [20]))
    for stage, states in found.items():
        print(f"{stage}: {states.total()} kills, all resumed to equal results. They left: {dict(states)}")
