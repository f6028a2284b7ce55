"""The bootstrap intervals of `evaluate`, beside a loop that scores one resample at a time.

usage: python benchmarks/intervals.py [IMAGES ...]

The logits are generated: of three heads, of which two rank alike as the baselines do, at rates like PETA's.
"""

import sys

import numpy as np

from attrbank.evaluation.bootstrap import resampled_metrics
from attrbank.evaluation.metrics import metrics
from measure import timed

RESAMPLES, LOOPED = 1000, 5


def compare(count):
    rng = np.random.default_rng(0)
    labels = (rng.random((count, 35)) < np.geomspace(0.02, 0.8, 35)).astype(np.int8)
    plain, own = (rng.normal(size=labels.shape).astype(np.float32) + 1.8 * labels - 1 for _ in range(2))
    heads = {name: (logits, logits > 0) for name, logits in {"plain": plain, "shifted": plain + 1, "own": own}.items()}

    def one_resample():
        rows = rng.integers(count, size=count)
        return [metrics(logits[rows], labels[rows]) for logits, _ in heads.values()]

    seconds, _ = timed(lambda: resampled_metrics(heads, labels, np.arange(count) // 2, RESAMPLES))
    loop = RESAMPLES * timed(one_resample, LOOPED)[0]
    print(f"{count:,} images: {seconds:.2f} s, {loop / seconds:.0f} times as fast as the loop, scaled up from {LOOPED}")


for images in sys.argv[1:] or (7_600, 76_000):
    compare(int(images))
