"""Stage 1 as a command: from a data set to a cached model."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from attrbank.commands.request import Options, Request
from attrbank.core.errors import AttrbankError, needs_extra
from attrbank.core.labels import one_sided
from attrbank.core.log import log
from attrbank.data.dataset import Dataset
from attrbank.data.load import load_dataset
from attrbank.data.pixels import decoded_pixels
from attrbank.data.windows import window_boxes
from attrbank.execution.torchrun import under_torchrun
from attrbank.settings.conflicts import check_conflicts
from attrbank.settings.schema import Settings
from attrbank.store.cache import Builder
from attrbank.store.keys import SECTIONS, draft_manifest, obtain, weight_digests
from attrbank.store.manifest import Manifest


def run_stage1(**options: Unpack[Options]) -> dict[str, Any]:
    """Train backbone, projection and classifiers, or find them in the cache. Gives `key`, `path` and `reused`."""
    request = Request.parse(options)
    settings = request.settings()
    check_conflicts(settings)
    dataset = load_dataset(settings.data, request.root(settings))
    if not under_torchrun():
        return obtain_model(request, settings, dataset)
    with needs_extra("Stage 1"):
        from attrbank.training.distributed import obtain_together
        from attrbank.training.fit import train_model
    decode = partial(decoded_pixels, dataset, settings, request.cache)
    train = partial(train_model, dataset, settings, request.cache)
    return obtain_together(partial(obtain_model, request, settings, dataset), decode, train, settings.run.device)


def obtain_model(
    request: Request, settings: Settings, dataset: Dataset, train: Builder | None = None
) -> dict[str, Any]:
    """`train` takes the place of training in this process alone."""

    def build(output: Path, scratch: Path) -> None:
        _check_trainable(dataset)
        if settings.stage2.windows != "none":
            window_boxes(settings.stage2, dataset)  # a fault here should not wait until training has ended
        with needs_extra("Stage 1"):
            from attrbank.training.fit import train_model
        (train or partial(train_model, dataset, settings, request.cache))(output, scratch)

    return obtain(request, model_draft(dataset, settings), build)


def model_draft(dataset: Dataset, settings: Settings) -> Manifest:
    return draft_manifest(
        "model",
        "stage1",
        settings,
        SECTIONS["model"],
        {"data": dataset.fingerprint, **weight_digests(settings)},
        label_files=dataset.label_file_digests(),
        locations={"data": str(dataset.root.absolute())},
    )


def _check_trainable(dataset: Dataset) -> None:
    train = dataset.indices("train")
    if len(train) < 2:
        raise AttrbankError(f"The train split has {len(train)} images, and stage 1 needs at least 2.")
    if lacking := [dataset.attributes[index] for index in np.flatnonzero(one_sided(dataset.labels[train]))]:
        log.warning(f"These attributes have no positive or no negative in train: {', '.join(lacking)}.")
