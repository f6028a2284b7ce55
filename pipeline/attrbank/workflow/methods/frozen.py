"""`stage1.method=frozen`: one projection of a frozen backbone's pooled features, which all attributes share."""

from pathlib import Path

from attrbank.bank.builder import build_bank
from attrbank.core.messages import needs_extra
from attrbank.extraction.sources import FrozenSource
from attrbank.store.records import FEATURES
from attrbank.store.result import Result
from attrbank.workflow.features import features_for_stage1
from attrbank.workflow.methods.method import Job, Method, Start


class Frozen(Method):
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        with needs_extra("Stage 1"):
            from attrbank.network.factory import load_tower
            from attrbank.training.frozen import fit_frozen
        features = features_for_stage1(job, keeps_patches=False)
        pooled = features.mapped_pooled(output / FEATURES)
        fit_frozen(load_tower(features.result), pooled, job.dataset, job.settings, output)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        build_bank(output, job.dataset, FrozenSource(model), job.settings.stage2)
