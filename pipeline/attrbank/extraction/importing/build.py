"""Writing imported features as a bank."""

from functools import partial
from pathlib import Path

import numpy as np

from attrbank.bank.meta import BankMeta
from attrbank.bank.plan import plain_images, planned_bytes, planned_rows, stored_values, unlabelled_images
from attrbank.bank.quantise import Quantiser
from attrbank.bank.writer import ImageTable, finish_bank, start_bank, write_array, write_attribute, write_rows
from attrbank.core.labels import TRAIN
from attrbank.execution.progress import Progress
from attrbank.extraction.importing.halves import rescaling
from attrbank.extraction.importing.inputs import Inputs
from attrbank.heads.logistic import linear
from attrbank.heads.probe import fit_probe, probe_sample, refit_units
from attrbank.settings.schema import Stage2Settings
from attrbank.store.files import warn_if_disk_is_short

SCORED_AT_ONCE = 4096


def write_imported(output: Path, inputs: Inputs, settings: Stage2Settings, low: np.ndarray, high: np.ndarray) -> None:
    dataset, shared = inputs.dataset, inputs.features.ndim == 2
    labels, split = dataset.labels, dataset.split
    assert split is not None
    shape = count, dim = labels.shape[1], inputs.features.shape[-1]
    warn_if_disk_is_short(
        output, planned_bytes(labels, split, settings, dim, 0)[0], "The bank", "Lower stage2.max_plain_rows."
    )
    quantiser = Quantiser.spanning(np.broadcast_to(low, shape), np.broadcast_to(high, shape), settings.dtype)
    rescaled = rescaling(low, high) if settings.dtype == "float16" else None
    if rescaled:
        scale, offset = (np.broadcast_to(values, shape).copy() for values in (rescaled.scale, rescaled.offset))
        quantiser = Quantiser(scale, offset, settings.dtype)
    held_out = None if shared else np.flatnonzero(split != TRAIN)
    start_bank(output)
    if shared:
        every = np.arange(len(dataset))
        write_rows(
            output, "images/pooled", (len(every), dim), "float32", lambda part: inputs.of_attribute(0, every[part])
        )
    clipped = 0
    with Progress("Importing", count, "attributes") as bar:
        for attribute in range(count):
            plain = plain_images(labels, split, attribute, settings)
            features = partial(inputs.of_attribute, attribute)
            unlabelled = None if shared else unlabelled_images(labels, split, attribute, settings)
            clipped += write_attribute(
                output, attribute, quantiser.of(attribute), features, plain, held_out, None, unlabelled
            )
            bar.update()
    logits, classifier = _stage1(output, inputs, settings.seed)
    rows = planned_rows(labels, split, settings)
    meta = BankMeta(
        attributes=dataset.attributes,
        groups=dataset.groups,
        exclusive=dataset.exclusive,
        feature="external",
        feature_dim=dim,
        dtype=settings.dtype,
        backbone=None,
        rows=rows,
        clipped_share=clipped / stored_values(rows, 0 if held_out is None else len(held_out), dim),
        shared_features=shared,
    )
    finish_bank(output, meta, ImageTable.of(dataset), quantiser, logits, classifier)


def _stage1(output: Path, inputs: Inputs, seed: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray] | None]:
    """Write the features' centre and spread, and give the user's logits, or else a probe's logits and classifier."""
    labels, split, dim = inputs.dataset.labels, inputs.dataset.split, inputs.features.shape[-1]
    assert split is not None
    count, sample = labels.shape[1], probe_sample(split, seed)
    centre, std, parameters = (np.zeros((count, width), np.float32) for width in (dim, dim, dim + 1))
    logits = np.empty(labels.shape, np.float32)
    for together in [slice(0, count)] if inputs.features.ndim == 2 else [slice(k, k + 1) for k in range(count)]:
        features = inputs.of_attribute(together.start, sample)
        centre[together], std[together] = refit_units(features, labels[sample, together])
        if inputs.logits is None:
            parameters[together] = fit_probe(features, labels[sample, together])
            for start in range(0, len(labels), SCORED_AT_ONCE):
                images = np.arange(start, min(start + SCORED_AT_ONCE, len(labels)))
                logits[images, together] = linear(parameters[together], inputs.of_attribute(together.start, images))
    write_array(output, "stage1/centre", centre)
    write_array(output, "stage1/std", std)
    return (logits, (parameters[:, :-1], parameters[:, -1])) if inputs.logits is None else (inputs.logits, None)
