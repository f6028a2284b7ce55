"""`stage1.method=frozen`: one projection of a frozen backbone's pooled features, which all attributes share."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from attrbank.bank.builder import build_bank
from attrbank.bank.reader import BankReader
from attrbank.execution.workers import batched
from attrbank.extraction.addition import NewRows
from attrbank.extraction.sources import IMAGES_AT_ONCE, FrozenSource, Projection
from attrbank.store.result import Result
from attrbank.training.frozen import fit_frozen
from attrbank.workflow.features import features_for_stage1, features_of_model, pooled_features
from attrbank.workflow.methods.method import Job, Method, Start


class Frozen(Method):
    frozen_features = staticmethod(partial(pooled_features, keeps_patches=False))

    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        fit_frozen(features_for_stage1(job, keeps_patches=False), job.dataset, job.settings, output)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        build_bank(output, job.dataset, FrozenSource(model), job.settings.stage2)

    def new_rows(self, job: Job, model: Result, bank: BankReader) -> Iterator[NewRows]:
        stored, projection = features_of_model(job, model), Projection(model)
        for pooled in map(stored.pooled, batched(np.arange(len(job.dataset)), IMAGES_AT_ONCE)):
            yield NewRows(projection.features(0, pooled)[:, None], {"images/pooled": pooled})
