"""Decorrelation by structured sparsity (Jayaraman, Sha and Grauman, CVPR 2014).

Logistic loss + lambda × Σ_d Σ_g ‖W[g, d]‖: attributes of a group share dimensions, and groups compete for them.
Parameters have shape (attributes, D + 1), with the unpenalised bias last.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from attrbank.bank.format import BankMeta, WindowMeta
from attrbank.bank.image_features import image_features
from attrbank.bank.reader import BankReader
from attrbank.core.labels import TEST, TRAIN, UNKNOWN, VAL, check_groups, is_single_class, label_counts, positive_rates
from attrbank.core.messages import AttrbankError, log
from attrbank.data.published.common import groups_in_names
from attrbank.data.tables.columns import GROUP_MARK
from attrbank.data.tables.sheets import TABLE_SUFFIXES, plain_name, read_sheet
from attrbank.data.windows import CHANNELS
from attrbank.evaluation.metrics import log_odds, metrics, sigmoid
from attrbank.evaluation.scores import Scores
from attrbank.execution.progress import Progress
from attrbank.heads.classifiers import Linear
from attrbank.heads.head import Fit, Head, TrainingBank, make_head
from attrbank.heads.logistic import LogisticLoss, Standardiser, fit_logistic, linear
from attrbank.settings.schema import DecorrelateSettings
from attrbank.settings.values import read_toml
from attrbank.store.files import json_digest

LEAST_SMOOTHING = 1e-16
# The ends of the default path. Those of the sparse penalties are shares of the lambda that zeroes every weight.
SPANS = {"l2": (10.0, 3e-4), "proximal": (0.5, 0.003), "alternating": (0.3, 3e-6)}

LEAST_HARD = 5  # positives, and negatives, for an attribute to be scored
PENALTY = 1e-3


@dataclass(frozen=True)
class Solution:
    parameters: np.ndarray
    converged: bool
    plain_lambda: float  # at which the unsquared objective has this solution
    objectives: list[float] = field(default_factory=list)  # the smoothed objective after each alternation


class GroupPenalty:
    def __init__(self, group_of: np.ndarray) -> None:
        """`group_of` numbers each attribute's group, from 0 and without gaps."""
        self.group_of = group_of
        self.members = (np.arange(group_of.max() + 1)[:, None] == group_of).astype(np.float32)

    def norms(self, parameters: np.ndarray) -> np.ndarray:
        """Shape (groups, D)."""
        return np.sqrt(self.members @ parameters[:, :-1] ** 2)

    def total(self, per_attribute: np.ndarray) -> np.ndarray:
        """For each attribute, the sum over its whole group, as a column."""
        return (self.members @ per_attribute)[self.group_of, None]

    def shrink(self, parameters: np.ndarray, amount: np.ndarray | float) -> np.ndarray:
        """The proximal map: every norm is lowered by `amount`, and one that is smaller becomes exactly zero."""
        norms = self.norms(parameters)[self.group_of]
        shrunk = parameters.copy()
        shrunk[:, :-1] *= np.maximum(norms - amount, 0) / np.maximum(norms, 1e-30)
        return shrunk


def bias_only(loss: LogisticLoss) -> np.ndarray:
    """The solution at any lambda from `largest_lambda` up."""
    parameters = np.zeros(loss.shape, loss.features.dtype)
    parameters[:, -1] = log_odds((loss.weights * loss.targets).sum(axis=1))
    return parameters


def largest_lambda(loss: LogisticLoss, penalty: GroupPenalty) -> float:
    """Return the smallest lambda at which every weight is 0."""
    return float(penalty.norms(loss.gradient(loss.logits(bias_only(loss)))).max())


