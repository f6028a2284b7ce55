"""`stage1.method=queries`: a query for each attribute over a frozen backbone's stored patches."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from attrbank.answers.vectors import recorded_vectors
from attrbank.bank.reader import BankReader
from attrbank.core.messages import needs_extra
from attrbank.core.phrases import Described, check_phrase
from attrbank.data.described import phrases_of
from attrbank.extraction.addition import NewRows
from attrbank.extraction.queries import extract_query_bank, queried_rows
from attrbank.extraction.staging import Staging
from attrbank.network.download import dual_encoder, dual_encoder_of
from attrbank.settings.schema import Settings
from attrbank.store.result import Result
from attrbank.training.queries import fit_queries
from attrbank.workflow.features import features_for_stage1, features_of_model, pooled_features
from attrbank.workflow.methods.method import Job, Method, Start


class Queries(Method):
    frozen_features = staticmethod(partial(pooled_features, keeps_patches=True))

    def check(self, settings: Settings) -> None:
        if settings.data.phrases:
            check_phrase(settings.data.plain_phrase, "data.plain_phrase")
            dual_encoder(settings)

    def train(self, job: Job, start: Start, output: Path, scratch: Path) -> None:
        fit_queries(features_for_stage1(job, keeps_patches=True), job.dataset, job.settings.stage1, output, scratch)

    def extract(self, job: Job, model: Result, member_banks: list[Result], output: Path, scratch: Path) -> None:
        features, staging, settings = features_of_model(job, model), Staging(scratch.absolute()), job.settings.stage2
        with job.request.open_workers(default=1) as workers:
            extract_query_bank(output, job.dataset, model, features, settings, staging, workers, _phrases(job, model))

    def new_rows(self, job: Job, model: Result, bank: BankReader) -> Iterator[NewRows]:
        return queried_rows(model, features_of_model(job, model))


def _phrases(job: Job, model: Result) -> Described | None:
    phrases = phrases_of(job.dataset.attributes, job.settings.data.phrases)
    if not any(phrases):
        return None
    texts = [*filter(None, phrases), job.settings.data.plain_phrase]

    def encode(new: list[str]) -> np.ndarray:
        with needs_extra("Reading phrases"):
            from attrbank.network.text import TextTower
        return TextTower(dual_encoder_of(model.manifest)).phrase_vectors(new)

    encoder = model.manifest.inputs.weights or model.manifest.settings["model.backbone"]
    *found, plain = recorded_vectors(job.request.answers, encoder, texts, encode)
    vectors = np.zeros((len(phrases), len(plain)), np.float32)
    vectors[list(map(bool, phrases))] = found
    return Described(phrases, vectors, plain)
