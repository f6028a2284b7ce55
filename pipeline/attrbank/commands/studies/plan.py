"""What a study needs, and what of that the cache already has."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from attrbank.commands.options import RunOptions
from attrbank.commands.request import Request
from attrbank.commands.resolver import already_made, parse_request
from attrbank.commands.stage1 import model_draft
from attrbank.commands.stage2 import bank_draft
from attrbank.commands.studies.definition import Row, Study
from attrbank.core.errors import AttrbankError
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.heads.refit.checks import check_choices
from attrbank.heads.refit.losses import BUILT_IN
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.values import flatten, to_flat, within
from attrbank.store.keys import head_draft
from attrbank.store.kinds import sections_of

STUDY_STAGES = ("stage1", "stage2", "refit")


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


def list_jobs(study: Study, options: RunOptions) -> list[Job]:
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
    head = bank and request.cache.finished(head_draft("refit", bank, settings, {}))
    return [stage for stage, result in zip(STUDY_STAGES, (model, bank, head), strict=True) if result is None]
