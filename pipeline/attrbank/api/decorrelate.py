"""`decorrelate`: classifiers whose groups compete for features."""

from pathlib import Path
from typing import Any, Unpack, cast

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.api.options import FitOptions, HeadJson, head_json, takes_options
from attrbank.bank.reader import BankReader
from attrbank.core.messages import AttrbankError, log
from attrbank.heads.decorrelation import choose_groups, feature_kind, fit_decorrelated, groups_digest
from attrbank.report.tracking import track
from attrbank.resolve.resolver import parse_request
from attrbank.settings.schema import DecorrelateSettings
from attrbank.store.files import write_csv
from attrbank.store.keys import head_draft
from attrbank.store.result import Inputs
from attrbank.workflow.banks import choose_bank

LOCALISATION = "localisation.csv"


class DecorrelateJson(HeadJson):
    lambdas: list[dict[str, Any]]
    selected_on: str
    selected: dict[str, Any]
    best: dict[str, dict[str, Any]]
    too_few_hard_seen: list[str]
    not_fitted: list[str]
    competing_groups: dict[str, list[str]]
    localisation: dict[str, Any] | None


@takes_options
def run_decorrelate(**options: Unpack[FitOptions]) -> DecorrelateJson:
    """Fit classifiers whose groups compete for feature dimensions, with lambda chosen on validation.

    Returns a refit's JSON with the head `decorrelated`, and the metrics at each lambda under `lambdas`.
    """
    request = parse_request(options)
    choice = choose_bank(request, uses=("decorrelate.",))
    bank, wanted = BankReader(choice.result), choice.settings.decorrelate
    kind, groups = feature_kind(wanted, bank), choose_groups(wanted.groups, bank.meta)
    if not bank.can_choose(choice.settings.refit.least_labels) and len(wanted.lambdas or range(wanted.path_length)) > 1:
        raise AttrbankError(
            "This bank has too few validation labels to choose lambda on. Give one in decorrelate.lambdas."
        )
    # The key holds the groups themselves, and not the file that they came from.
    keyed = with_fields(choice.settings, decorrelate=with_fields(wanted, groups="preset"))
    draft = head_draft("decorrelate", choice.result, keyed, Inputs(groups=groups_digest(groups)))

    def build(output: Path, _scratch: Path) -> None:
        head = fit_decorrelated(bank, kind, groups, wanted)
        head.write(output)
        if found := head.meta.details["localisation"]:
            rows = ([name, *np.round(shares, 4).tolist()] for name, shares in found["shares"].items())
            write_csv(output / LOCALISATION, ["attribute", *found["windows"]], rows)

    result, reused = request.cache.produce(draft, build, request.force)
    track([result], choice.settings.run.log, request.cache.path)
    answer = cast(DecorrelateJson, head_json(result, reused, choice.result))
    _warn(answer, wanted)
    return answer | {"resolved": choice.resolved}


def _warn(result: DecorrelateJson, settings: DecorrelateSettings) -> None:
    if unconverged := [f"{point['lambda']:.3g}" for point in result["lambdas"] if not point["converged"]]:
        log.warning(f"The solver has not converged at lambda {', '.join(unconverged)}. Raise decorrelate.iterations.")
    if settings.select == "hard-seen" and result["selected_on"] != "hard_seen":
        log.warning("No attribute has enough hard-seen images, so lambda was chosen on all of validation.")
    if names := ", ".join(result["not_fitted"]):
        log.warning(f"These attributes have a single class in train, and are left out: {names}.")
