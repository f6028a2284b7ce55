"""`study`."""

import os
from pathlib import Path
from typing import Any, Unpack

from attrbank.api.options import Options, PathLike, takes_options
from attrbank.api.outputs import Output, check_output, check_output_beside
from attrbank.api.refit import Heads, Losses
from attrbank.core.messages import AttrbankError, log
from attrbank.heads.refit.fit import Methods
from attrbank.report.study_tables import table_files, write_tables
from attrbank.workflow.study import StudyRunner
from attrbank.workflow.study_file import read_study


@takes_options
def run_study(
    study: PathLike,
    *,
    out: PathLike | None = None,
    plan_only: bool = False,
    overwrite: bool = False,
    losses: Losses = None,
    heads: Heads = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run a study, a preset or a TOML file, and write Markdown, CSV and LaTeX into the folder `out`.

    With `bank` or `from_key` every row refits that bank. `losses` and `heads` are as in `run_refit`.
    Returns the `plan`, and unless `plan_only`, the `rows` with `mean`, `std`, `difference` from the reference row,
    `published` and any `error`. The first three are by column, with validation's as `val_mA` and so on.
    """
    if options.get("force"):
        raise AttrbankError("A study's rows share results, so it has no --force. Run the stage in question with it.")
    definition, path = read_study(os.fspath(study))
    runner = StudyRunner(definition, dict(options), Methods.including(losses, heads))
    jobs = runner.jobs
    if all(job.error for job in jobs):
        raise AttrbankError(str(jobs[0].error))
    stem = f"{path.stem}-{jobs[0].dataset}" if options.get("dataset") or runner.bank else path.stem
    files = table_files(Path(out or "studies") / stem)
    for file in files.values():
        check_output(file, [path, *(label for dataset in runner.datasets.values() for label in dataset.label_files)])
        if runner.bank:
            check_output_beside(file, jobs[0].request, [runner.bank.result])
    result: dict[str, Any] = {"title": definition.title, "note": definition.note, "plan": [job.plan() for job in jobs]}
    for job in jobs:
        work = ", ".join(f"{count} × {stage}" for stage, count in job.to_compute.items())
        log.info(f"Plan for {job.dataset}, {job.row.name}: {job.error or work or 'nothing new to compute'}")
    if plan_only:
        return result
    outputs = [Output.claim(file, "study", (file.suffix,), overwrite) for file in files.values()]
    result |= runner.run()
    result["files"] = write_tables(result, files, path.stem)
    for output in outputs:
        output.record()
    return result
