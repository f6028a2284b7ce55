"""The paper's two central claims on people that training lacks, with three seeds of every stage.

usage: python benchmarks/claims.py PETA_FOLDER PA100K_TABLE [--cache DIR]

The frozen pass runs once for each data set. An interval is of the mean over the seeds, by resampling the test people.
"""

import argparse

import numpy as np

import attrbank
from attrbank.evaluation.bootstrap import interval, resampled_metrics
from attrbank.evaluation.metrics import decide, metrics
from attrbank.heads.head import Head
from attrbank.store.result import Result

SEEDS, RESAMPLES, SHOWN = range(3), 1000, ("mA", "F1", "mAP")
PAPERS_REFIT = {"stage2.passes": 1, "refit.head": "linear", "refit.operating_point": "default"}
CLAIMS = (("GOAT", "control"), ("GOAT", "prior shift"), ("control", "prior shift"))


def one_seed(options, seed):
    """Each method's logits on the unseen people, and their scores."""
    logits, seeds = {}, {f"{stage}.seed": seed for stage in ("stage1", "stage2", "refit")}
    for name in ("GOAT", "control"):
        settings = PAPERS_REFIT | seeds | {"stage2.method": name.lower()}
        answer = attrbank.run_all(config="siglip", settings=settings, **options)
        scores = Head.read(Result.open(answer["path"])).scores
        scores = scores.rows(scores.splits()["test" if scores.unseen is None else "test_unseen"])
        logits[name] = scores.logits
    return {"stage 1": scores.stage1, "prior shift": scores.baselines()["prior_shift"]} | logits, scores


def tabulate(title, options):
    runs = [one_seed(options, seed) for seed in SEEDS]
    scores = runs[0][1]
    outcomes = [{name: (each, decide(each, 0.0, scores.exclusive)) for name, each in run.items()} for run, _ in runs]
    found = [{name: metrics(each, scores.labels, said) for name, (each, said) in run.items()} for run in outcomes]
    resampled = [resampled_metrics(run, scores.labels, scores.identities, RESAMPLES) for run in outcomes]
    print(f"| {title}, {len(scores.labels):,} images | {' | '.join(SHOWN)} |\n|{' --- |' * 4}")
    for name in found[0]:
        by_seed = np.array([[run[name][metric] for run in found] for metric in SHOWN])
        print(f"| {name} | {' | '.join(f'{each.mean():.2f} ± {each.std(ddof=1):.2f}' for each in by_seed)} |")
    for first, second in CLAIMS:
        cells = []
        for metric in SHOWN:
            gain, samples = (
                np.mean([run[first][metric] - run[second][metric] for run in each], axis=0)
                for each in (found, resampled)
            )
            cells.append("{:+.2f} ({:+.2f} to {:+.2f})".format(gain, *interval(samples)))
        print(f"| {first} less {second} | {' | '.join(cells)} |")
    print(flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peta")
    parser.add_argument("table")
    parser.add_argument("--cache", default="cache")
    arguments = parser.parse_args()
    tabulate("PA-100K's sample", {"dataset": arguments.table, "cache": arguments.cache})
    tabulate("PETA, unseen identities", {"dataset": "peta", "data": arguments.peta, "cache": arguments.cache})
