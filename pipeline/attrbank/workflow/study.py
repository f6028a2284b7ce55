"""A study: the rows of a table as settings, planned and run across all stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError, log
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.evaluation.metrics import over_seeds
from attrbank.evaluation.scores import accuracy_at, sliding_curve
from attrbank.heads.head import Head
from attrbank.heads.refit.fit import Methods, check_choices, check_refit
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import find_cached, latest_bank, parse_request
from attrbank.settings.schema import Settings, check_conflicts
from attrbank.settings.values import Flat, find_toml, flatten, read_toml, to_flat, to_settings, within
from attrbank.store.kinds import sections_of
from attrbank.store.records import read_metrics
from attrbank.store.result import Result
from attrbank.workflow.methods.method import Job
from attrbank.workflow.refit import choose_bank, refit_draft, refit_one
from attrbank.workflow.stages import bank_draft, cached_model, obtain_bank, obtain_model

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
        """Return the row's settings for each of its seeds."""
        name, count = ("refit.seed", self.seeds) if row.head == "refit" else ("stage1.seed", self.stage1_seeds)
        settings = flatten(row.settings, f"In the row {row.name!r}: ")
        return [settings] if name in settings or count == 1 else [settings | {name: seed} for seed in range(count)]


def read_study(name: str) -> tuple[Study, Path]:
    """Read a preset or a TOML file, and return the study and its path."""
    path, _ = find_toml(name, "studies")
    try:
        return msgspec.convert(read_toml(path), Study), path
    except msgspec.ValidationError as error:
        raise AttrbankError(f"{path} is not a valid study: {error}.") from error


@dataclass(frozen=True)
class Outcome:
    """One seed of one row."""

    key: str
    split: str
    metrics: dict[str, float | None]
    curve: np.ndarray


@dataclass
class RowRun:
    """One row on one data set."""

    row: Row
    dataset: str
    seeds: list[tuple[Request, Settings]]
    to_compute: dict[str, int] = field(default_factory=dict)  # by stage, leaving out what an earlier row computes
    error: str | None = None
    outcomes: list[Outcome] = field(default_factory=list)

    def plan(self) -> dict[str, Any]:
        return {"name": self.row.name, "dataset": self.dataset, "to_compute": self.to_compute, "error": self.error}

    def result(self, common_f1: float | None) -> dict[str, Any]:
        runs = [seed.metrics | {"mA_at_common_F1": accuracy_at(seed.curve, common_f1 or 0)} for seed in self.outcomes]
        mean, std = over_seeds(runs)
        keys, published = [seed.key for seed in self.outcomes], self.row.published.get(self.dataset, {})
        row = {"name": self.row.name, "dataset": self.dataset, "head": self.row.head, "keys": keys}
        return row | {"mean": mean, "std": std, "published": published, "error": self.error}