def solve_proximal(
    loss: LogisticLoss, penalty: GroupPenalty, lam: float, start: np.ndarray, tolerance: float, iterations: int
) -> Solution:
    """Accelerated proximal gradient descent. Groups are independent, so each has its own step size and momentum.

    It stops once no group's optimality condition is violated in any dimension by over `tolerance` × lambda.
    """
    current = ahead = start.astype(loss.features.dtype)
    logits = logits_ahead = loss.logits(current)
    curvature, momentum = np.ones((2, len(current), 1), current.dtype)
    for _ in range(iterations):
        gradient, before = loss.gradient(logits_ahead), sigmoid(logits_ahead)
        while True:
            new = penalty.shrink(ahead - gradient / curvature, lam / curvature)
            step, new_logits = new - ahead, loss.logits(new)
            # The curvature met along the step, taken from logits: a difference of losses would drown in rounding.
            met = penalty.total(
                np.einsum("an,an->a", loss.weights * (sigmoid(new_logits) - before), new_logits - logits_ahead)
            )
            too_far = met > curvature * penalty.total((step**2).sum(axis=1)) + np.finfo(step.dtype).eps ** 2 * 1e3
            if not too_far.any():
                break
            curvature = np.where(too_far, 2 * curvature, curvature)
        violation = step * curvature
        if max(penalty.norms(violation).max(), np.abs(violation[:, -1]).max()) <= tolerance * lam:
            return Solution(new, True, lam)
        momentum = np.where(penalty.total((step * (new - current)).sum(axis=1)) < 0, 1, momentum)  # uphill: restart
        grown = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        pull = (momentum - 1) / grown
        ahead, logits_ahead = new + pull * (new - current), new_logits + pull * (new_logits - logits)
        current, logits, momentum, curvature = new, new_logits, grown, np.maximum(0.98 * curvature, 1e-6)
    return Solution(current, False, lam)


def solve_alternating(
    loss: LogisticLoss, penalty: GroupPenalty, lam: float, start: np.ndarray, tolerance: float, iterations: int
) -> Solution:
    """The supplement's scheme for loss + lambda × penalty², alternating between delta (its Eq. 4) and W (Eq. 5).

    Norms are smoothed to sqrt(norm² + epsilon), so that a zero group can come back, and epsilon halves each round.
    It stops once epsilon is spent and a round lowers the objective by less than `tolerance`⁴ of it.
    """
    parameters, smoothing, objectives, converged = start.astype(np.float64), 1e-2, list[float](), False

    def smoothed_norms() -> np.ndarray:
        return np.sqrt(penalty.norms(parameters) ** 2 + smoothing)

    while len(objectives) < iterations and not converged:
        norms = smoothed_norms()
        delta = norms / norms.sum()
        # W need only improve in each round, since the rounds have their own test of convergence.
        parameters = fit_logistic(loss, lam / delta[penalty.group_of], parameters, iterations=20)[0].astype(np.float64)
        objectives.append(loss.value(loss.logits(parameters)) + lam * float(smoothed_norms().sum()) ** 2)
        converged = smoothing == LEAST_SMOOTHING and objectives[-2] - objectives[-1] <= tolerance**4 * objectives[-1]
        smoothing = max(smoothing / 2, LEAST_SMOOTHING)
    plain_lambda = 2 * lam * float(penalty.norms(parameters).sum())
    # Smoothing leaves unused groups tiny. One proximal step on the unsquared objective makes them zero.
    last = solve_proximal(loss, penalty, plain_lambda, parameters, tolerance, iterations=1)
    return Solution(last.parameters, converged, plain_lambda, objectives)


def solve_path(
    loss: LogisticLoss, group_of: np.ndarray, settings: DecorrelateSettings
) -> Iterator[tuple[float, Solution]]:
    """Yield each lambda, largest first, with its solution."""
    groupings = {"lasso": np.arange(len(group_of)), "shared": np.zeros_like(group_of)}
    penalty = GroupPenalty(groupings.get(settings.penalty, group_of))
    method = "l2" if settings.penalty == "l2" else settings.solver
    scale = 1.0 if method == "l2" else largest_lambda(loss, penalty) or 1.0
    lambdas = settings.lambdas or (scale * np.geomspace(*SPANS[method], settings.path_length)).tolist()
    parameters = bias_only(loss)
    for lam in sorted(set(lambdas), reverse=True):
        if method == "l2":
            solution = Solution(*fit_logistic(loss, lam, parameters, settings.iterations), lam)
        else:
            solve = solve_proximal if method == "proximal" else solve_alternating
            solution = solve(loss, penalty, lam, parameters, settings.tolerance, settings.iterations)
        parameters = solution.parameters
        yield lam, solution


