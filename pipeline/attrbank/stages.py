"""All three stages in one go."""

from typing import Any, Unpack

from attrbank.refit.checks import check_choices
from attrbank.refit.losses import BUILT_IN
from attrbank.refit.run import run_refit
from attrbank.request import Options, Request
from attrbank.training.stage1 import run_stage1
from attrbank.training.stage2 import run_stage2


def run_all(**options: Unpack[Options]) -> dict[str, Any]:
    """Stage 1, stage 2 and refit, each on the result of the one before.

    Gives the refit's JSON, with each stage's own under `stage1`, `stage2` and `refit`.
    """
    check_choices(Request.parse(options).settings().refit, BUILT_IN)
    model = run_stage1(**options)
    bank = run_stage2(**options | {"from_key": model["path"]})
    head = run_refit(**options | {"bank": bank["path"]})
    return {**head, "stage1": model, "stage2": bank, "refit": head}
