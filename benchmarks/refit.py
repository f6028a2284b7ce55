"""A refit and a sweep beside an earlier release, scikit-learn, a torch DataLoader and merely reading the bank.

usage: python benchmarks/refit.py BANK [--old TREE] [--each] [--no-peers]

Today's code runs on a copy of BANK in today's format. TREE is a checkout of the release that made BANK.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.bank.writer import ArrayWriter
from attrbank.evaluation.scores import score
from attrbank.execution.workers import usable_cores
from attrbank.heads.head import Head, stage1_scores
from attrbank.heads.refit.task import held_out_logits, usual_lr
from attrbank.settings.schema import MAX_CENTROID
from attrbank.settings.values import to_settings
from attrbank.store.result import Result, write_manifest
from measure import attrbank, core_seconds, peak_megabytes, timed

REPEATS = 5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bank", type=Path)
parser.add_argument("--old", type=Path, metavar="TREE")
parser.add_argument("--each", action="store_true", help="also make every head of the sweeps alone, and compare")
parser.add_argument("--no-peers", action="store_true", help="stop after the comparison with TREE")
arguments = parser.parse_args()


def plain_copy(source, path):
    """The same rows as stage 2 writes a small bank today."""
    stored, writer = BankReader(Result.open(source, "bank")), ArrayWriter(path, compress=False)
    files = stored.result.manifest.files
    for array in {name.partition("/c/")[0] for name in files if "/c/" in name}:
        writer.array(array, stored.array(array).read())
    for name in files.keys() - writer.files.keys():
        writer.file(name, stored.result.read(name))
    write_manifest(path, stored.result.manifest, writer.files)
    return path


scratch = TemporaryDirectory()
plain = plain_copy(arguments.bank, Path(scratch.name, "bank"))
bank = BankReader(Result.open(plain))
attributes = list(range(len(bank.meta.attributes)))
settings = to_settings(bank.result.manifest.settings).refit


def beside_old(*command):
    """Run a command by turns in each way, so that a busy moment costs them alike."""
    ways = {"earlier release": (arguments.old, arguments.bank), "today, its bank": (None, arguments.bank)}
    ways["today, plain bank"] = None, plain
    lines = {
        name: [*command, "--force", "--bank", path, "--cache", Path(scratch.name, name)]
        for name, (_, path) in ways.items()
    }
    times, metrics = {name: [] for name in ways}, {}
    for _ in range(REPEATS):
        for name, (tree, _) in ways.items():
            start = core_seconds()
            seconds, result = timed(partial(attrbank, *lines[name], tree=tree))
            times[name].append((seconds, core_seconds() - start))
            runs = (run["metrics"]["refit"] for run in result.get("runs", [result]))
            metrics[name] = np.array([list(split.values()) for run in runs for split in run.values()], float)
    old_seconds, old_cores = np.median(times["earlier release"], axis=0)
    print(" ".join(command))
    for name, (tree, _) in ways.items():
        seconds, cores = np.median(times[name], axis=0)
        memory = median(peak_megabytes(*lines[name], tree=tree, private=True) for _ in range(3))
        gap = np.nanmax(np.abs(metrics[name] - metrics["earlier release"]))
        print(
            f"  {name:<18}{seconds:5.2f} s ({old_seconds / seconds:.2f} × as fast), {cores:5.2f} core-seconds "
            f"({old_cores / cores:.2f} ×), {memory:.0f} MB private, metrics within {gap:.3f}",
            flush=True,
        )


def goat_rows(attribute, label):
    plain, side = bank.meta.rows[attribute][label].plain, bank.side(attribute, label)
    return side.take(np.arange(plain, len(side)))


def read_once(attribute):
    return [goat_rows(attribute, 0).shape, goat_rows(attribute, 1).shape, *map(len, bank.held_out_blocks(attribute)[0])]


def scikit_learn(features, labels, _attribute):
    model = LogisticRegression(C=0.01, class_weight="balanced").fit(features, labels)
    return np.append(model.coef_, model.intercept_)


def data_loader(features, labels, attribute):
    """The same steps, batch size, loss and schedule as the refit's."""
    weights = 1 / np.bincount(labels)[labels]
    sampler = WeightedRandomSampler(weights, settings.steps * settings.batch_size)
    rows = TensorDataset(torch.from_numpy(features), torch.from_numpy(labels).float())
    linear, centroid = torch.nn.Linear(features.shape[1], 1), min(float(bank.centroids[attribute]), MAX_CENTROID)
    torch.nn.init.zeros_(linear.weight), torch.nn.init.zeros_(linear.bias)
    optimiser = torch.optim.Adam(linear.parameters(), settings.lr or usual_lr(features.shape[1]))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    for batch, targets in DataLoader(rows, settings.batch_size, sampler=sampler):
        losses = torch.nn.functional.binary_cross_entropy_with_logits(linear(batch)[:, 0], targets, reduction="none")
        optimiser.zero_grad()
        (losses - centroid).abs().mean().backward()
        optimiser.step()
        schedule.step()
    return np.append(linear.weight.detach(), linear.bias.detach())


