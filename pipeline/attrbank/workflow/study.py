"""A study: the rows of a table as settings, planned and run across all stages."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.evaluation.metrics import over_seeds
from attrbank.evaluation.scores import accuracy_at, sliding_curve
from attrbank.heads.head import Head
from attrbank.heads.refit.fit import check_choices
from attrbank.heads.refit.losses import BUILT_IN
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import already_made, latest_bank, parse_request
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.values import Flat, find_toml, flatten, read_toml, to_flat, within
from attrbank.store.keys import head_draft
from attrbank.store.kinds import sections_of
from attrbank.store.manifest import Inputs
from attrbank.store.records import read_figures
from attrbank.workflow.refit import refit_one
from attrbank.workflow.stages import bank_draft, model_draft, obtain_bank, obtain_model

Seeds = Annotated[int, msgspec.Meta(ge=1, le=100)]

STUDY_STAGES = ("stage1", "stage2", "refit")


class Row(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    head: Literal["refit", "stage1", "prior_shift"] = "refit"
    settings: dict[str, Any] = {}
    published: dict[str, dict[Literal["mA", "F1"], float]] = {}  # by data set


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    rows: Annotated[list[Row], msgspec.Meta(min_length=1)]
    note: str = ""
    datasets: list[str] = []
    seeds: Seeds = 3  # of a refit, on one bank
    stage1_seeds: Seeds = 1  # of a row that shows stage 1 or its prior shift
    common_f1: float | None = None

    def seeded(self, row: Row) -> list[Flat]:
        """The row's settings for each of its seeds."""
        name, count = ("refit.seed", self.seeds) if row.head == "refit" else ("stage1.seed", self.stage1_seeds)
        settings = flatten(row.settings, f"In the row {row.name!r}: ")
        return [settings] if name in settings or count == 1 else [settings | {name: seed} for seed in range(count)]


def read_study(name: str) -> tuple[Study, Path]:
    path, _ = find_toml(name, "studies")
    try:
        return msgspec.convert(read_toml(path), Study), path
    except msgspec.ValidationError as error:
        raise AttrbankError(f"{path} is not a valid study: {error}.") from error


@dataclass
class Job:
    """One row on one data set."""

    row: Row
    requests: list[Request]  # one a seed
    to_compute: dict[str, int] = field(default_factory=dict)  # by stage, leaving out what an earlier row computes
    error: str | None = None

    @property
    def dataset(self) -> str:
        return self.requests[0].stated["data.name"]

    def summary(self) -> dict[str, Any]:
        return {"name": self.row.name, "dataset": self.dataset, "to_compute": self.to_compute, "error": self.error}


class Datasets:
    """Reads and hashes each data set once, however many rows use it."""

    def __init__(self) -> None:
        self._loaded: dict[str, Dataset] = {}

    def of(self, request: Request) -> Dataset:
        settings = request.settings()
        root = request.root(settings)
        key = repr((settings.data, root))
        if key not in self._loaded:
            self._loaded[key] = load_dataset(settings.data, root)
        return self._loaded[key]

    def label_files(self) -> list[Path]:
        return [file for dataset in self._loaded.values() for file in dataset.label_files]


def list_jobs(study: Study, options: dict[str, Any]) -> list[Job]:
    """Every row's settings, checked. With no data set given, `data` holds a folder for each of the study's."""
    per_dataset = [options]
    if not options.get("dataset"):
        if not study.datasets:
            raise AttrbankError("This study lists no datasets. Name one with --dataset.")
        per_dataset = [
            options | {"dataset": name, "data": Path(options.get("data") or "data") / name} for name in study.datasets
        ]
    stated, jobs = flatten(options.get("settings") or {}), []
    for given in per_dataset:
        for row in study.rows:
            jobs.append(Job(row, [parse_request(given | {"settings": stated | own}) for own in study.seeded(row)]))
            settings = jobs[-1].requests[0].settings()
            try:
                check_conflicts(settings)
                check_choices(settings.refit, BUILT_IN)
            except AttrbankError as error:
                raise AttrbankError(f"In the row {row.name!r}: {error}") from error
    return jobs


def fill_plan(jobs: list[Job], datasets: Datasets) -> None:
    planned: set[str] = set()
    for job in jobs:
        try:
            for request in job.requests:
                flat = to_flat(request.settings())
                for stage in _missing_stages(request, datasets.of(request)):
                    if (work := repr(within(flat, *sections_of(stage)))) not in planned:
                        planned.add(work)
                        job.to_compute[stage] = job.to_compute.get(stage, 0) + 1
        except AttrbankError as error:
            job.error = str(error)


def _missing_stages(request: Request, dataset: Dataset) -> list[str]:
    settings = request.settings()
    model = already_made(request.cache, model_draft(dataset, settings))
    bank = model and already_made(request.cache, bank_draft(model.manifest, settings))
    head = bank and request.cache.finished(head_draft("refit", bank, settings, Inputs()))
    return [stage for stage, result in zip(STUDY_STAGES, (model, bank, head), strict=True) if result is None]


@dataclass(frozen=True)
class Outcome:
    """One seed of one row."""

    key: str
    split: str
    figures: dict[str, float | None]
    curve: np.ndarray


def _run(job: Job, datasets: Datasets) -> list[Outcome]:
    """A row that fails is noted, and the others go on."""
    if job.error:
        return []
    if job.to_compute:
        log.info(f"Running {job.dataset}, {job.row.name}.")
    try:
        return [_outcome(request, job.row.head, datasets) for request in job.requests]
    except AttrbankError as error:
        job.error = str(error)
        log.warning(f"The row {job.row.name!r} failed: {error}")
        return []


def _outcome(request: Request, head: str, datasets: Datasets) -> Outcome:
    settings, dataset = request.settings(), datasets.of(request)
    model, _ = obtain_model(request, settings, dataset)
    bank, _ = obtain_bank(request, settings, dataset, model, request.preset | request.recipe)
    refit, _ = refit_one(request, BankReader(latest_bank(request, bank)), settings, {})
    scores, metrics = Head.read(refit).scores, read_figures(refit).metrics
    split = scores.headline_split()
    if split is None:
        raise AttrbankError("There are no test or validation images to score.")
    figures = {name: metrics[head][split][name] for name in ("mA", "F1", "mAP")}
    figures |= {"mA_unseen": metrics[head].get("test_unseen", {}).get("mA")}
    figures |= {f"prior_shift_{name}": metrics["prior_shift"][split][name] for name in ("mA", "F1")}
    logits = scores.logits if head == "refit" else scores.stage1
    return Outcome(refit.key, split, figures, sliding_curve(scores, logits, scores.splits()[split]))


def _common_f1(outcomes: list[Outcome]) -> float | None:
    """The rows' median F1 as a whole number, lowered until every curve reaches it."""
    if not outcomes:
        return None
    peak = min(outcome.curve[:, 1].max() for outcome in outcomes)
    return float(min(round(median(outcome.figures["F1"] or 0 for outcome in outcomes)), int(peak)))


def _row(job: Job, seeds: list[Outcome], common_f1: float | None) -> dict[str, Any]:
    mean, std = over_seeds(
        [seed.figures | {"mA_at_common_F1": accuracy_at(seed.curve, common_f1 or 0)} for seed in seeds]
    )
    row = {"name": job.row.name, "dataset": job.dataset, "head": job.row.head, "keys": [seed.key for seed in seeds]}
    return row | {"mean": mean, "std": std, "published": job.row.published.get(job.dataset, {}), "error": job.error}
