"""A path of 10 lambdas beside scikit-learn's L1 path on the same standardised features and lambdas.

usage: python benchmarks/decorrelate.py BANK [EVERY]   (scikit-learn fits each EVERY-th attribute; 1 by default)
"""

import sys
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression

from attrbank.bank.reader import BankReader
from attrbank.core.labels import TRAIN
from attrbank.heads.logistic import Standardiser
from attrbank.store.result import Result
from measure import attrbank, timed

with TemporaryDirectory() as cache:
    command = ["decorrelate", "--bank", sys.argv[1], "--cache", cache, "--set", "decorrelate.features=pooled"]
    ours, result = timed(lambda: attrbank(*command))
    lasso_seconds, lasso = timed(lambda: attrbank(*command, "--set", "decorrelate.penalty=lasso"))
for name, seconds, found in (("group penalty", ours, result), ("lasso", lasso_seconds, lasso)):
    print(
        f"attrbank, {name}, whole process: {seconds:.1f} s, converged: {all(p['converged'] for p in found['lambdas'])}"
    )
for head, figures in result["metrics"].items():
    print("{}: test mA {mA:.2f}  F1 {F1:.2f}  mAP {mAP:.2f}".format(head, **figures["test"]))

bank = BankReader(Result.open(sys.argv[1], "bank"))
train = np.flatnonzero(bank.read("images/split") == TRAIN)
features = bank.array("images/pooled").take(train).astype(np.float32)
features, labels = Standardiser.of(features).apply(features), bank.read("images/labels")[train]
fitted = labels.T[:: int(sys.argv[2]) if len(sys.argv) > 2 else 1]


def l1_path():
    for column in fitted:
        for point in lasso["lambdas"]:
            strength = 1 / (point["lambda"] * (column >= 0).sum())
            model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", class_weight="balanced", tol=1e-3)
            model.fit(features[column >= 0], column[column >= 0])


seconds = timed(l1_path)[0] * labels.shape[1] / len(fitted)
print(
    f"scikit-learn's L1 path, fit alone, scaled from {len(fitted)} attributes: {seconds:.0f} s, {seconds / ours:.1f} "
    "× the group path"
)