def peer(fit):
    """The seconds of fitting alone, on features already in memory, and the figures."""
    seconds, logits = 0.0, []
    for attribute in attributes:
        sides = [bank.quantiser(attribute).decode(goat_rows(attribute, label)) for label in (0, 1)]
        features, labels = np.concatenate(sides), np.repeat([0, 1], [len(side) for side in sides])
        start = time.perf_counter()
        parameters = fit(features, labels, attribute)
        seconds += time.perf_counter() - start
        logits.append(held_out_logits(bank, attribute, parameters[None].astype(np.float32))[0])
    return seconds, score(stage1_scores(bank, attributes), np.transpose(logits)).summary["test"]


def show(name, seconds, figures=None):
    quality = f"  test mA {figures['mA']:.2f}  F1 {figures['F1']:.2f}" if figures else ""
    print(f"{name:<34}{seconds:7.2f} s  {seconds / ours:6.2f} × a refit{quality}")


if arguments.old:
    beside_old("refit")
    beside_old("sweep", "--seeds", "5")
if arguments.no_peers:
    raise SystemExit

with TemporaryDirectory() as cache:
    options = ["--bank", plain, "--cache", cache, "--force"]
    ours, result = timed(lambda: attrbank("refit", *options), REPEATS)
    show("attrbank refit, whole process", ours, result["metrics"]["refit"]["test"])
    print("prior shift: test mA {mA:.2f}  F1 {F1:.2f}".format(**result["metrics"]["prior_shift"]["test"]))
    print(f"peak memory: {peak_megabytes('refit', *options):.0f} MB")
    with ThreadPoolExecutor(usable_cores()) as pool:
        show("read, check and decode its rows", timed(lambda: list(pool.map(read_once, attributes)), repeats=3)[0])
    for count, loss in ((32, "eq4"), (32, "bce"), (100, "eq4")):
        rates = np.geomspace(1e-4, 1e-2, count)
        chosen = [*options, "--set", f"refit.loss={loss}"]
        seconds, sweep = timed(lambda: attrbank("sweep", *chosen, "--grid", f"refit.lr={','.join(map(str, rates))}"))  # noqa: B023
        show(f"sweep of {count} rates, {loss}", seconds)
        if arguments.each:
            gaps = []
            for run in sweep["runs"]:
                swept = Head.read(Result.open(run["path"])).classifier.tensors["weight"]
                alone = attrbank("refit", *chosen, "--set", f"refit.lr={run['settings']['refit.lr']}")
                weight = Head.read(Result.open(alone["path"])).classifier.tensors["weight"]
                accuracies = [each["metrics"]["refit"]["test"]["mA"] for each in (run, alone)]
                gaps.append([np.abs(swept - weight).max() / np.abs(weight).max(), abs(np.diff(accuracies)[0])])
            print(
                "  largest gap to the run alone: {:.1e} of the largest weight, {:.3f} mA".format(*np.max(gaps, axis=0))
            )

# Imported only now, so that their thread pools do not disturb the timings above.
import torch  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler  # noqa: E402

show("scikit-learn, fit alone", *peer(scikit_learn))
show("torch DataLoader, fit alone", *peer(data_loader))
