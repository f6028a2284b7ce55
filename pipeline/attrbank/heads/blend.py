"""The blend head: the linear head, stage 1 and a ridge regression on the pooled features, summed into one.

Each member of a joined bank has a stage 1 and a ridge of its own. All are linear, so it holds no training image.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from types import ModuleType

import numpy as np
from msgspec.structs import replace as with_fields

from attrbank.bank.reader import BankReader
from attrbank.evaluation.metrics import log_odds
from attrbank.evaluation.newton import logistic_weights
from attrbank.heads.classifiers import Array, Classifier, FeatureKind, Linear
from attrbank.heads.embedding import pooled_of
from attrbank.heads.head import Fit, TrainingBank
from attrbank.heads.refit.task import held_out_logits
from attrbank.heads.ridge import UnitFeatures, fit_ridge_regression
from attrbank.settings.schema import RefitSettings

USUAL_LINEAR, USUAL_STAGE1, USUAL_RIDGE = 0.1, 0.5, 1.0  # weights; the members share the last two
PULL = 10.0  # towards the usual blend, which so stands where there are few labels


class Blend(Classifier):
    """The tensors of `Linear`, and `pooled_weight` (attributes, D)."""

    ALSO_READS = ("pooled",)

    def logits(self, features: Mapping[FeatureKind, Array], xp: ModuleType) -> Array:
        linear = Linear(self.feature, self.tensors).logits(features, xp)
        return linear + features["pooled"] @ self.tensors["pooled_weight"].T


def fit_blend(
    views: np.ndarray, labels: np.ndarray, rates: np.ndarray, usual: Sequence[float]
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a weight (≥ 0) for each of `views` (views, images, attributes) and offsets, for logits at natural rates."""
    prior, known = log_odds(rates), labels >= 0
    priors = np.broadcast_to(prior, labels.shape)[known]
    terms, least = np.vstack([views[:, known], priors, np.ones_like(priors)]), [0] * len(usual) + [-np.inf] * 2
    *weights, of_prior, constant = logistic_weights(terms, labels[known], [*usual, 1, 0], PULL, least)
    return np.array(weights, np.float32), (of_prior * prior + constant).astype(np.float32)


@dataclass(frozen=True)
class _View:
    """A linear score that is about 0 for an image that tells nothing."""

    name: str
    usual: float
    logits: np.ndarray  # (held-out images, attributes)
    weight: np.ndarray | float  # on the linear head's features
    pooled_weight: np.ndarray | float
    bias: np.ndarray


def fit_blend_head(bank: TrainingBank, settings: RefitSettings) -> Fit:
    """Sum the views by weights that validation chooses."""
    linear, scores, key = bank.linear(), bank.baseline, (Blend, settings.frame_discount)
    own = linear.classifier
    if key not in bank.shared:
        of_stage1 = [] if own.feature == "pooled" else _stage1_views(bank)  # attributes of `extend` have none
        bank.shared[key] = [*of_stage1, *_ridge_views(bank, settings.frame_discount)]
    views = [
        _View("linear", USUAL_LINEAR, linear.logits, own.tensors["weight"], 0, own.tensors["bias"]),
        *bank.shared[key],
    ]
    logits = np.stack([view.logits for view in views])

    def on_validation() -> tuple[np.ndarray, np.ndarray]:
        judging = scores.judges() & scores.can_choose(settings.least_labels)
        weights, natural = fit_blend(logits[:, judging], scores.labels[judging], scores.rates, [v.usual for v in views])
        return weights, natural - log_odds(scores.rates)  # label-balanced, as the linear head is

    weights, offset = bank.choose("blend", on_validation)
    tensors = {
        name: sum(share * getattr(view, name) for share, view in zip(weights, views, strict=True))
        for name in ("weight", "pooled_weight", "bias")
    }
    return with_fields(
        linear,
        classifier=Blend(own.feature, {**own.tensors, **tensors, "bias": tensors["bias"] + offset}),
        logits=np.tensordot(weights, logits, 1) + offset,
        calibration=[],
        details={"blend": {view.name: weight for view, weight in zip(views, weights.tolist(), strict=True)}},
    )


def _parts(name: str, widths: Sequence[int]) -> Iterator[tuple[str, slice]]:
    """Yield a name for each member's part of some features, and its columns."""
    for number, edges in enumerate(pairwise(accumulate(widths, initial=0)), 1):
        yield f"{name} of member {number}" if len(widths) > 1 else name, slice(*edges)


def _stage1_views(bank: TrainingBank) -> Iterator[_View]:
    reader, odds = bank.reader, log_odds(bank.baseline.rates)
    rows = [reader.index(name) for name in bank.attributes]
    if reader.stage1_weight is None or reader.stage1_bias is None:
        return
    if reader.member_bias is None:
        weight, bias = reader.stage1_weight[rows], reader.stage1_bias[rows] - odds
        yield _View("stage 1", USUAL_STAGE1, bank.baseline.stage1 - odds, weight, 0, bias)
        return
    parts = dict(_parts("stage 1", [member.feature_dim for member in reader.meta.members]))
    parameters = np.zeros((len(parts), len(rows), reader.meta.feature_dim + 1), np.float32)
    parameters[..., -1] = reader.member_bias[rows].T - odds
    for own, columns in zip(parameters, parts.values(), strict=True):
        own[:, columns] = len(parts) * reader.stage1_weight[rows, columns]  # the bank's are those of their mean
    logits = np.stack([held_out_logits(reader, row, parameters[:, k]) for k, row in enumerate(rows)], axis=2)
    for name, own, scores in zip(parts, parameters, logits, strict=True):
        yield _View(name, USUAL_STAGE1 / len(parts), scores, own[:, :-1], 0, own[:, -1])


def _ridge_views(bank: TrainingBank, frame_discount: float) -> Iterator[_View]:
    reader: BankReader = bank.reader
    pooled, weights = pooled_of(reader, "refit.head=blend"), reader.frame_weights(frame_discount)
    widths = [member.pooled_dim for member in reader.meta.members] or [pooled.shape[1]]
    for name, columns in _parts("ridge", widths):
        features = UnitFeatures.of(pooled, columns, np.flatnonzero(weights))
        parameters = fit_ridge_regression(features, bank.labels, weights)
        original, weight = features.units.to_original(parameters), np.zeros((len(parameters), sum(widths)), np.float32)
        weight[:, columns] = original[:, :-1]
        logits = features.scores(parameters, reader.held_out)
        yield _View(name, USUAL_RIDGE / len(widths), logits, 0, weight, original[:, -1])
