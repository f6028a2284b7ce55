"""`stage1.method=queries`: a query and a classifier for each attribute, fitted on stored patches without torch."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace as with_fields
from safetensors.numpy import save

from attrbank.bank.features import Features
from attrbank.bank.plan import at_most
from attrbank.core.labels import has_label
from attrbank.core.messages import AttrbankError, log
from attrbank.data.dataset import Dataset
from attrbank.execution.workers import batched
from attrbank.heads.classifiers.attention import attend
from attrbank.heads.patches import PatchFile
from attrbank.heads.queries import QueryTrainer, bce_and_slopes, blank_queries
from attrbank.settings.schema import Stage1Settings
from attrbank.store.files import write_json
from attrbank.store.records import HISTORY, QUERIES, SPEC, WEIGHTS, Epoch

UNIT_IMAGES = 256  # with their patches, plenty for a mean and a deviation


def fit_queries(features: Features, dataset: Dataset, recipe: Stage1Settings, output: Path, scratch: Path) -> None:
    """Fit the queries, and save them with the features' tower as a model."""
    is_labelled = has_label(dataset.labels)
    train, val = (rows[is_labelled[rows]] for rows in map(dataset.indices, ("train", "val")))
    measured = at_most(dataset.indices("train"), UNIT_IMAGES, [0])
    file = PatchFile.write(scratch / "patches", features, np.unique(np.concatenate([measured, train, val])))
    units, history = file.units(measured), []
    tensors = blank_queries(np.zeros(len(dataset.attributes)), math.prod(features.spec.grid), features.spec.feature_dim)
    if len(train):  # which a data set of phrases may lack
        chances = dataset.frame_weights(train, recipe.frame_discount)
        trainer = QueryTrainer(partial(file.read, units=units), dataset.labels, train, chances, recipe)
        tensors, history = trainer.tensors, list(_epochs(trainer, val))
    (output / QUERIES).write_bytes(save(tensors | {"patch_mean": units.mean, "patch_std": units.std}))
    features.result.share(WEIGHTS, output / WEIGHTS)
    write_json(output / SPEC, with_fields(features.spec, projection="queries", attributes=dataset.attributes))
    write_json(output / HISTORY, history)


def _epochs(trainer: QueryTrainer, val: np.ndarray) -> Iterator[Epoch]:
    for number, loss in enumerate(trainer.epochs(), 1):
        if not math.isfinite(loss):
            raise AttrbankError(f"The loss became {loss} in epoch {number}, so stage 1 stopped. Lower stage1.lr.")
        epoch = Epoch(loss, _mean_loss(trainer, val))
        log.info(epoch.describe(number, trainer.recipe.epochs))
        yield epoch


def _mean_loss(trainer: QueryTrainer, rows: np.ndarray) -> float | None:
    if not len(rows):
        return None
    logits = [attend(trainer.tensors, trainer.read(batch)).logits for batch in batched(rows, trainer.batch_size)]
    labels = trainer.labels[rows]
    return float(bce_and_slopes(np.concatenate(logits), labels)[0].sum() / (labels >= 0).sum())