def choose_groups(source: str, bank: BankMeta) -> dict[str, list[str]]:
    """Return the competing groups that decorrelate.groups names: the bank's, its names' or a file's."""
    if source == "preset":
        return bank.groups
    if source == "names":
        if not (groups := groups_in_names(bank.attributes)):
            raise AttrbankError(
                f"decorrelate.groups=names needs names such as colour{GROUP_MARK}blue, and this bank has none. "
                "Its data set's own groups are the default, and a file may give others."
            )
        return groups
    file = Path(source).expanduser()
    if not file.is_file():
        raise AttrbankError(
            f"decorrelate.groups is {source}: expected preset, names, or a TOML file or table that exists."
        )
    groups = _from_table(file) if file.suffix.lower() in TABLE_SUFFIXES else _from_toml(file)
    check_groups(groups, bank.attributes, str(file))
    return groups


def group_numbers(attributes: list[str], groups: dict[str, list[str]]) -> np.ndarray:
    """Each attribute's group, numbered without gaps. One in no group is its own."""
    owner = {name: number for number, members in enumerate(groups.values()) for name in members}
    numbers = [owner.get(name, len(groups) + index) for index, name in enumerate(attributes)]
    return np.unique(numbers, return_inverse=True)[1]


def _from_toml(file: Path) -> dict[str, list[str]]:
    content = read_toml(file)
    for table in ("data", "groups"):  # as in a data set's own file
        content = content[table] if isinstance(content.get(table), dict) else content
    try:
        return msgspec.convert(content, dict[str, list[str]])
    except msgspec.ValidationError as error:
        raise AttrbankError(f'{file} must hold lines such as head = ["hat", "glasses"]: {error}') from error


def _from_table(file: Path) -> dict[str, list[str]]:
    columns = {plain_name(column.name): column for column in read_sheet(file, ("attribute", "group")).columns}
    if not columns.keys() >= {"attribute", "group"}:
        raise AttrbankError(f"{file} must have the columns attribute and group.")
    groups: dict[str, list[str]] = {}
    for attribute, group in zip(columns["attribute"].texts(), columns["group"].texts(), strict=True):
        if group:
            groups.setdefault(group.casefold(), []).append(attribute)
    return groups


def groups_digest(groups: dict[str, list[str]]) -> str:
    """Return a digest of the groups' members, whatever their names and order."""
    return json_digest(sorted(map(sorted, groups.values())))


def hard_seen_labels(
    labels: np.ndarray, split: np.ndarray, classes: np.ndarray | None, group_of: np.ndarray
) -> np.ndarray:
    """The validation images' labels, unknown wherever the image is not hard for that attribute or too few are."""
    train, val = labels[split == TRAIN], labels[split == VAL]
    if classes is None:
        expected = _from_other_groups(train, val, group_of)
    else:
        expected = _class_majority(train, classes[split == TRAIN], classes[split == VAL])
    hard = np.where((expected >= 0) & (expected != val), val, UNKNOWN).astype(np.int8)
    hard[:, label_counts(hard).min(axis=1) < LEAST_HARD] = UNKNOWN
    return hard


def _class_majority(train: np.ndarray, train_classes: np.ndarray, val_classes: np.ndarray) -> np.ndarray:
    expected = np.empty((len(val_classes), train.shape[1]), np.int8)
    for number in np.unique(val_classes):
        negatives, positives = label_counts(train[train_classes == number]).T
        expected[val_classes == number] = np.where(negatives == positives, UNKNOWN, positives > negatives)
    return expected


def _from_other_groups(train: np.ndarray, val: np.ndarray, group_of: np.ndarray) -> np.ndarray:
    """What a balanced logistic regression on the other groups' labels predicts."""
    rates = positive_rates(train)
    expected = np.full(val.shape, UNKNOWN, np.int8)
    for group in np.unique(group_of):
        is_member = group_of == group
        if not is_member.all():
            known, asked = (
                np.where(part >= 0, part - rates, 0)[:, ~is_member].astype(np.float32) for part in (train, val)
            )
            parameters, converged = fit_logistic(LogisticLoss(known, train[:, is_member], balanced=True), PENALTY)
            if not converged:
                log.warning("The fit that finds hard validation images has not converged, so it may pick others.")
            expected[:, is_member] = linear(parameters, asked) > 0
    return expected


