"""`extend`: classifiers for new attributes, on the pooled features of a finished bank."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.commands.request import Options, PathLike, Request
from attrbank.commands.resolver import choose_upstream
from attrbank.core.errors import AttrbankError
from attrbank.core.labels import TRAIN, UNKNOWN, VAL, one_sided, positive_rates
from attrbank.data.dataset import Dataset
from attrbank.data.load import shaped
from attrbank.data.matching import PathIndex
from attrbank.data.readers import table
from attrbank.evaluation.decisions import exclusive_numbers
from attrbank.evaluation.metrics import attribute_figures
from attrbank.evaluation.scores import Scores
from attrbank.heads.head import Head, HeadMeta, describe_head
from attrbank.heads.logistic import LogisticLoss, Standardiser, fit_ridge, linear
from attrbank.settings.schema import TABLE_SETTINGS
from attrbank.settings.values import flatten, to_settings
from attrbank.store.files import json_digest
from attrbank.store.keys import head_draft

PENALTIES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3)
USUAL_PENALTY = 2  # the index of the one that stands unless validation prefers another


def run_extend(labels: PathLike, **options: Unpack[Options]) -> dict[str, Any]:
    """Fit a head for the attributes in the table `labels`, which covers some of the bank's images.

    Images keep the bank's splits. Gives a refit's JSON, with the head `extended`.
    """
    # Stated settings that say how to read a table are about the new table, not about the bank's own labels.
    stated = flatten(options.get("settings") or {})
    of_table = {name: value for name, value in stated.items() if name in TABLE_SETTINGS}
    others = {name: value for name, value in stated.items() if name not in TABLE_SETTINGS}
    request = Request.parse(options | {"settings": others})
    result, settings = choose_upstream(request, "bank")
    bank, file, reading = BankReader(result), Path(labels).expanduser(), to_settings(of_table).data
    if not (bank.has("images/pooled") and bank.has("images/name")):
        raise AttrbankError(
            "New attributes need a bank with pooled features and image names. Import N × M features with --images."
        )
    new = shaped(table.read_file(file, file.parent, reading, needs_images=False), reading)
    if not new.images[0]:
        raise AttrbankError(f"{file} has no image column. Call it image, or name it with data.image_column.")
    if taken := [name for name in new.attributes if name in bank.meta.attributes]:
        raise AttrbankError(
            f"The bank already has {', '.join(taken)}. Rename those columns, or list them in data.ignore_columns."
        )
    names = bank.read("images/name").tolist()
    spread = np.full((len(names), len(new.attributes)), UNKNOWN, np.int8)
    spread[PathIndex(names).find_all(new.images, "the bank")] = new.labels
    if lacking := [new.attributes[k] for k in np.flatnonzero(one_sided(spread[bank.read("images/split") == TRAIN]))]:
        raise AttrbankError(
            f"These attributes need a positive and a negative among the bank's training images: {', '.join(lacking)}."
        )
    digest = json_digest([new.attributes, new.groups, new.exclusive, hashlib.sha256(spread.tobytes()).hexdigest()])
    draft = head_draft("extend", result, settings, {"labels": digest})
    return describe_head(
        *request.cache.produce(draft, lambda output, _: _fit(bank, new, spread).write(output), request.force)
    )


def _fit(bank: BankReader, new: Dataset, labels: np.ndarray) -> Head:
    split, pooled = bank.read("images/split"), bank.array("images/pooled")
    train = np.flatnonzero((split == TRAIN) & (labels >= 0).any(axis=1))
    features, held_out = (pooled.take(rows).astype(np.float32) for rows in (train, bank.held_out))
    units = Standardiser.of(features)
    standardised = units.apply(features)
    is_val = split[bank.held_out] == VAL
    validation = units.apply(held_out[is_val]), labels[bank.held_out][is_val]
    balanced, natural = (
        units.to_original(_best_on_validation(LogisticLoss(standardised, labels[train], weighted), *validation))
        for weighted in (True, False)
    )
    scores = replace(
        Scores.of_stage1(bank, []),
        logits=linear(balanced, held_out),
        stage1=linear(natural, held_out),
        labels=labels[bank.held_out],
        rates=positive_rates(labels[train]),
        exclusive=exclusive_numbers(new.attributes, new.groups, new.exclusive),
    )
    meta = HeadMeta(
        name="extended",
        feature="external" if bank.meta.feature == "external" else "pooled",
        backbone=bank.meta.backbone,
        attributes=new.attributes,
        groups=new.groups,
        exclusive=new.exclusive,
    )
    return Head(meta, balanced[:, :-1], balanced[:, -1], scores, {"baseline": natural})


def _best_on_validation(loss: LogisticLoss, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each attribute, the parameters at the penalty with the best average precision."""
    path: list[np.ndarray] = []
    for penalty in PENALTIES:
        path.append(fit_ridge(loss, penalty, path[-1] if path else None)[0])
    logits = [linear(parameters, features) for parameters in path]
    merits = np.nan_to_num([attribute_figures(scores, labels, scores > 0)["AP"] for scores in logits])
    merits[USUAL_PENALTY] += 1e-9  # wins ties, as where validation has no labels
    return np.array(path)[merits.argmax(axis=0), np.arange(labels.shape[1])]
