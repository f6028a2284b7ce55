"""The features of a frozen backbone: taken from the cache, or made by one pass over the images."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace as with_fields

from attrbank.bank.features import Features
from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.features import features_draft, write_features
from attrbank.extraction.staging import Staging
from attrbank.resolve.resolver import obtain
from attrbank.settings.values import to_flat, to_settings
from attrbank.store.files import folder_size, warn_if_disk_is_short, write_json
from attrbank.store.keys import first_weights
from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Manifest, Result, write_manifest
from attrbank.workflow.methods.method import Job

if TYPE_CHECKING:
    from attrbank.network.tower import Tower


def features_for_stage1(job: Job, keeps_patches: bool) -> Features:
    """Return the features of the backbone that the settings name."""

    def tower() -> "Tower":
        from attrbank.training.frozen import frozen_tower

        return frozen_tower(job.dataset, job.settings, keeps_patches)

    is_forced = job.request.force and not job.dataset.first_round  # whose features have just been made again
    draft = features_draft(job.dataset, job.settings, first_weights(job.settings), keeps_patches)
    return _obtain(replace(job, request=replace(job.request, force=is_forced)), draft, tower)


def features_of_model(job: Job, model: Result) -> Features:
    """Return the features that a model with queries was fitted on. If they are gone, its own tower makes them again."""

    def tower() -> "Tower":
        from attrbank.network.factory import load_tower

        loaded = load_tower(model)
        loaded.spec = with_fields(loaded.spec, projection="none", attributes=[])
        return loaded

    precision = model.read_json(SPEC, NetworkSpec).precision
    settings = to_settings(to_flat(job.settings) | {"run.precision": precision})
    draft = features_draft(job.dataset, settings, model.manifest.inputs, keeps_patches=True)
    return _obtain(Job(replace(job.request, force=False), settings, job.dataset), draft, tower)


def _obtain(job: Job, draft: Manifest, tower: Callable[[], "Tower"]) -> Features:
    request, settings, dataset = job.request, job.settings, job.dataset

    def build(folder: Path, scratch: Path) -> None:
        with needs_extra("The pass through a frozen backbone"):
            from attrbank.extraction.frozen_pass import FrozenPass
            from attrbank.network.factory import save_network
        saved, staging = scratch.absolute() / "tower", Staging(scratch.absolute())  # from which each worker loads it
        saved.mkdir(exist_ok=True)
        save_network(tower(), saved)
        write_manifest(saved, draft)
        frozen = FrozenPass(
            Result.open(saved), decoded_pixels(dataset, settings, request.cache), staging.folder, settings.run
        )
        spec = frozen.backbone.read_json(SPEC, NetworkSpec)
        needed = 2 * len(dataset) * (math.prod(spec.grid) * spec.feature_dim + 2 * spec.pooled_dim)  # with staging
        warn_if_disk_is_short(folder, needed - folder_size(scratch), "The features", "Use --cache on a larger disk.")
        log.info("Passing each image once through the frozen backbone.")
        try:
            frozen = frozen.with_engine_chosen()
            with request.open_workers(default=1) as workers:
                write_features(folder, dataset, frozen.features, staging, workers)
        finally:
            frozen.release()
        write_json(folder / SPEC, with_fields(spec, precision=frozen.engine.precision))
        frozen.backbone.share(WEIGHTS, folder / WEIGHTS)

    features = Features(obtain(request, draft, build)[0], dataset.row_digests())
    if settings.run.precision not in ("auto", "fastest", features.spec.precision):
        raise AttrbankError(
            f"This needs features in {settings.run.precision}, and the cached ones are in {features.spec.precision}. "
            f"To pass the images again, first run `attrbank clean {features.result.key}`."
        )
    return features
