"""`stage1`: from a data set to a cached model."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

from attrbank.commands.answers import StageAnswer, stage_answer
from attrbank.commands.options import Stage1Options, described
from attrbank.commands.request import Request
from attrbank.commands.resolver import obtain, parse_request
from attrbank.core.errors import needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.known import dataset_known
from attrbank.data.load import load_dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.execution.torchrun import under_torchrun
from attrbank.report.loggers.tracking import track
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat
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
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import obtain_together
    return obtain_together(
        lambda lead: stage_answer(*obtain_model(request, settings, dataset, lead)),
        partial(decoded_pixels, dataset, settings, request.cache),
        _trainer(request, settings, dataset),
        settings.run.device,
    )


def obtain_model(
    request: Request, settings: Settings, dataset: Dataset, train: Builder | None = None
) -> tuple[Result, bool]:
    """The model, and whether it was reused. `train` takes the place of training in this process alone."""

    def build(output: Path, scratch: Path) -> None:
        known = dataset_known(dataset)
        check_trainable(dataset, known, settings)
        (train or _trainer(request, settings, dataset))(output, scratch)
        known.write(output)

    model, reused = obtain(request, model_draft(dataset, settings, request.preset | request.recipe), build)
    track([model], settings.run.log, request.cache.path)
    return model, reused


def _trainer(request: Request, settings: Settings, dataset: Dataset) -> Builder:
    with needs_extra("Stage 1"):
        from attrbank.training.fit import train_model
        from attrbank.training.frozen import fit_frozen
    train = fit_frozen if settings.stage1.method == "frozen" else train_model
    return partial(train, dataset, settings, request.cache)


def model_draft(dataset: Dataset, settings: Settings, recipe: Flat | None = None) -> Manifest:
    inputs = {"data": dataset.fingerprint, **weight_digests(settings)}
    version = 2 if settings.stage1.method == "frozen" or settings.model.pooling == "stripes" else 1
    return draft_manifest("stage1", settings, inputs, recipe, version=version, **provenance_of(dataset))


def provenance_of(dataset: Dataset) -> dict[str, Any]:
    return {"label_files": dataset.label_file_digests(), "locations": {"data": str(dataset.root.absolute())}}