def window_shares(features: np.ndarray, weights: np.ndarray, windows: int) -> np.ndarray:
    """Shape (images, windows), for one attribute. A row sums to 1, or to 0 where nothing contributes."""
    mass = np.abs(features * weights).reshape(len(features), windows, features.shape[1] // windows).sum(axis=2)
    return mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-30)


def _localisation(
    features: np.ndarray,
    weights: np.ndarray,
    scores: Scores,
    attributes: list[str],
    windows: WindowMeta,
    boxes: np.ndarray | None,
) -> dict[str, Any]:
    """Each attribute's mean shares over its held-out positives, and those of the one that it scores highest.

    `features` are the held-out images', as the classifiers see them; `boxes` are theirs if windows lie at parts.
    """
    shares, examples = {}, {}
    for index, name in enumerate(attributes):
        positives = np.flatnonzero(scores.labels[:, index] == 1)
        if len(positives) and weights[index].any():
            per_image = window_shares(features[positives], weights[index], len(windows.names))
            best = int(scores.logits[positives, index].argmax())
            shares[name] = per_image.mean(axis=0).tolist()
            examples[name] = {
                "image": int(scores.images[positives[best]]),
                "shares": per_image[best].tolist(),
                "boxes": windows.boxes if boxes is None else boxes[positives[best]].tolist(),
            }
    return {"windows": windows.names, "shares": shares, "examples": examples}


def feature_kind(settings: DecorrelateSettings, bank: BankReader) -> str:
    """Return the shared features to fit on, pooled or window, or refuse."""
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
    """Fit the path of lambdas, and return the head at the one that validation selects."""
    split, labels = bank.split, bank.labels
    columns = np.flatnonzero(~is_single_class(labels[split == TRAIN])).tolist()
    if not columns:
        raise AttrbankError("No attribute has both a positive and a negative in train.")
    training = TrainingBank.of(bank, columns)
    attributes, labels, scores = training.attributes, training.labels, training.baseline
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
            precisions = {name: metrics(logits[rows], known)["mAP"] for name, (rows, known) in subsets.items()}
            facts = {"lambda": lam, "plain_lambda": solution.plain_lambda, "converged": bool(solution.converged)}
            path.append(facts | precisions | {"nonzero_share": float((solution.parameters[:, :-1] != 0).mean())})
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
        "too_few_hard_seen": [attributes[k] for k in np.flatnonzero(is_single_class(hard))],
        "not_fitted": [name for name in bank.meta.attributes if name not in attributes],
        "competing_groups": groups,
        "localisation": windows and _localisation(held_out, parameters[:, :-1], scores, attributes, windows, boxes),
    }
    parameters = _before_pca(bank, units.to_original(parameters)) if windows else units.to_original(parameters)
    channels = CHANNELS if windows and windows.source == "histograms" else ()
    codebooks = {f"codebook_{channel}": bank.codebook(channel) for channel in channels}
    classifier = Linear.of("window" if windows else "pooled", parameters, **codebooks)
    fit = Fit(classifier=classifier, logits=scores.logits, windows=windows, details=details)
    return make_head("decorrelated", training, fit)


def _features(bank: BankReader, kind: str) -> tuple[np.ndarray, np.ndarray, Standardiser, np.ndarray | None]:
    """Standardised training and held-out features, their standardiser, and the held-out images' boxes at parts."""
    boxes = bank.part_boxes() if kind == "window" else None
    train_rows = np.flatnonzero(bank.split == TRAIN)
    train, held_out = (image_features(bank, kind, rows) for rows in (train_rows, bank.held_out))
    units = Standardiser.of(train)
    if boxes is not None:  # not centred, so that the window of a part that is not visible stays empty and adds nothing
        units = replace(units, mean=np.zeros_like(units.mean))
    return units.apply(train), units.apply(held_out), units, None if boxes is None else boxes.take(bank.held_out)


def _before_pca(bank: BankReader, parameters: np.ndarray) -> np.ndarray:
    """The parameters for the window features as they come from an image."""
    axes, mean = bank.pca_axes, bank.pca_mean
    if axes is None or mean is None:
        return parameters
    by_window = parameters[:, :-1].reshape(len(parameters), *axes.shape[:2])
    weight = np.einsum("awk,wkd->awd", by_window, axes).reshape(len(parameters), -1)
    return np.column_stack([weight, parameters[:, -1] - weight @ mean.ravel()])
