"""A study's rows, planned and run across all stages."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError, log
from attrbank.data.dataset import Dataset
from attrbank.heads.refit.fit import Methods, check_choices, check_refit
from attrbank.resolve.datasets import Current
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import find_cached, parse_request
from attrbank.settings.schema import Settings, check_conflicts
from attrbank.settings.values import flatten, to_flat, to_settings, within
from attrbank.store.kinds import BANK_SECTIONS, sections_of
from attrbank.workflow.banks import run_stages
from attrbank.workflow.datasets import prepare_dataset
from attrbank.workflow.methods.method import Job
from attrbank.workflow.refit import DIVERGED, choose_bank_to_refit, refit_draft, refit_many, settings_at
from attrbank.workflow.stages import bank_draft, cached_model
from attrbank.workflow.study_file import Backbone, Row, Study
from attrbank.workflow.study_scores import RunScores, common_f1, differences, mean_and_spread, score_runs

STUDY_STAGES = ("stage1", "stage2", "refit")


@dataclass
class RowJob:
    """One row on one data set."""

    row: Row
    dataset: str
    request: Request
    runs: list[tuple[Backbone, Settings]]
    to_compute: dict[str, int] = field(default_factory=dict)  # by stage, leaving out what an earlier row computes
    error: str | None = None
    scores: list[RunScores] = field(default_factory=list)

    def plan(self) -> dict[str, Any]:
        return {"name": self.row.name, "dataset": self.dataset, "to_compute": self.to_compute, "error": self.error}

    def fail(self, reason: str) -> None:
        if not self.error:
            log.warning(f"The row {self.row.name!r} failed: {reason}")
        self.error, self.scores = self.error or reason, []

    def result(self, f1: float | None, reference: "RowJob") -> dict[str, Any]:
        mean, std = mean_and_spread(self.scores, f1)
        return {
            "name": self.row.name,
            "latex": self.row.latex,
            "dataset": self.dataset,
            "head": self.row.head,
            "keys": [run.key for run in self.scores],
            "mean": mean,
            "std": std,
            "difference": {} if reference is self else differences(self.scores, reference.scores),
            "published": self.row.published.get(self.dataset, {}),
            "error": self.error,
        }


RowRun = tuple[RowJob, Backbone, Settings]


class StudyRunner:
    """A study's jobs, checked and planned: on the bank that the options name, or else through all stages."""

    def __init__(self, study: Study, options: dict[str, Any], methods: Methods) -> None:
        self.study, self.methods = study, methods
        self.bank: BankReader | None = None
        self.datasets: dict[str, Dataset] = {}  # each is read and hashed once, however many rows use it
        self.changes = [flatten(row.settings, f"In the row {row.name!r}: ", joined=False) for row in study.rows]
        stated = flatten(study.settings, "In the study's settings: ", joined=False)
        stated |= flatten(options.get("settings") or {}, joined=False)
        if study.partitions and any("data.partition" in each for each in [stated, *self.changes]):
            raise AttrbankError("This study lists its partitions, so data.partition cannot be set as well.")
        options = options | {"settings": stated}
        names_bank = options.get("bank") or options.get("from_key")
        self.jobs = list(self._jobs_on_bank(options) if names_bank else self._jobs_on_datasets(options))
        self._plan()

    def _jobs(self, requests: list[Request], bases: list[Settings]) -> Iterator[RowJob]:
        """Yield each row's job, given its request and the settings that it changes."""
        rows = zip(self.study.rows, requests, settings_at(self.changes, bases, self.methods), self.changes, strict=True)
        for row, request, (first, left_out), changes in rows:
            flat = to_flat(first) | {name: changes[name] for name in left_out & changes.keys()}  # to be refused
            runs = [(backbone, to_settings(flat | seeds)) for backbone, seeds in self.study.runs(row, first)]
            yield RowJob(row, first.data.name, request, runs)

    def _jobs_on_bank(self, options: dict[str, Any]) -> Iterator[RowJob]:
        request, count = parse_request(options), len(self.study.rows)
        choice = choose_bank_to_refit(request)
        self.bank, flat = BankReader(choice.result), to_flat(choice.settings)
        for job in self._jobs([request] * count, [choice.settings] * count):
            changed = {name for _, run in job.runs for name, value in to_flat(run).items() if value != flat[name]}
            with _blaming(job.row):
                if others := sorted(name for name in changed if not name.startswith("refit.")):
                    raise AttrbankError(
                        f"with --from or --bank, a row may change only refit settings, not {', '.join(others)}. "
                        "Name the data set with --dataset instead, and the study runs every stage."
                    )
                check_refit(job.runs[0][1].refit, self.bank, self.methods)
            yield job

    def _jobs_on_datasets(self, options: dict[str, Any]) -> Iterator[RowJob]:
        """With no data set given, `data` holds a folder for each of the study's."""
        if not (options.get("dataset") or self.study.datasets):
            raise AttrbankError("This study lists no datasets. Name one with --dataset.")
        root = Path(options.get("data") or "data")
        listed: list[dict[str, Any]] = [
            options | {"dataset": name, "data": root / name} for name in self.study.datasets
        ]
        for given in [options] if options.get("dataset") else listed:
            requests = [parse_request(given | {"settings": given["settings"] | own}) for own in self.changes]
            for job in self._jobs(requests, [request.settings() for request in requests]):
                with _blaming(job.row):
                    check_conflicts(job.runs[0][1])
                    check_choices(job.runs[0][1].refit, self.methods.losses, self.methods.heads)
                yield job

    def _stage_job(self, request: Request, settings: Settings) -> Job:
        root = request.root(settings)
        if (key := repr((settings.data, root))) not in self.datasets:
            self.datasets[key] = Current.read(request, settings, root).core
        # The members of a joined model take their seeds and partition from the request.
        usual = to_flat(request.settings())
        own = {name: value for name, value in to_flat(settings).items() if value != usual[name]}
        return Job(replace(request, assigned=request.assigned | own), settings, self.datasets[key])

    def _plan(self) -> None:
        planned: set[str] = set()
        for job in self.jobs:
            try:
                for _, settings in job.runs:
                    for stage in self._missing_stages(job.request, settings):
                        if (work := repr(within(to_flat(settings), *sections_of(stage)))) not in planned:
                            planned.add(work)
                            job.to_compute[stage] = job.to_compute.get(stage, 0) + 1
            except AttrbankError as error:
                job.error = str(error)

    def _missing_stages(self, request: Request, settings: Settings) -> list[str]:
        if self.bank:
            return [] if request.cache.finished(refit_draft(self.bank, settings)) else ["refit"]
        model = cached_model(self._stage_job(request, settings))
        bank = model and find_cached(request.cache, bank_draft(model.manifest, settings))
        head = bank and request.cache.finished(refit_draft(BankReader(bank), settings))
        return [stage for stage, result in zip(STUDY_STAGES, (model, bank, head), strict=True) if result is None]

    def run(self) -> dict[str, Any]:
        """Run every job and return the table. A row that fails is noted, and the others go on."""
        by_bank: dict[str, list[RowRun]] = defaultdict(list)
        for job in self.jobs:
            for backbone, settings in job.runs:
                by_bank[repr(within(to_flat(settings), *BANK_SECTIONS))].append((job, backbone, settings))
        for runs in by_bank.values():
            if wanted := [run for run in runs if not run[0].error]:
                self._run_on_one_bank(wanted)
        by_dataset = {job.dataset: [each for each in self.jobs if each.dataset == job.dataset] for job in self.jobs}
        scores = {name: [run for job in jobs for run in job.scores] for name, jobs in by_dataset.items()}
        f1 = {name: common_f1(self.study, runs) for name, runs in scores.items()}
        references = {job.dataset: job for job in self.jobs if job.row.name == self.study.reference_name}
        return {
            "splits": {name: runs[0].split if runs else "test" for name, runs in scores.items()},
            "common_F1": f1,
            "columns": self.study.shown_columns,
            "compare": self.study.compare,
            "reference": self.study.reference_name,
            "spread": self.study.spread(),
            "rows": [job.result(f1[job.dataset], references[job.dataset]) for job in self.jobs],
            "failed": sum(bool(job.error) for job in self.jobs),
        }

    def _run_on_one_bank(self, runs: list[RowRun]) -> None:
        jobs = list({id(job): job for job, *_ in runs}.values())
        if names := [job.row.name for job in jobs if job.to_compute]:
            log.info(f"Running {jobs[0].dataset}: {'; '.join(names)}.")
        try:
            bank = self.bank or self._obtain_bank(jobs[0].request, runs[0][2])
        except AttrbankError as error:
            for job in jobs:
                job.fail(str(error))
            return
        with suppress(AttrbankError):
            return self._refit(bank, runs)
        for job in jobs:  # each apart, to find those at fault
            try:
                self._refit(bank, [run for run in runs if run[0] is job])
            except AttrbankError as error:
                job.fail(str(error))

    def _refit(self, bank: BankReader, runs: list[RowRun]) -> None:
        """Fit and score these runs, on one read of their bank."""
        fitted = refit_many(runs[0][0].request, bank, [settings for *_, settings in runs], self.methods)
        finished = []
        for (job, backbone, _), run in zip(runs, fitted, strict=True):
            if run.result:
                finished.append((job, (run.result, job.row.head, backbone)))
            else:
                job.fail(DIVERGED)
        for (job, _), scores in zip(finished, score_runs(self.study, [run for _, run in finished]), strict=True):
            if not job.error:
                job.scores.append(scores)

    def _obtain_bank(self, request: Request, settings: Settings) -> BankReader:
        request = self._stage_job(request, settings).request
        stages = run_stages(request, prepare_dataset(request, settings), request.preset | request.recipe)
        return BankReader(stages.snapshot.result)


@contextmanager
def _blaming(row: Row) -> Iterator[None]:
    try:
        yield
    except AttrbankError as error:
        raise AttrbankError(f"In the row {row.name!r}: {error}") from error
