"""`run`: all three stages. Its results follow from its arguments, the files and the data set's corrections."""

from typing import Unpack

from attrbank.commands.answers import HeadAnswer, StageAnswer, stage_answer
from attrbank.commands.options import RunOptions, described
from attrbank.commands.refit import refit_answer
from attrbank.commands.resolver import latest_bank, parse_request
from attrbank.commands.stage1 import obtain_model
from attrbank.commands.stage2 import obtain_bank
from attrbank.data.load import load_dataset
from attrbank.heads.refit.checks import check_choices
from attrbank.heads.refit.losses import BUILT_IN
from attrbank.settings.conflicts import check_conflicts


class RunAnswer(HeadAnswer):
    stage1: StageAnswer
    stage2: StageAnswer
    refit: HeadAnswer


@described
def run_all(**options: Unpack[RunOptions]) -> RunAnswer:
    """Stage 1, stage 2 and refit, each on the result of the one before.

    Gives the refit's JSON, with each stage's own under `stage1`, `stage2` and `refit`.
    """
    request = parse_request(options)
    settings = request.settings()
    check_choices(settings.refit, BUILT_IN)
    check_conflicts(settings)
    dataset = load_dataset(settings.data, request.root(settings))
    model, model_reused = obtain_model(request, settings, dataset)
    bank, bank_reused = obtain_bank(request, settings, dataset, model, request.preset | request.recipe)
    head = refit_answer(request, latest_bank(request, bank), settings, {})
    return {
        **head,
        "stage1": stage_answer(model, model_reused),
        "stage2": stage_answer(bank, bank_reused),
        "refit": head,
    }
