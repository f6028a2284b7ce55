"""`stage1`, `stage2` and `run`, which go from images to heads."""

from typing import Annotated, Unpack

from attrbank.api.options import HeadJson, Option, RunOptions, StageJson, stage_json, takes_options
from attrbank.api.refit import refit_json
from attrbank.execution.progress import under_torchrun
from attrbank.heads.refit.fit import check_choices
from attrbank.heads.refit.losses import BUILT_IN
from attrbank.resolve import refusals
from attrbank.resolve.request import PathLike
from attrbank.resolve.resolver import announce, choose_result, parse_request
from attrbank.settings.schema import check_conflicts
from attrbank.settings.values import to_flat, to_settings
from attrbank.workflow.banks import run_stages
from attrbank.workflow.datasets import prepare_dataset
from attrbank.workflow.methods.method import Job
from attrbank.workflow.stages import obtain_bank, obtain_distributed, obtain_model


@takes_options
def run_stage1(*, init: PathLike | None = None, **options: Unpack[RunOptions]) -> StageJson:
    """Train backbone, projection and classifiers, or find them in the cache. Returns `key`, `path` and `reused`.

    `init` is a model, export or weights file to start from, as in the setting `stage1.init`.
    """
    if init:
        options["settings"] = {**(options.get("settings") or {}), "stage1.init": str(init)}
    request = parse_request(options)
    current = prepare_dataset(request, request.settings())
    obtain = obtain_distributed if under_torchrun() else obtain_model
    return stage_json(*obtain(Job(request, current.settings, current.core)))


class Stage2Options(RunOptions, total=False):
    from_key: Annotated[str | None, Option("--from", "KEY", "Build on this model: its key, name or folder.")]


@takes_options
def run_stage2(**options: Unpack[Stage2Options]) -> StageJson:
    """Extract a bank with GOAT, or find it in the cache. Returns `key`, `path` and `reused`."""
    request = parse_request(options)
    choice = choose_result(request, "model")
    announce(request, choice, uses=("stage2.",))
    model = choice.result
    # The bank is keyed by its model's own settings, whatever the data set is called today.
    settings = to_settings(to_flat(choice.settings) | {"data.name": model.manifest.settings["data.name"]})
    check_conflicts(settings)
    if not choice.data.is_unchanged(model):
        raise refusals.other_data(request, model)
    bank = obtain_bank(Job(request, settings, choice.data.dataset_for(model.manifest)), model, choice.recipe)
    return stage_json(*bank) | {"resolved": choice.resolved}


class RunJson(HeadJson):
    stage1: StageJson
    stage2: StageJson


@takes_options
def run_all(**options: Unpack[RunOptions]) -> RunJson:
    """Stage 1, stage 2 and refit, each on the result of the one before.

    Returns the refit's JSON, with that of the earlier stages under `stage1` and `stage2`.
    """
    request = parse_request(options)
    settings = request.settings()
    check_choices(settings.refit, BUILT_IN)
    stages = run_stages(request, prepare_dataset(request, settings), request.preset | request.recipe)
    head = refit_json(request, stages.snapshot.result, settings, {})
    return {**head, "stage1": stage_json(*stages.model), "stage2": stage_json(*stages.bank)}
