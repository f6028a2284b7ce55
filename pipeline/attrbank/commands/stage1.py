"""`stage1`: from a data set to a cached model."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

from attrbank.commands.answers import StageAnswer, stage_answer
from attrbank.commands.options import Stage1Options, described
from attrbank.commands.request import Request
from attrbank.commands.resolver import check_dataset_has_corrections, obtain, parse_request
from attrbank.core.errors import needs_extra
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.known import dataset_known
from attrbank.data.load import load_dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.execution.torchrun import under_torchrun
from attrbank.report.loggers.tracking import track
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.rounds import first_round, going_on_from
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, within
from attrbank.store.cache import Builder
from attrbank.store.keys import draft_manifest, weight_digests
from attrbank.store.manifest import Manifest
from attrbank.store.result import Result
from attrbank.training.checks import check_trainable


@described
def run_stage1(**options: Unpack[Stage1Options]) -> StageAnswer:
    """Train backbone, projection and classifiers, or find them in the cache. Gives `key`, `path` and `reused`."""
    request = parse_request(options)
    settings = request.settings()
    check_conflicts(settings)
    dataset = load_dataset(settings.data, request.root(settings))
    if not under_torchrun():
        return stage_answer(*obtain_model(request, settings, dataset))
    start = None
    if dataset.first_round:
        start = _obtain_together(request, first_round(settings), dataset.first_round, None)["path"]
    return _obtain_together(request, settings, dataset, start)


def obtain_model(request: Request, settings: Settings, dataset: Dataset) -> tuple[Result, bool]:
    """The model, and whether it was reused."""
    start = None
    if dataset.first_round:
        log.info("First round: on train alone, so that choices can be made on validation.")
        start = obtain_model(request, first_round(settings), dataset.first_round)[0].location
        log.info("Second round: on train and validation.")
    return _obtain(request, settings, dataset, lambda *folders: _trainer(request, settings, dataset, start)(*folders))


def _obtain_together(request: Request, settings: Settings, dataset: Dataset, start: str | None) -> StageAnswer:
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import obtain_together
    return obtain_together(
        lambda lead: stage_answer(*_obtain(request, settings, dataset, lead)),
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
