"""From a data set to a model and a bank, each found in the cache or built.

The first is a usual run on train alone, and all that is chosen is chosen on its validation images. The second goes on
from its model with those images too, and takes those choices as they are.
"""

from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace as with_fields

from attrbank.bank.reader import keep_first_round
from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.log import log
from attrbank.data.dataset import Dataset, dataset_known
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.staging import Staging
from attrbank.report.loggers.tracking import track
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import (
    already_made,
    check_dataset_has_corrections,
    obtain,
)
from attrbank.settings.schema import Settings, Stage1Settings
from attrbank.settings.values import Flat, within
from attrbank.store.cache import Builder
from attrbank.store.keys import draft_manifest, weight_digests
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result
from attrbank.training.checks import check_trainable

RATE_SHARE = 0.4  # of the first round's rates: enough to learn new images, and too little to undo the old


def first_round(settings: Settings) -> Settings:
    return with_fields(
        settings,
        data=with_fields(settings.data, train_on="train"),
        stage1=with_fields(settings.stage1, final_epochs=Stage1Settings().final_epochs),
    )


def going_on_from(model_folder: str, settings: Settings) -> Settings:
    """What stage 1 does in the second round."""
    recipe = settings.stage1
    recipe = with_fields(
        recipe,
        init=model_folder,
        epochs=recipe.final_epochs,
        early_epochs=0,
        early_size=None,
        schedule="one-cycle",
        lr=RATE_SHARE * recipe.lr,
        backbone_lr=RATE_SHARE * (recipe.backbone_lr or recipe.lr),
    )
    return with_fields(settings, stage1=recipe)


def obtain_model(request: Request, settings: Settings, dataset: Dataset) -> tuple[Result, bool]:
    """The model, and whether it was reused."""
    start = None
    if dataset.first_round:
        log.info("First round: on train alone, so that choices can be made on validation.")
        start = obtain_model(request, first_round(settings), dataset.first_round)[0].location
        log.info("Second round: on train and validation.")
    return _obtain(request, settings, dataset, lambda *folders: _trainer(request, settings, dataset, start)(*folders))


def obtain_distributed(
    request: Request, settings: Settings, dataset: Dataset, start: str | None
) -> tuple[Result, bool]:
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import obtain_together
    return obtain_together(
        partial(_obtain, request, settings, dataset),
        partial(decoded_pixels, dataset, settings, request.cache),
        _trainer(request, settings, dataset, start),
        settings.run.device,
    )


def _obtain(request: Request, settings: Settings, dataset: Dataset, train: Builder) -> tuple[Result, bool]:
    draft = model_draft(dataset, settings, request.preset | request.recipe)

    def build(output: Path, scratch: Path) -> None:
        check_dataset_has_corrections(request, draft, dataset)
        known = dataset_known(dataset)
        check_trainable(dataset, known, settings)
        train(output, scratch)
        known.write(output)

    model, reused = obtain(request, draft, build)
    track([model], settings.run.log, request.cache.path)
    return model, reused


def _trainer(request: Request, settings: Settings, dataset: Dataset, start: str | None) -> Builder:
    """`start` is the folder of the first round's model, if this is the second."""
    with needs_extra("Stage 1"):
        from attrbank.training.fit import train_model
        from attrbank.training.frozen import fit_frozen
    if settings.stage1.method == "frozen":
        return partial(fit_frozen, dataset, settings, request.cache)
    is_chosen = bool(within(request.recipe, "model")) or "model.backbone" in request.assigned
    settings = going_on_from(start, settings) if start else settings
    return partial(train_model, dataset, settings, request.cache, is_chosen=is_chosen)


def model_draft(dataset: Dataset, settings: Settings, recipe: Flat | None = None) -> Manifest:
    inputs = {"data": dataset.fingerprint, **weight_digests(settings)}
    return draft_manifest("stage1", settings, inputs, recipe, **provenance_of(dataset))


def provenance_of(dataset: Dataset) -> dict[str, Any]:
    return {"label_files": dataset.label_file_digests(), "locations": {"data": str(dataset.root.absolute())}}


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
            from attrbank.extraction.goat import Extraction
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
