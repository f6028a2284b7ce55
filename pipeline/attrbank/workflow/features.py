"""The features of a frozen backbone. Only images whose features are not in the cache pass through it."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.features import Features
from attrbank.core.labels import TRAIN
from attrbank.core.messages import install_advice, log, needs_extra
from attrbank.data.dataset import Dataset
from attrbank.data.look_alikes import RowReader
from attrbank.data.pixels import decoded_pixels
from attrbank.extraction.features import features_draft, of_images, write_features
from attrbank.extraction.frozen_pass import FrozenPass
from attrbank.extraction.staging import Staging
from attrbank.network.download import weights_digest
from attrbank.network.precision import frozen_precision, has_int8_libraries, suits_int8
from attrbank.resolve.request import Request
from attrbank.resolve.resolver import features_like
from attrbank.settings.schema import FROZEN_METHODS, PRECISIONS, Settings
from attrbank.settings.values import to_flat, to_settings
from attrbank.store.files import folder_size, warn_if_disk_is_short, write_json
from attrbank.store.keys import first_weights
from attrbank.store.records import INT8_TOWER, SPEC, WEIGHTS, NetworkSpec
from attrbank.store.result import Inputs, Manifest, Result, write_manifest
from attrbank.workflow.methods.method import Job

if TYPE_CHECKING:
    from attrbank.network.tower import Tower


def starting_weights(settings: Settings) -> Inputs:
    """Return the digests of the weights that a backbone starts from, and the precision in which a frozen one runs."""
    own = first_weights(settings)
    if not (own.weights or own.init or settings.model.members):
        own = with_fields(own, weights=weights_digest(settings.model))
    precision = frozen_precision(settings) if settings.stage1.method in FROZEN_METHODS else None
    return own if precision == "float32" else with_fields(own, precision=precision)  # a key leaves out what is exact


def features_for_stage1(job: Job, keeps_patches: bool) -> Features:
    """Return the features of the backbone that the settings name."""

    def tower() -> "Tower":
        from attrbank.training.frozen_tower import frozen_tower

        return frozen_tower(job.dataset, job.settings, keeps_patches)

    is_forced = job.request.force and not job.dataset.first_round  # the first round has just made them again
    draft = partial(features_draft, job.settings, starting_weights(job.settings), keeps_patches)
    return _obtain(replace(job, request=replace(job.request, force=is_forced)), draft, tower)


def cached_features(request: Request, settings: Settings) -> list[Result]:
    """Return the stored features, with patches and of any images, of the backbone that the settings name."""
    draft = partial(features_draft, settings, starting_weights(settings), True)
    return _in_precision(_cached(request, draft), frozen_precision(settings))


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

        bare = with_fields(spec, projection="none", attributes=[], has_projection_file=False)
        return Tower(bare, load_network(model).towers[0].backbone).eval()

    settings = to_settings(to_flat(job.settings) | {"run.precision": spec.precision or job.settings.run.precision})
    draft = partial(features_draft, settings, model.manifest.inputs, any(spec.grid))
    return _obtain(Job(replace(job.request, force=False), settings, job.dataset), draft, tower)


def _obtain(job: Job, draft_in: Callable[[str | None], Manifest], tower: Callable[[], "Tower"]) -> Features:
    """Return the features of the job's images. `draft_in` describes the backbone's features in a precision."""
    request, digests, precision = job.request, job.dataset.row_digests(), frozen_precision(job.settings)
    cached = [] if request.force else _cached(request, draft_in)
    parts = _in_precision(cached, precision)
    stored = Features(parts, digests) if parts else None
    if stored and (stored.part_of >= 0).all():
        return stored
    missing = job.dataset.take_images(np.flatnonzero(stored.part_of < 0)) if stored else job.dataset
    draft = of_images(draft_in(precision), missing)

    def build(folder: Path, scratch: Path) -> None:
        if stored:
            backbone = stored.result
        else:
            backbone = _saved(cached[0] if cached else tower, precision, scratch.absolute() / "tower", draft)
        _pass(replace(job, dataset=missing), backbone, folder, scratch)

    return Features([request.cache.hold(request.cache.produce(draft, build, request.force)[0]), *parts], digests)


def _cached(request: Request, draft_in: Callable[[str | None], Manifest]) -> list[Result]:
    # Features whose key has no precision state it in their description alone.
    return [part for each in (*PRECISIONS, None) for part in features_like(request.cache, draft_in(each))]


def _in_precision(parts: list[Result], precision: str) -> list[Result]:
    return [part for part in parts if part.read_json(SPEC, NetworkSpec).precision == precision]


def _saved(source: Result | Callable[[], "Tower"], precision: str, folder: Path, draft: Manifest) -> Result:
    """Save a tower where each worker can load it. Features in another precision share their weights with it."""
    with needs_extra("The pass through a frozen backbone"):
        from attrbank.network.factory import load_tower, save_network
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    tower = load_tower(source) if isinstance(source, Result) else source()
    if precision == "int8":
        with needs_extra("The pass in int8", "onnx"):
            from attrbank.network.int8_graph import int8_graph
        (folder / INT8_TOWER).write_bytes(int8_graph(tower))
    if isinstance(source, Result):
        source.share(WEIGHTS, folder / WEIGHTS)
    else:
        save_network(tower, folder)
    write_json(folder / SPEC, with_fields(tower.spec, precision=precision))
    write_manifest(folder, draft)
    return Result.open(folder)


def _pass(job: Job, backbone: Result, folder: Path, scratch: Path) -> None:
    """Write the features of the job's images, in the precision that the backbone was saved for."""
    request, settings, dataset = job.request, job.settings, job.dataset
    staging, spec = Staging(scratch.absolute()), backbone.read_json(SPEC, NetworkSpec)
    run = with_fields(settings.run, precision=spec.precision)
    frozen = FrozenPass(backbone, decoded_pixels(dataset, settings, request.cache), run)
    needed = 2 * len(dataset) * (math.prod(spec.grid) * spec.feature_dim + 2 * spec.pooled_dim)  # with staging
    warn_if_disk_is_short(folder, needed - folder_size(scratch), "The features", "Use --cache on a larger disk.")
    log.info(f"Passing {len(dataset):,} images once through the frozen backbone, on {frozen.describe()}.")
    if suits_int8(settings.model) and not has_int8_libraries():
        log.info(f"On a CPU, int8 is faster. {install_advice('onnx')}.")
    try:
        with request.open_workers(default=1) as workers:
            write_features(folder, dataset, frozen.features, staging, workers)
    finally:
        frozen.release()
    write_json(folder / SPEC, spec)
    for name in backbone.manifest.files.keys() & {WEIGHTS, INT8_TOWER}:
        backbone.share(name, folder / name)
