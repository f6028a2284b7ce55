"""The features of a frozen backbone. Only images whose features are not in the cache pass through it."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.features import Features
from attrbank.core.labels import TRAIN
from attrbank.core.messages import AttrbankError, log, needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.look_alikes import RowReader
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.features import Engine, features_draft, of_images, write_features
from attrbank.extraction.staging import Staging
from attrbank.network.download import weights_digest
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import features_like
from attrbank.settings.schema import Settings
from attrbank.settings.values import to_flat, to_settings
from attrbank.store.files import folder_size, warn_if_disk_is_short, write_json
from attrbank.store.keys import first_weights
from attrbank.store.records import SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Inputs, Manifest, Result, write_manifest
from attrbank.workflow.methods.method import Job

if TYPE_CHECKING:
    from attrbank.network.tower import Tower


def starting_weights(settings: Settings) -> Inputs:
    """Return the digests of the weights that a backbone starts from, be they a file's or the hub's."""
    own = first_weights(settings)
    is_from_hub = not (own.weights or own.init or settings.model.members)
    return with_fields(own, weights=weights_digest(settings.model)) if is_from_hub else own


def features_for_stage1(job: Job, keeps_patches: bool) -> Features:
    """Return the features of the backbone that the settings name."""

    def tower() -> "Tower":
        from attrbank.training.frozen import frozen_tower

        return frozen_tower(job.dataset, job.settings, keeps_patches)

    is_forced = job.request.force and not job.dataset.first_round  # the first round has just made them again
    draft = features_draft(job.settings, starting_weights(job.settings), keeps_patches)
    return _obtain(replace(job, request=replace(job.request, force=is_forced)), draft, tower)


def pooled_features(request: Request, settings: Settings, dataset: Dataset, keeps_patches: bool) -> RowReader:
    """Return a reader of the pooled features of images that have no split yet. Stage 1 then finds them stored."""
    dataset = replace(dataset, split=np.full(len(dataset), TRAIN, np.int8))
    return features_for_stage1(Job(replace(request, force=False), settings, dataset), keeps_patches).pooled


def features_of_model(job: Job, model: Result) -> Features:
    """Return the features of a frozen model's backbone. If none are left, the model's own tower makes them."""
    spec = model.read_json(SPEC, NetworkSpec)

    def tower() -> "Tower":
        from attrbank.network.factory import load_network
        from attrbank.network.tower import Tower

        return Tower(with_fields(spec, projection="none", attributes=[]), load_network(model).towers[0].backbone).eval()

    settings = to_settings(to_flat(job.settings) | {"run.precision": spec.precision or job.settings.run.precision})
    draft = features_draft(settings, model.manifest.inputs, keeps_patches=any(spec.grid))
    return _obtain(Job(replace(job.request, force=False), settings, job.dataset), draft, tower)


def _obtain(job: Job, draft: Manifest, tower: Callable[[], "Tower"]) -> Features:
    request, digests = job.request, job.dataset.row_digests()
    parts = [] if request.force else features_like(request.cache, draft)
    stored = Features(parts, digests) if parts else None
    if stored and job.settings.run.precision not in ("auto", "fastest", stored.spec.precision):
        raise AttrbankError(
            f"This needs features in {job.settings.run.precision}, and the cached ones are in {stored.spec.precision}. "
            f"To pass the images again, first run `attrbank clean {' '.join(part.key for part in parts)}`."
        )
    if stored and (stored.part_of >= 0).all():
        return stored
    missing = job.dataset.take_images(np.flatnonzero(stored.part_of < 0)) if stored else job.dataset
    draft = of_images(draft, missing)

    def build(folder: Path, scratch: Path) -> None:
        saved = stored.result if stored else _saved(tower, scratch.absolute() / "tower", draft)
        _pass(replace(job, dataset=missing), saved, stored.spec.precision if stored else None, folder, scratch)

    return Features([request.cache.hold(request.cache.produce(draft, build, request.force)[0]), *parts], digests)


def _saved(tower: Callable[[], "Tower"], folder: Path, draft: Manifest) -> Result:
    """Save a tower where each worker can load it."""
    with needs_extra("The pass through a frozen backbone"):
        from attrbank.network.factory import save_network
    folder.mkdir(exist_ok=True)
    save_network(tower(), folder)
    write_manifest(folder, draft)
    return Result.open(folder)


def _pass(job: Job, backbone: Result, precision: str | None, folder: Path, scratch: Path) -> None:
    """Write the features of the job's images, in the `precision` of the backbone's earlier ones if it has any."""
    with needs_extra("The pass through a frozen backbone"):
        from attrbank.extraction.frozen_pass import FrozenPass
    request, settings, dataset = job.request, job.settings, job.dataset
    staging, spec = Staging(scratch.absolute()), backbone.read_json(SPEC, NetworkSpec)
    frozen = FrozenPass(backbone, decoded_pixels(dataset, settings, request.cache), staging.folder, settings.run)
    needed = 2 * len(dataset) * (math.prod(spec.grid) * spec.feature_dim + 2 * spec.pooled_dim)  # with staging
    warn_if_disk_is_short(folder, needed - folder_size(scratch), "The features", "Use --cache on a larger disk.")
    log.info(f"Passing {len(dataset):,} images once through the frozen backbone.")
    try:
        frozen = replace(frozen, engine=Engine(precision)) if precision else frozen.with_engine_chosen()
        with request.open_workers(default=1) as workers:
            write_features(folder, dataset, frozen.features, staging, workers)
    finally:
        frozen.release()
    write_json(folder / SPEC, with_fields(spec, precision=frozen.engine.precision))
    backbone.share(WEIGHTS, folder / WEIGHTS)
