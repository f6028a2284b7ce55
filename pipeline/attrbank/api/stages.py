"""`stage1`, `stage2` and `run`, which go from images to heads."""

from typing import Annotated, Unpack

from attrbank.api.options import HeadAnswer, RunOptions, StageAnswer, stage_answer, takes_options
from attrbank.api.refit import refit_answer
from attrbank.data.load import load_dataset
from attrbank.execution.progress import under_torchrun
from attrbank.heads.refit.fit import check_choices
from attrbank.heads.refit.solver import BUILT_IN
from attrbank.resolve import refusals
from attrbank.resolve.resolver import choose_upstream, latest_bank, parse_request
from attrbank.settings.schema import check_conflicts
from attrbank.settings.values import to_flat, to_settings
from attrbank.workflow.methods.method import Job
from attrbank.workflow.stages import obtain_bank, obtain_distributed, obtain_model


@takes_options
def run_stage1(**options: Unpack[RunOptions]) -> StageAnswer:
    """Train backbone, projection and classifiers, or find them in the cache. Returns `key`, `path` and `reused`."""
    request = parse_request(options)
    settings = request.settings()
    check_conflicts(settings)
    dataset = load_dataset(settings.data, request.root(settings))
    obtain = obtain_distributed if under_torchrun() else obtain_model
    return stage_answer(*obtain(Job(request, settings, dataset)))


class Stage2Options(RunOptions, total=False):
    from_key: Annotated[str | None, "the model to build on: its key, the start of its key or its folder"]


@takes_options
def run_stage2(**options: Unpack[Stage2Options]) -> StageAnswer:
    """Extract a bank with GOAT, or find it in the cache. Returns `key`, `path` and `reused`."""
    request = parse_request(options)
    choice = choose_upstream(request, "model", uses=("stage2.",))
    model = choice.result
    # The bank is keyed by its model's own settings, whatever the data set is called today.
    settings = to_settings(to_flat(choice.settings) | {"data.name": model.manifest.settings["data.name"]})
    check_conflicts(settings)
    if not choice.data.is_unchanged(model.manifest):
        raise refusals.other_data(request, model)
    bank = obtain_bank(Job(request, settings, choice.data.dataset_for(model.manifest)), model, choice.recipe)
    return stage_answer(*bank) | {"resolved": choice.resolved}


class RunAnswer(HeadAnswer):
    stage1: StageAnswer
    stage2: StageAnswer


@takes_options
def run_all(**options: Unpack[RunOptions]) -> RunAnswer:
    """Stage 1, stage 2 and refit, each on the result of the one before.

    Returns the refit's JSON, with that of the earlier stages under `stage1` and `stage2`.
    """
    request = parse_request(options)
    settings = request.settings()
    check_choices(settings.refit, BUILT_IN)
    check_conflicts(settings)
    job = Job(request, settings, load_dataset(settings.data, request.root(settings)))
    model, model_reused = obtain_model(job)
    bank, bank_reused = obtain_bank(job, model, request.preset | request.recipe)
    head = refit_answer(request, latest_bank(request, bank), settings, {})
    return {**head, "stage1": stage_answer(model, model_reused), "stage2": stage_answer(bank, bank_reused)}
