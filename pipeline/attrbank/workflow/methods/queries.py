"""`stage1.method=queries`: a query for each attribute over a frozen backbone's stored patches."""

from pathlib import Path

import numpy as np

from attrbank.core.messages import needs_extra
from attrbank.data.described import phrases_of
from attrbank.extraction.queries import extract_query_bank
from attrbank.extraction.staging import Staging
from attrbank.store.result import Result
from attrbank.training.queries import fit_queries
from attrbank.workflow.features import features_for_stage1, features_of_model
from attrbank.workflow.methods.method import Job, Method, Start


class Queries(Method):
    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        if job.settings.data.phrases:
            with needs_extra("Reading phrases"):
                from attrbank.network.download import dual_encoder
            dual_encoder(job.settings)  # refused before the pass, and not after it
        fit_queries(features_for_stage1(job, keeps_patches=True), job.dataset, job.settings.stage1, output, scratch)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        features, staging, settings = features_of_model(job, model), Staging(scratch.absolute()), job.settings.stage2
        with job.request.open_workers(default=1) as workers:
            extract_query_bank(output, job.dataset, model, features, settings, staging, workers, _phrases(job))


def _phrases(job: Job) -> tuple[list[str], np.ndarray] | None:
    """Each attribute's phrase and its vector, which is zero for an attribute that has none."""
    phrases = phrases_of(job.dataset.attributes, job.settings.data.phrases)
    if not any(phrases):
        return None
    with needs_extra("Reading phrases"):
        from attrbank.network.download import dual_encoder
        from attrbank.network.text import phrase_vectors
    found = phrase_vectors(dual_encoder(job.settings), list(filter(None, phrases)))
    vectors = np.zeros((len(phrases), found.shape[1]), np.float32)
    vectors[list(map(bool, phrases))] = found
    return phrases, vectors
