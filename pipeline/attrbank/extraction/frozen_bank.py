"""The bank of a frozen model, from the features that its one pass left. No torch, and no images."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from attrbank.bank.format import BankMeta, Quantiser
from attrbank.bank.plan import plain_images, planned_rows
from attrbank.bank.writer import ImageTable, finish_bank, start_bank, write_array, write_attribute, write_halves
from attrbank.core.labels import TRAIN
from attrbank.data.dataset import Dataset
from attrbank.execution.progress import Progress
from attrbank.heads.embedding import blocks
from attrbank.heads.logistic import linear
from attrbank.heads.probe import Probe, probe_sample
from attrbank.settings.schema import Stage2Settings
from attrbank.store.records import FEATURES, WEIGHTS
from attrbank.store.result import Result


def write_frozen_bank(output: Path, dataset: Dataset, model: Result, settings: Stage2Settings) -> None:
    images = ImageTable.of(dataset)
    pooled, weights = np.load(model.checked_path(FEATURES), mmap_mode="r"), load_file(model.checked_path(WEIGHTS))
    projection = np.column_stack([weights["projection.weight"], weights["projection.bias"]])
    shared = np.concatenate([linear(projection, pooled[part].astype(np.float32)) for part in blocks(len(pooled))])
    train = shared[images.split == TRAIN]
    shape = (len(dataset.attributes), len(projection))
    quantiser = Quantiser.spanning(
        np.broadcast_to(train.min(axis=0), shape), np.broadcast_to(train.max(axis=0), shape), settings.dtype
    )
    start_bank(output)
    write_halves(output, "images/pooled", pooled.shape, pooled.__getitem__)
    write_array(output, "images/shared", shared)
    with Progress("Packing", shape[0], "attributes") as bar:
        for attribute in range(shape[0]):
            plain = plain_images(images.labels, images.split, attribute, settings)
            write_attribute(output, attribute, quantiser.of(attribute), shared.__getitem__, plain, None)
            bar.update()
    sample = probe_sample(images.split, settings.seed)
    probe = Probe.fit(shared[sample], images.labels[sample])
    write_array(output, "stage1/centre", probe.centre)
    write_array(output, "stage1/std", probe.spread)
    meta = BankMeta(
        attributes=dataset.attributes,
        groups=dataset.groups,
        exclusive=dataset.exclusive,
        feature="attribute",
        feature_dim=len(projection),
        dtype=settings.dtype,
        backbone=model.manifest.digest,
        rows=planned_rows(images.labels, images.split, settings),
        clipped_share=0.0,  # the quantiser spans every training image
        shared_features=True,
    )
    classifier = probe.parameters[:, :-1], probe.parameters[:, -1]
    finish_bank(output, meta, images, quantiser, probe.logits(shared), classifier)
