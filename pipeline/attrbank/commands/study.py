"""`study`: run what is not cached, and write the table."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, Unpack

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.commands.options import PathLike, RunOptions, described
from attrbank.commands.outputs import Output, check_output
from attrbank.commands.refit import refit_one
from attrbank.commands.request import Request
from attrbank.commands.resolver import latest_bank
from attrbank.commands.stage1 import obtain_model
from attrbank.commands.stage2 import obtain_bank
from attrbank.commands.studies.definition import read_study
from attrbank.commands.studies.plan import Datasets, Job, fill_plan, list_jobs
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.evaluation.curves import accuracy_at, sliding_curve
from attrbank.evaluation.seeds import over_seeds
from attrbank.heads.head import Head
from attrbank.report.study_tables import table_files, write_tables
from attrbank.store.figures import read_figures


@dataclass(frozen=True)
class Outcome:
    """One seed of one row."""

    key: str
    split: str
    figures: dict[str, float | None]
    curve: np.ndarray


@described
def run_study(
    study: PathLike,
    *,
    out: PathLike | None = None,
    plan_only: bool = False,
    overwrite: bool = False,
    **options: Unpack[RunOptions],
) -> dict[str, Any]:
    """Run a study, a preset or a TOML file, and write Markdown, CSV and LaTeX into the folder `out`.

    Gives the `plan`, and unless `plan_only`, the `rows` with `mean`, `std`, `published` and any `error`.
    """
    if options.get("force"):
        raise AttrbankError("A study's rows share results, so it has no --force. Run the stage in question with it.")
    definition, path = read_study(os.fspath(study))
    jobs, datasets = list_jobs(definition, options), Datasets()
    fill_plan(jobs, datasets)
    if all(job.error for job in jobs):
        raise AttrbankError(str(jobs[0].error))
    stem = f"{path.stem}-{jobs[0].dataset}" if options.get("dataset") else path.stem
    files = table_files(Path(out or "studies") / stem)
    for file in files.values():
        check_output(file, [path, *datasets.label_files()])
    result: dict[str, Any] = {
        "title": definition.title,
        "note": definition.note,
        "plan": [job.summary() for job in jobs],
    }
    for job in jobs:
        work = ", ".join(f"{count} × {stage}" for stage, count in job.to_compute.items())
        log.info(f"Plan for {job.dataset}, {job.row.name}: {job.error or work or 'nothing new to compute'}")
    if plan_only:
        return result

    outputs = [Output.claim(file, "study", (file.suffix,), overwrite) for file in files.values()]
    outcomes = [_run(job, datasets) for job in jobs]
    by_dataset: dict[str, list[Outcome]] = {job.dataset: [] for job in jobs}
    for job, seeds in zip(jobs, outcomes, strict=True):
        by_dataset[job.dataset] += seeds
    result["splits"] = {name: seeds[0].split if seeds else "test" for name, seeds in by_dataset.items()}
    result["common_F1"] = {name: definition.common_f1 or _common_f1(seeds) for name, seeds in by_dataset.items()}
    result["rows"] = [
        _row(job, seeds, result["common_F1"][job.dataset]) for job, seeds in zip(jobs, outcomes, strict=True)
    ]
    result["failed"] = sum(bool(job.error) for job in jobs)
    result["files"] = write_tables(result, files)
    for output in outputs:
        output.record()
    return result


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
