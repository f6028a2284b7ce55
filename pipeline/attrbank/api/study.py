"""`study`: run what is not cached, and write the table."""

import os
from pathlib import Path
from typing import Any, Unpack

from attrbank.api.options import PathLike, RunOptions, takes_options
from attrbank.api.outputs import Output, check_output
from attrbank.core.errors import AttrbankError
from attrbank.core.log import log
from attrbank.report.study_tables import table_files, write_tables
from attrbank.workflow.study import (
    Datasets,
    Outcome,
    _common_f1,
    _row,
    _run,
    fill_plan,
    list_jobs,
    read_study,
)


@takes_options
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
    jobs, datasets = list_jobs(definition, dict(options)), Datasets()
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
