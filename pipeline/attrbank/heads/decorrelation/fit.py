"""From a bank's pooled or window features to a decorrelated head."""

from dataclasses import replace

import numpy as np

from attrbank.bank.reader import BankReader
from attrbank.core.errors import AttrbankError
from attrbank.core.groups import restricted
from attrbank.core.labels import TEST, TRAIN, VAL, one_sided
from attrbank.data.histograms import CHANNELS
from attrbank.evaluation.metrics import metrics
from attrbank.execution.progress import Progress
from attrbank.heads.baseline import advised_remarks, stage1_scores
from attrbank.heads.decorrelation.grouping import group_numbers
from attrbank.heads.decorrelation.hard_seen import hard_seen_labels
from attrbank.heads.decorrelation.localise import localisation
from attrbank.heads.decorrelation.path import solve_path
from attrbank.heads.head import Head, HeadMeta
from attrbank.heads.linear import Linear
from attrbank.heads.logistic import LogisticLoss, Standardiser, linear
from attrbank.settings.schema import DecorrelateSettings


def feature_kind(settings: DecorrelateSettings, bank: BankReader) -> str:
    kind = ("window" if bank.meta.windows else "pooled") if settings.features == "auto" else settings.features
    if kind == "attribute" or (kind == "pooled" and bank.shared(kind) is None):
        raise AttrbankError(
            "Attributes can compete only for dimensions that they all read, and per-attribute features give each "
            "its own. Use decorrelate.features=pooled or window, or import N × M features."
        )
    if bank.shared(kind) is None:
        raise AttrbankError(
            "This bank has no window features. Run `attrbank stage2` again with stage2.windows=stripes."
        )
    return kind


def fit_decorrelated(bank: BankReader, kind: str, groups: dict[str, list[str]], settings: DecorrelateSettings) -> Head:
    split, labels = bank.split, bank.labels
    columns = np.flatnonzero(~one_sided(labels[split == TRAIN])).tolist()
    if not columns:
        raise AttrbankError("No attribute has both a positive and a negative in train.")
    attributes = [bank.meta.attributes[k] for k in columns]
    labels, scores = labels[:, columns], stage1_scores(bank, columns)
    group_of = group_numbers(attributes, groups)
    train, held_out, units, boxes = _features(bank, kind)
    loss = LogisticLoss(train, labels[split == TRAIN], settings.weighting == "balanced")
    hard = hard_seen_labels(labels, split, bank.classes, group_of)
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
        remarks=advised_remarks(bank),
        details=details,
    )
    parameters = units.to_original(parameters)
    codebooks = {}
    if windows:
        parameters = _before_pca(bank, parameters)
    if windows and windows.source == "histograms":
        codebooks = {f"codebook_{channel}": bank.codebook(channel) for channel in CHANNELS}
    return Head(meta, Linear.of(meta.feature, parameters, **codebooks), scores)


def _features(bank: BankReader, kind: str) -> tuple[np.ndarray, np.ndarray, Standardiser, np.ndarray | None]:
    """Standardised training and held-out features, their standardiser, and the held-out images' boxes at parts."""
    stored, boxes = bank.shared(kind), bank.part_boxes()
    assert stored is not None
    train_rows = np.flatnonzero(bank.split == TRAIN)
    train, held_out = (stored.take(rows).astype(np.float32) for rows in (train_rows, bank.held_out))
    if kind != "window" or boxes is None:
        units = Standardiser.of(train)
        return units.apply(train), units.apply(held_out), units, None
    # Not centred, so that the window of a part that is not visible stays empty and adds nothing.
    units = replace(Standardiser.of(train), mean=np.zeros(train.shape[1], np.float32))
    return units.apply(train), units.apply(held_out), units, boxes.take(bank.held_out)


def _before_pca(bank: BankReader, parameters: np.ndarray) -> np.ndarray:
    """The parameters for the window features as they come from an image."""
    axes, mean = bank.pca_axes, bank.pca_mean
    if axes is None or mean is None:
        return parameters
    by_window = parameters[:, :-1].reshape(len(parameters), *axes.shape[:2])
    weight = np.einsum("awk,wkd->awd", by_window, axes).reshape(len(parameters), -1)
    return np.column_stack([weight, parameters[:, -1] - weight @ mean.ravel()])
