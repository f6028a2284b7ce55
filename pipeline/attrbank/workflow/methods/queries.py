"""`stage1.method=queries`: a query for each attribute over a frozen backbone's stored patches."""

from pathlib import Path

from attrbank.extraction.queries import extract_query_bank
from attrbank.extraction.staging import Staging
from attrbank.store.result import Result
from attrbank.training.queries import fit_queries
from attrbank.workflow.features import features_for_stage1, features_of_model
from attrbank.workflow.methods.method import Job, Method, Start


class Queries(Method):
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        fit_queries(features_for_stage1(job, keeps_patches=True), job.dataset, job.settings.stage1, output, scratch)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        features, staging = features_of_model(job, model), Staging(scratch.absolute())
        with job.request.open_workers(default=1) as workers:
            extract_query_bank(output, job.dataset, model, features, job.settings.stage2, staging, workers)
