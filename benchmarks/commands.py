"""Each command of research on a bank, as a process and as a call from Python, whose imports have been paid for.

usage: python benchmarks/commands.py BANK [--large] [COMMAND ...]

With --large it runs on a generated bank in which every row and image of BANK stands ten times.
"""

import argparse
import logging
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import attrbank
import measure
from attrbank.bank.reader import BankReader
from attrbank.store.result import Result
from enlarged import enlarge


def commands(bank, folder, cache):
    """Each command's words, and the same as a call. Neither finds its result in the cache."""
    reader, heads = BankReader(Result.open(bank)), folder / "heads"
    features, out = folder / "features.npz", folder / "report.html"
    np.savez(features, features=reader.read("images/pooled"), labels=reader.labels, split=reader.split)
    first, second = (
        attrbank.run_refit(bank=bank, cache=heads, settings={"refit.loss": loss})["key"] for loss in ("eq4", "bce")
    )
    on_bank = {"bank": bank, "cache": cache}
    return {
        "refit": ([], attrbank.run_refit, on_bank),
        "sweep": (["--seeds", 5], partial(attrbank.run_sweep, seeds=5), on_bank),
        "study": (["losses"], partial(attrbank.run_study, "losses"), on_bank | {"out": folder}),
        "evaluate": ([first], partial(attrbank.evaluate, first), {"against": second, "cache": heads}),
        "report": ([], attrbank.write_report, {"out": out, "bank": bank, "cache": heads}),
        "decorrelate": ([], attrbank.run_decorrelate, on_bank),
        "bank import": ([], attrbank.import_bank, {"features": features, "cache": cache}),
    }


def cost(work, cache):
    shutil.rmtree(cache, ignore_errors=True)
    start = measure.core_seconds()
    seconds, _ = measure.timed(work)
    return f"{seconds:6.2f} s, {measure.core_seconds() - start:6.2f} core-seconds"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bank")
parser.add_argument("--large", action="store_true")
parser.add_argument("commands", nargs="*")
arguments = parser.parse_intermixed_args()
logging.disable(logging.WARNING)
with TemporaryDirectory() as scratch:
    folder, cache = Path(scratch), Path(scratch, "cache")
    bank = enlarge(arguments.bank, folder / "bank") if arguments.large else arguments.bank
    for name, (words, function, options) in commands(bank, folder, cache).items():
        if name in (arguments.commands or [name]):
            flags = [word for option, value in options.items() for word in (f"--{option}", value)]
            as_process = cost(partial(measure.attrbank, *name.split(), *words, *flags), cache)
            print(f"{name:<12} process: {as_process}   call: {cost(partial(function, **options), cache)}", flush=True)
