"""`stage2`: from a cached model to a bank."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from attrbank.bank.first_round import keep_first_round
from attrbank.commands import refusals
from attrbank.commands.answers import StageAnswer, stage_answer
from attrbank.commands.options import RunOptions, described
from attrbank.commands.request import Request
from attrbank.commands.resolver import (
    already_made,
    check_dataset_has_corrections,
    choose_upstream,
    obtain,
    parse_request,
)
from attrbank.commands.stage1 import model_draft, provenance_of
from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.known import dataset_known
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.staging import Staging
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.rounds import first_round
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, to_flat, to_settings
from attrbank.store.keys import draft_manifest
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result


class Stage2Options(RunOptions, total=False):
    from_key: Annotated[str | None, "the model to build on: its key, the start of its key or its folder"]


@described
def run_stage2(**options: Unpack[Stage2Options]) -> StageAnswer:
    """Extract a bank with GOAT, or find it in the cache. Gives `key`, `path` and `reused`."""
    request = parse_request(options)
    choice = choose_upstream(request, "model", uses=("stage2.",))
    model = choice.result
    # The bank is keyed by its model's own settings, whatever the data set is called today.
    settings = to_settings(to_flat(choice.settings) | {"data.name": model.manifest.settings["data.name"]})
    check_conflicts(settings)
    if not choice.data.is_unchanged(model.manifest):
        raise refusals.other_data(request, model)
    bank = obtain_bank(request, settings, choice.data.dataset_for(model.manifest), model, choice.recipe)
    return stage_answer(*bank) | {"resolved": choice.resolved}


def obtain_bank(
    request: Request, settings: Settings, dataset: Dataset, model: Result, recipe: Flat
) -> tuple[Result, bool]:
    """The bank, and whether it was reused."""
    draft = bank_draft(model.manifest, settings, recipe, **provenance_of(dataset))

    def build(output: Path, scratch: Path) -> None:
        check_dataset_has_corrections(request, draft, dataset)
        if dataset.first_round:
            keep_first_round(_first_bank(request, first_round(settings), dataset.first_round, recipe), output)
        dataset_known(dataset).write(output)
        if settings.stage1.method == "frozen":
            from attrbank.extraction.frozen_bank import write_frozen_bank

            return write_frozen_bank(output, dataset, model, settings.stage2)
        with needs_extra("Stage 2"):
            from attrbank.extraction.bank_build import BankBuild
            from attrbank.extraction.tasks import Extraction
        with request.open_workers(default=1) as workers:
            extraction = Extraction(model, decoded_pixels(dataset, settings, request.cache), settings)
            BankBuild(dataset, extraction, Staging(scratch.absolute()), workers, output.absolute()).run()

    return obtain(request, draft, build)


def _first_bank(request: Request, settings: Settings, dataset: Dataset, recipe: Flat) -> Result:
    model = already_made(request.cache, model_draft(dataset, settings))
    if model is None:
        raise AttrbankError(
            "With data.train_on=train+val, the bank needs the first round's model too, and that is not in the cache. "
            f"Run `{request.command('stage1')}`."
        )
    return obtain_bank(request, settings, dataset, request.cache.hold(model), recipe)[0]


def bank_draft(model: Manifest, settings: Settings, recipe: Flat | None = None, **provenance: Any) -> Manifest:
    inputs = model.inputs | {"upstream": model.digest}
    return draft_manifest("stage2", settings, inputs, recipe, upstream=model.key, **provenance)
