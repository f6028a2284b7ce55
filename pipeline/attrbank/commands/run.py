"""All three stages in one go."""

from typing import Any, Unpack

from attrbank.commands.refit import run_refit
from attrbank.commands.request import Options, Request
from attrbank.commands.stage1 import run_stage1
from attrbank.commands.stage2 import run_stage2
from attrbank.heads.refit.checks import check_choices
from attrbank.heads.refit.losses import BUILT_IN


def run_all(**options: Unpack[Options]) -> dict[str, Any]:
    """Stage 1, stage 2 and refit, each on the result of the one before.

    Gives the refit's JSON, with each stage's own under `stage1`, `stage2` and `refit`.
    """
    check_choices(Request.parse(options).settings().refit, BUILT_IN)
    model = run_stage1(**options)
    bank = run_stage2(**options | {"from_key": model["path"]})
    head = run_refit(**options | {"bank": bank["path"]})
    return {**head, "stage1": model, "stage2": bank, "refit": head}