class StudyRunner:
    """A study's jobs, checked and planned: on the bank that the options name, or else through all stages."""

    def __init__(self, study: Study, options: dict[str, Any], methods: Methods) -> None:
        self.study, self.methods = study, methods
        self.bank: BankReader | None = None
        self.datasets: dict[str, Dataset] = {}  # each is read and hashed once, however many rows use it
        names_bank = options.get("bank") or options.get("from_key")
        self.jobs = list(self._jobs_on_bank(options) if names_bank else self._jobs_on_datasets(options))
        self._plan()

    def _jobs_on_bank(self, options: dict[str, Any]) -> Iterator[RowRun]:
        request = parse_request(options)
        choice = choose_bank(request)
        self.bank, flat = BankReader(choice.result), to_flat(choice.settings)
        for row in self.study.rows:
            seeded = self.study.seeded(row)
            changed = {name for own in seeded for name in own if own[name] != flat[name]}
            with _blaming(row):
                if others := sorted(name for name in changed if not name.startswith("refit.")):
                    raise AttrbankError(
                        f"with --from or --bank, a row may change only refit settings, not {', '.join(others)}. "
                        "Name the data set with --dataset instead, and the study runs every stage."
                    )
                wanted = [to_settings(flat | own) for own in seeded]
                check_refit(wanted[0].refit, self.bank, self.methods)
            yield RowRun(row, choice.settings.data.name, [(request, settings) for settings in wanted])

    def _jobs_on_datasets(self, options: dict[str, Any]) -> Iterator[RowRun]:
        """With no data set given, `data` holds a folder for each of the study's."""
        if not (options.get("dataset") or self.study.datasets):
            raise AttrbankError("This study lists no datasets. Name one with --dataset.")
        stated, root = flatten(options.get("settings") or {}), Path(options.get("data") or "data")
        listed = [options | {"dataset": name, "data": root / name} for name in self.study.datasets]
        for given in [options] if options.get("dataset") else listed:
            for row in self.study.rows:
                requests = [parse_request(given | {"settings": stated | own}) for own in self.study.seeded(row)]
                settings = requests[0].settings()
                with _blaming(row):
                    check_conflicts(settings)
                    check_choices(settings.refit, self.methods.losses, self.methods.heads)
                yield RowRun(row, settings.data.name, [(request, request.settings()) for request in requests])

    def _dataset(self, request: Request, settings: Settings) -> Dataset:
        root = request.root(settings)
        if (key := repr((settings.data, root))) not in self.datasets:
            self.datasets[key] = load_dataset(settings.data, root)
        return self.datasets[key]

    def _plan(self) -> None:
        planned: set[str] = set()
        for job in self.jobs:
            try:
                for request, settings in job.seeds:
                    for stage in self._missing_stages(request, settings):
                        if (work := repr(within(to_flat(settings), *sections_of(stage)))) not in planned:
                            planned.add(work)
                            job.to_compute[stage] = job.to_compute.get(stage, 0) + 1
            except AttrbankError as error:
                job.error = str(error)

    def _missing_stages(self, request: Request, settings: Settings) -> list[str]:
        if self.bank:
            return [] if request.cache.finished(refit_draft(self.bank, settings)) else ["refit"]
        model = cached_model(Job(request, settings, self._dataset(request, settings)))
        bank = model and find_cached(request.cache, bank_draft(model.manifest, settings))
        head = bank and request.cache.finished(refit_draft(BankReader(bank), settings))
        return [stage for stage, result in zip(STUDY_STAGES, (model, bank, head), strict=True) if result is None]

    def run(self) -> dict[str, Any]:
        """Run every job and return the table. A row that fails is noted, and the others go on."""
        by_dataset: dict[str, list[Outcome]] = {job.dataset: [] for job in self.jobs}
        for job in [job for job in self.jobs if not job.error]:
            if job.to_compute:
                log.info(f"Running {job.dataset}, {job.row.name}.")
            try:
                job.outcomes = [_outcome(self._refit(*seed), job.row.head) for seed in job.seeds]
            except AttrbankError as error:
                job.error = str(error)
                log.warning(f"The row {job.row.name!r} failed: {error}")
            by_dataset[job.dataset] += job.outcomes
        common_f1 = {name: self.study.common_f1 or _common_f1(outcomes) for name, outcomes in by_dataset.items()}
        return {
            "splits": {name: outcomes[0].split if outcomes else "test" for name, outcomes in by_dataset.items()},
            "common_F1": common_f1,
            "rows": [job.result(common_f1[job.dataset]) for job in self.jobs],
            "failed": sum(bool(job.error) for job in self.jobs),
        }

    def _refit(self, request: Request, settings: Settings) -> Result:
        if self.bank:
            return refit_one(request, self.bank, settings, self.methods)[0]
        job = Job(request, settings, self._dataset(request, settings))
        model, _ = obtain_model(job)
        bank, _ = obtain_bank(job, model, request.preset | request.recipe)
        return refit_one(request, BankReader(latest_bank(request, bank)), settings, self.methods)[0]


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except AttrbankError as error:
        raise AttrbankError(f"In the row {row.name!r}: {error}") from error


def _outcome(refit: Result, head: str) -> Outcome:
    scores, stored = Head.read(refit).scores, read_metrics(refit).metrics
    split = scores.headline_split()
    if split is None:
        raise AttrbankError("There are no test or validation images to score.")
    metrics = {name: stored[head][split][name] for name in ("mA", "F1", "mAP")}
    metrics |= {"mA_unseen": stored[head].get("test_unseen", {}).get("mA")}
    metrics |= {f"prior_shift_{name}": stored["prior_shift"][split][name] for name in ("mA", "F1")}
    logits = scores.logits if head == "refit" else scores.stage1
    return Outcome(refit.key, split, metrics, sliding_curve(scores, logits, scores.splits()[split]))


def _common_f1(outcomes: list[Outcome]) -> float | None:
    """Return the rows' median F1 as a whole number, lowered until every curve reaches it."""
    if not outcomes:
        return None
    peak = min(outcome.curve[:, 1].max() for outcome in outcomes)
    return float(min(round(median(outcome.metrics["F1"] or 0 for outcome in outcomes)), int(peak)))
