"""`decorrelate` as a command: from a bank's pooled or window features to a cached head."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from msgspec.structs import replace as replace_settings

from attrbank.bank.reader import BankReader
from attrbank.commands.request import Options, Request
from attrbank.commands.resolver import choose_upstream
from attrbank.core.errors import AttrbankError
from attrbank.core.groups import restricted
from attrbank.core.labels import TEST, TRAIN, VAL, one_sided
from attrbank.core.log import log
from attrbank.data.histograms import CHANNELS
from attrbank.evaluation.metrics import metrics
from attrbank.evaluation.scores import Scores
from attrbank.execution.progress import Progress
from attrbank.heads.decorrelation.grouping import choose_groups, group_numbers
from attrbank.heads.decorrelation.hard_seen import hard_seen_labels
from attrbank.heads.decorrelation.localise import localisation
from attrbank.heads.decorrelation.path import solve_path
from attrbank.heads.head import Head, HeadMeta, describe_head
from attrbank.heads.logistic import LogisticLoss, Standardiser, linear
from attrbank.settings.schema import DecorrelateSettings
from attrbank.store.files import json_digest
from attrbank.store.keys import head_draft
from attrbank.store.spreadsheet import write_csv

ARRAYS = {"pooled": "images/pooled", "window": "images/windows"}
LOCALISATION = "localisation.csv"


def run_decorrelate(**options: Unpack[Options]) -> dict[str, Any]:
    """Fit classifiers whose groups compete for feature dimensions, with lambda chosen on validation.

    Gives a refit's JSON with the head `decorrelated`, and the figures at each lambda under `lambdas`.
    """
    request = Request.parse(options)
    result, settings = choose_upstream(request, "bank")
    bank, wanted = BankReader(result), settings.decorrelate
    kind, groups = _feature_kind(wanted, bank), choose_groups(wanted.groups, bank.meta)
    if not (bank.read("images/split") == VAL).any() and len(wanted.lambdas or range(wanted.path_length)) > 1:
        raise AttrbankError("This bank has no validation images to choose lambda on. Give one in decorrelate.lambdas.")
    # The key holds the groups themselves, and not the file that they came from.
    keyed = replace_settings(settings, decorrelate=replace_settings(wanted, groups="preset"))
    draft = head_draft("decorrelate", result, keyed, {"groups": json_digest(sorted(map(sorted, groups.values())))})

    def build(output: Path, _scratch: Path) -> None:
        head = _fit(bank, kind, groups, wanted)
        head.write(output)
        if found := head.meta.details["localisation"]:
            rows = ([name, *np.round(shares, 4).tolist()] for name, shares in found["shares"].items())
            write_csv(output / LOCALISATION, ["attribute", *found["windows"]], rows)

    description = describe_head(*request.cache.produce(draft, build, request.force))
    _warn(description, wanted)
    return description


def _feature_kind(settings: DecorrelateSettings, bank: BankReader) -> str:
    kind = ("window" if bank.meta.windows else "pooled") if settings.features == "auto" else settings.features
    if kind == "attribute" or (kind == "pooled" and not bank.has(ARRAYS[kind])):
        raise AttrbankError(
            "Attributes can compete only for dimensions that they all read, and per-attribute features give each "
            "its own. Use decorrelate.features=pooled or window, or import N × M features."
        )
    if not bank.has(ARRAYS[kind]):
        raise AttrbankError(
            "This bank has no window features. Run `attrbank stage2` again with stage2.windows=stripes."
        )
    return kind


def _fit(bank: BankReader, kind: str, groups: dict[str, list[str]], settings: DecorrelateSettings) -> Head:
    split, labels = bank.read("images/split"), bank.read("images/labels")
    columns = np.flatnonzero(~one_sided(labels[split == TRAIN])).tolist()
    if not columns:
        raise AttrbankError("No attribute has both a positive and a negative in train.")
    attributes, labels, scores = (
        [bank.meta.attributes[k] for k in columns],
        labels[:, columns],
        Scores.of_stage1(bank, columns),
    )
    group_of = group_numbers(attributes, groups)
    train, held_out, units, boxes = _features(bank, kind)
    loss = LogisticLoss(train, labels[split == TRAIN], settings.weighting == "balanced")
    hard = hard_seen_labels(labels, split, bank.read("images/class") if bank.has("images/class") else None, group_of)
    is_val, is_test = scores.split == VAL, scores.split == TEST
    subsets = {
        "all_seen": (is_val, scores.labels[is_val]),
        "hard_seen": (is_val, hard),
        "unseen": (is_test, scores.labels[is_test]),
    }

    path, solutions = [], []
    with Progress("Decorrelating", len(settings.lambdas or range(settings.path_length)), "lambdas") as bar:
        for lam, solution in solve_path(loss, group_of, settings):
            logits = linear(solution.parameters, held_out)
            figures = {name: metrics(logits[rows], known)["mAP"] for name, (rows, known) in subsets.items()}
            facts = {"lambda": lam, "plain_lambda": solution.plain_lambda, "converged": bool(solution.converged)}
            path.append(facts | figures | {"nonzero_share": float((solution.parameters[:, :-1] != 0).mean())})
            solutions.append(solution.parameters)
            bar.update()

    best = {name: int(np.argmax([point[name] or 0 for point in path])) for name in subsets if path[0][name] is not None}
    selected_on = "hard_seen" if settings.select == "hard-seen" and "hard_seen" in best else "all_seen"
    parameters = solutions[best.get(selected_on, 0)]
    scores = scores.with_logits(linear(parameters, held_out))
    windows = bank.meta.windows if kind == "window" else None
    details = {
        "lambdas": path,
        "selected_on": selected_on,
        "selected": path[best.get(selected_on, 0)],
        "best": {"oracle" if name == "unseen" else name: path[index] for name, index in best.items()},
        "too_few_hard_seen": [attributes[k] for k in np.flatnonzero(one_sided(hard))],
        "not_fitted": [name for name in bank.meta.attributes if name not in attributes],
        "competing_groups": groups,
        "localisation": windows and localisation(held_out, parameters[:, :-1], scores, attributes, windows, boxes),
    }
    own_groups, exclusive = restricted(bank.meta.groups, bank.meta.exclusive, attributes)
    meta = HeadMeta(
        name="decorrelated",
        feature="external" if bank.meta.feature == "external" else "window" if windows else "pooled",
        backbone=bank.meta.backbone,
        attributes=attributes,
        groups=own_groups,
        exclusive=exclusive,
        windows=windows,
        details=details,
    )
    parameters = units.to_original(parameters)
    if not windows:
        return Head(meta, parameters[:, :-1], parameters[:, -1], scores)
    codebooks = {
        f"codebook_{name}": bank.read(f"windows/codebook_{name}") for name in CHANNELS if windows.source == "histograms"
    }
    return Head(meta, *_before_pca(bank, parameters), scores, codebooks)


def _features(bank: BankReader, kind: str) -> tuple[np.ndarray, np.ndarray, Standardiser, np.ndarray | None]:
    """Standardised training and held-out features, their standardiser, and the held-out images' boxes at parts."""
    stored, train_rows = bank.array(ARRAYS[kind]), np.flatnonzero(bank.read("images/split") == TRAIN)
    train, held_out = (stored.take(rows).astype(np.float32) for rows in (train_rows, bank.held_out))
    if not (kind == "window" and bank.has("windows/boxes")):
        units = Standardiser.of(train)
        return units.apply(train), units.apply(held_out), units, None
    # Not centred, so that the window of a part that is not visible stays empty and adds nothing.
    units = replace(Standardiser.of(train), mean=np.zeros(train.shape[1], np.float32))
    return units.apply(train), units.apply(held_out), units, bank.array("windows/boxes").take(bank.held_out)


def _before_pca(bank: BankReader, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weight and bias on the window features as they come from an image."""
    weight, bias = parameters[:, :-1], parameters[:, -1]
    if not bank.has("windows/pca_axes"):
        return weight, bias
    axes = bank.read("windows/pca_axes")
    weight = np.einsum("awk,wkd->awd", weight.reshape(len(weight), *axes.shape[:2]), axes).reshape(len(weight), -1)
    return weight, bias - weight @ bank.read("windows/pca_mean").ravel()


def _warn(result: dict[str, Any], settings: DecorrelateSettings) -> None:
    if unconverged := [f"{point['lambda']:.3g}" for point in result["lambdas"] if not point["converged"]]:
        log.warning(f"The solver has not converged at lambda {', '.join(unconverged)}. Raise decorrelate.iterations.")
    if settings.select == "hard-seen" and result["selected_on"] != "hard_seen":
        log.warning("No attribute has enough hard-seen images, so lambda was chosen on all of validation.")
    if result["not_fitted"]:
        log.warning(
            f"These attributes have one side only in train, and are left out: {', '.join(result['not_fitted'])}."
        )
