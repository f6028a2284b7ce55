"""From a data set to features, a model and a bank. Each `obtain_` function returns one, and whether it was cached."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec.structs import replace as with_fields

from attrbank.bank.builder import FeatureSource, build_bank
from attrbank.bank.plan import planned_bytes
from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.check import check_trainable
from attrbank.data.dataset import Dataset, digest_images
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.sources import FrozenSource
from attrbank.extraction.staging import Staging
from attrbank.report.tracking import track
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import check_dataset_has_corrections, find_cached, obtain
from attrbank.settings.schema import Settings
from attrbank.settings.values import Flat, to_flat, to_settings, within
from attrbank.store.cache import Builder
from attrbank.store.files import warn_if_disk_is_short
from attrbank.store.keys import draft_manifest, first_weights
from attrbank.store.records import FEATURES
from attrbank.store.result import Inputs, Manifest, Result, write_manifest
from attrbank.workflow.rounds import first_round, keep_first_round, second_round


def obtain_model(request: Request, settings: Settings, dataset: Dataset) -> tuple[Result, bool]:
    """Train a model, or return the cached one."""
    start = None
    if dataset.first_round:
        log.info("First round: on train alone, so that choices can be made on validation.")
        start = obtain_model(request, first_round(settings), dataset.first_round)[0].location
        log.info("Second round: on train and validation.")
    return _obtain(request, settings, dataset, partial(_train, request, settings, dataset, start))


def obtain_distributed(request: Request, settings: Settings, dataset: Dataset) -> tuple[Result, bool]:
    """As `obtain_model`, in each process under torchrun."""
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import run_distributed
    start = None
    if dataset.first_round:
        start = obtain_distributed(request, first_round(settings), dataset.first_round)[0].location
    return run_distributed(
        partial(_obtain, request, settings, dataset),
        partial(decoded_pixels, dataset, settings, request.cache),
        partial(_train, request, settings, dataset, start),
        settings.run.device,
    )


def _obtain(request: Request, settings: Settings, dataset: Dataset, train: Builder) -> tuple[Result, bool]:
    draft = model_draft(dataset, settings, request.preset | request.recipe)

    def build(output: Path, scratch: Path) -> None:
        check_dataset_has_corrections(request, draft, dataset)
        known = digest_images(dataset)
        check_trainable(dataset, known, settings)
        train(output, scratch)
        known.write(output)

    model, reused = obtain(request, draft, build)
    track([model], settings.run.log, request.cache.path)
    return model, reused


def _train(
    request: Request, settings: Settings, dataset: Dataset, start: str | None, output: Path, scratch: Path
) -> None:
    """`start` is the folder of the first round's model, if this is the second."""
    with needs_extra("Stage 1"):
        from attrbank.training.fit import train_model
    if settings.stage1.method == "frozen":
        return _fit_frozen(request, settings, dataset, output, scratch)
    is_chosen = bool(within(request.recipe, "model")) or "model.backbone" in request.assigned
    settings = second_round(start, settings) if start else settings
    train_model(dataset, settings, request.cache, output, scratch, is_chosen=is_chosen)


def _fit_frozen(request: Request, settings: Settings, dataset: Dataset, output: Path, scratch: Path) -> None:
    from attrbank.extraction.features import copy_features, features_draft, write_features
    from attrbank.extraction.goat import Extraction
    from attrbank.network.factory import save_network
    from attrbank.training.frozen import fit_frozen, frozen_backbone

    network, draft = frozen_backbone(dataset, settings), features_draft(dataset, settings)

    def build(folder: Path, work: Path) -> None:
        log.info(f"Passing each image once through the frozen backbone, for {network.spec.pooled_dim:,} features.")
        backbone = work / "backbone"  # from which each worker loads it
        backbone.mkdir(exist_ok=True)
        save_network(network, backbone)
        write_manifest(backbone, draft)
        extraction = Extraction(Result.open(backbone), decoded_pixels(dataset, settings, request.cache), settings)
        with request.open_workers(default=1) as workers:
            write_features(folder, dataset, extraction, Staging(work.absolute()), workers)

    is_forced = request.force and not dataset.first_round  # whose features have just been made again
    features, _ = obtain(replace(request, force=is_forced), draft, build)
    pooled = copy_features(features, dataset, output / FEATURES, scratch)
    fit_frozen(network, pooled, dataset, settings, output)


def model_draft(dataset: Dataset, settings: Settings, recipe: Flat | None = None) -> Manifest:
    """The manifest of the model that these settings give."""
    inputs = with_fields(first_weights(settings), data=dataset.fingerprint)
    return _of_dataset(draft_manifest("stage1", settings, inputs, recipe), dataset)


def bank_draft(model: Manifest, settings: Settings, recipe: Flat | None = None) -> Manifest:
    """The manifest of the bank that these settings extract from a model."""
    draft = draft_manifest("stage2", settings, with_fields(model.inputs, upstream=model.digest), recipe)
    return with_fields(draft, upstream=model.key)


def _of_dataset(draft: Manifest, dataset: Dataset) -> Manifest:
    locations = {"data": str(dataset.root.absolute())}
    return with_fields(draft, label_files=dataset.label_file_digests(), locations=locations)


def obtain_bank(
    request: Request, settings: Settings, dataset: Dataset, model: Result, recipe: Flat
) -> tuple[Result, bool]:
    """Extract a model's bank, or return the cached one."""
    draft = _of_dataset(bank_draft(model.manifest, settings, recipe), dataset)

    def build(output: Path, scratch: Path) -> None:
        check_dataset_has_corrections(request, draft, dataset)
        if dataset.first_round:
            keep_first_round(_first_bank(request, first_round(settings), dataset.first_round, recipe), output)
        digest_images(dataset).write(output)
        if settings.stage1.method == "frozen":
            build_bank(output, dataset, FrozenSource(model), settings.stage2)
            return
        with needs_extra("Stage 2"):
            from attrbank.extraction.fine_tuned import extract_bank
            from attrbank.extraction.goat import Extraction
        with request.open_workers(default=1) as workers:
            extraction = Extraction(model, decoded_pixels(dataset, settings, request.cache), settings)
            extract_bank(output.absolute(), dataset, extraction, Staging(scratch.absolute()), workers)

    return obtain(request, draft, build)


def obtain_bank_of(
    request: Request, settings: Settings, dataset: Dataset, source: FeatureSource, inputs: Inputs
) -> tuple[Result, bool]:
    """Build the bank of a source that has no model, or return the cached one. `inputs.data` must identify both."""
    settings = to_settings(to_flat(settings) | {"model.backbone": "imported", "stage2.passes": 0})

    def build(output: Path, _scratch: Path) -> None:
        assert dataset.split is not None
        needed, _ = planned_bytes(dataset.labels, dataset.split, settings.stage2, source.dim, 0)
        warn_if_disk_is_short(output, needed, "The bank", "Lower stage2.max_plain_rows.")
        build_bank(output, dataset, source, settings.stage2)

    return obtain(request, draft_manifest("bank import", settings, inputs, request.recipe), build)


def _first_bank(request: Request, settings: Settings, dataset: Dataset, recipe: Flat) -> Result:
    model = find_cached(request.cache, model_draft(dataset, settings))
    if model is None:
        raise AttrbankError(
            "With data.train_on=train+val, the bank needs the first round's model too, and that is not in the cache. "
            f"Run `{request.command('stage1')}`."
        )
    return obtain_bank(request, settings, dataset, request.cache.hold(model), recipe)[0]
